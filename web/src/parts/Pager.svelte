<script lang="ts" module>
  import { place, type Changes } from "../lib/place.svelte";

  export const PAGE = 50;
  /** The keys under which the address has named a page of some list. */
  const keys: Changes = {};

  /** To go with a change that makes other lists. */
  export const firstPages = (): Changes => ({ ...keys });

  /** How many rows come before the page that the address names under `key`, or before the last if there are fewer. */
  function offsetOf(key: string, total: number): number {
    keys[key] = undefined;
    const page = Math.min(parseInt(place.query[key] ?? "") || 1, Math.ceil(total / PAGE), 1e6);
    return (Math.max(page, 1) - 1) * PAGE;
  }

  export function pageOf<T>(rows: T[], key = "page"): T[] {
    const offset = offsetOf(key, rows.length);
    return rows.slice(offset, offset + PAGE);
  }

  /** The same for a list that the server divides into pages. */
  export async function loadPage<T>(load: (offset: number) => Promise<T>, total: (answer: T) => number): Promise<T> {
    const wanted = offsetOf("page", Infinity);
    const answer = await load(wanted);
    const offset = offsetOf("page", total(answer));
    return offset < wanted ? load(offset) : answer;
  }

  /** How many rows a command must list to reach the end of this page. */
  export const rowsShown = (total: number): number => offsetOf("page", total) + PAGE;
</script>

<script lang="ts">
  import { number } from "../lib/words";

  const { total, key = "page" }: { total: number; key?: string } = $props();
  const offset = $derived(offsetOf(key, total));
  const to = (first: number): string => place.with({ [key]: String(first / PAGE + 1) });
</script>

{#if total > PAGE}
  <p class="row">
    <span class="faint">
      {number(offset + 1)} to {number(Math.min(offset + PAGE, total))} of {number(total)}
    </span>
    {#if offset > 0}<a class="button" href={to(offset - PAGE)}>Previous</a>{/if}
    {#if offset + PAGE < total}<a class="button" href={to(offset + PAGE)}>Next</a>{/if}
  </p>
{/if}
