<!-- The directions of some links, side by side. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { seconds, spanOf, spanText } from "../lib/time";
  import { arrow, duration, percent, rate, share, UNKNOWN, volume } from "../lib/words";
  import Badge from "../parts/Badge.svelte";
  import Table from "../parts/Table.svelte";
  import { endOf, part, wholeOf, type Report } from "./words";

  type Way = Api["WanWay"];
  const { report, ways, label }: { report: Report; ways: Way[]; label: string } = $props();
  const due = $derived(Math.max(endOf(report) - seconds(report.start), 1));
  const load = (bps: number | null, way: Way): string =>
    way.capacity_bps ? percent(share(bps, way.capacity_bps)) : rate(bps);
  const unclaimed = (way: Way): string =>
    way.unclaimed_bytes === null ? UNKNOWN : part(Math.max(way.unclaimed_bytes, 0), wholeOf(way));
  const full = ({ full_seconds }: Way): string =>
    full_seconds === 0 ? "never" : duration(full_seconds && Math.max(full_seconds, 1));
</script>

<Table
  {label}
  headings={["Link", ">Full", ">Unclaimed", ">P95", ">Last week", ">Capacity", ">Volume", ">Named", ">Measured"]}
>
  {#each ways as way (way.link + way.from)}
    <tr>
      <td>
        <a href={place.to("links", way.link, { range: spanText(spanOf(report)) })}>{way.link}</a>
        <div class="faint way">{arrow(way.way)}</div>
      </td>
      <td class="number">{full(way)}</td>
      <td class="number">
        {#if way.verdict === "gap" || way.verdict === "overclaimed"}<Badge state={way.verdict} />{/if}
        {#if way.verdict !== "overclaimed"}{unclaimed(way)}{/if}
      </td>
      <td class="number">{load(way.p95_bps, way)}</td>
      <td class="number">{load(way.last_week_p95_bps, way)}</td>
      <td class="number">{rate(way.capacity_bps)}</td>
      <td class="number" data-bytes={way.measured_bytes}>{volume(way.measured_bytes)}</td>
      <td class="number">{part(way.named_bytes, wholeOf(way))}</td>
      <td class="number">{Math.round(Math.min(way.measured_seconds / due, 1) * 100)}%</td>
    </tr>
  {/each}
</Table>
<p class="faint">
  P95 is the 95th percentile of five-minute rates, against the capacity, and Last week the same a week earlier. Named
  bytes have a known user; unclaimed ones were counted by the switch and by no agent. Measured is the share of the time
  whose bytes are known, which they can be across a hole in the samples.
</p>

<style>
  .way {
    min-width: 5.5em;
    overflow-wrap: anywhere;
  }
</style>
