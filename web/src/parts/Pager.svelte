<script lang="ts" module>
  import { place } from "../lib/place.svelte";

  export const PAGE = 50;
  /** How many rows come before the page that the address names under `key`. */
  export const offsetOf = (key = "page"): number => (Math.max(parseInt(place.query[key] ?? "") || 1, 1) - 1) * PAGE;
  export const pageOf = <T,>(rows: T[], key = "page"): T[] => rows.slice(offsetOf(key), offsetOf(key) + PAGE);
</script>

<script lang="ts">
  import { number } from "../lib/words";

  const { total, key = "page" }: { total: number; key?: string } = $props();
  const offset = $derived(offsetOf(key));
  const to = (first: number): string => place.with({ [key]: String(Math.floor(first / PAGE) + 1) });
</script>

{#if total > PAGE || offset > 0}
  <p class="row">
    <span class="faint">
      {number(Math.min(offset + 1, total))} to {number(Math.min(offset + PAGE, total))} of {number(total)}
    </span>
    {#if offset > 0}<a class="button" href={to(Math.max(Math.min(offset, total) - PAGE, 0))}>Previous</a>{/if}
    {#if offset + PAGE < total}<a class="button" href={to(offset + PAGE)}>Next</a>{/if}
  </p>
{/if}
