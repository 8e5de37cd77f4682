<!-- A table that is stacked on a phone if it is too wide, and otherwise scrolls by itself. A heading that starts with ">" is of numbers. -->
<script lang="ts">
  import type { Snippet } from "svelte";
  import { place } from "../lib/place.svelte";
  import { stacking } from "./stacking";

  interface Props {
    label: string;
    headings: string[];
    /** The key that each heading sorts by, and the one that is chosen. */
    sorts?: Record<string, string>;
    sorted?: string;
    children: Snippet;
    foot?: Snippet;
  }
  const { label, headings, sorts = {}, sorted, children, foot }: Props = $props();
</script>

<!-- svelte-ignore a11y_no_noninteractive_tabindex (a keyboard must be able to scroll it) -->
<div class="table" role="group" aria-label={label} tabindex="0" {@attach stacking}>
  <table>
    <thead>
      <tr>
        {#each headings as heading (heading)}
          {const title = $derived(heading.replace(">", ""))}
          {const sort = $derived(sorts[title])}
          {const isSorted = $derived(Boolean(sort) && sort === sorted)}
          <th
            data-name={title}
            class={{ number: title !== heading }}
            aria-sort={isSorted ? (sort === "name" ? "ascending" : "descending") : undefined}
          >
            {#if sort}<a href={place.with({ sort, page: undefined })}>
                {title}{isSorted ? " ▾" : ""}
              </a>{:else}{title}{/if}
          </th>
        {/each}
      </tr>
    </thead>
    <tbody>{@render children()}</tbody>
    {#if foot}<tfoot>{@render foot()}</tfoot>{/if}
  </table>
</div>
