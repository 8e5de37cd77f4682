<!-- One link's usage, or that of all, with the lines that make it add up. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { duration, number, percent, rate, share, volume } from "../lib/words";
  import Meter from "../parts/Meter.svelte";
  import Table from "../parts/Table.svelte";
  import Name from "./Name.svelte";
  import { money, type By } from "./rows";

  interface Props {
    label: string;
    totals: Api["WordedUsage"] | Api["LinkUsage"];
    by: By;
    currency?: string | null;
  }
  const { label, totals, by, currency }: Props = $props();
  const hasCost = $derived(totals.cost != null);
  const headings = $derived([
    by.charAt(0).toUpperCase() + by.slice(1),
    ">Bytes",
    ">Share",
    ">95th percentile",
    ...(hasCost ? [currency ? `>Cost, ${currency}` : ">Cost"] : []),
  ]);
</script>

{#snippet cost(amount: number | null | undefined)}
  {#if hasCost}<td class="number">{money(amount)}</td>{/if}
{/snippet}

<Table {label} {headings}>
  {#each totals.rows as row, at (at)}
    <tr>
      <td>
        {#if row.kind === "other" && !totals.unlisted_bytes}{number(totals.more_rows)} more{:else}<Name
            {row}
            {by}
          />{/if}
      </td>
      <td class="number" data-bytes={row.bytes}>{volume(row.bytes)}</td>
      <td class="number"><Meter share={row.share} /></td>
      <td class="number">{row.p95_bps == null ? "" : rate(row.p95_bps)}</td>
      {@render cost(row.cost)}
    </tr>
  {/each}
  {#snippet foot()}
    {#if totals.unclaimed_bytes != null}
      <tr>
        <th scope="row">Unclaimed</th>
        <td class="number" data-bytes={totals.unclaimed_bytes}>{volume(totals.unclaimed_bytes)}</td>
        <td class="number share">{percent(share(totals.unclaimed_bytes, totals.measured_bytes))}</td>
        <td></td>
        {@render cost(totals.unclaimed_cost)}
      </tr>
    {/if}
    {#if totals.unmeasured_seconds}
      <tr>
        <th scope="row">Not {"links" in totals ? "all " : ""}measured: {duration(totals.unmeasured_seconds)}</th>
        <td></td>
        <td></td>
        <td></td>
        {@render cost(totals.unmeasured_cost)}
      </tr>
    {/if}
    <tr>
      <th scope="row">Total</th>
      <td class="number" data-bytes={totals.measured_bytes}>{volume(totals.measured_bytes)}</td>
      <td></td>
      <td class="number">{rate(totals.p95_bps)}</td>
      {@render cost(totals.cost)}
    </tr>
  {/snippet}
</Table>

<style>
  /* In line with the figures above, which have a bar after them. */
  .share {
    padding-right: 64px;
  }
</style>
