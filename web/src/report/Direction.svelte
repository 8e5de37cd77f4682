<!-- One direction of a link in a report: its load by time, and whose its bytes were. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { seconds } from "../lib/time";
  import { arrow, capital, number, plain, rate } from "../lib/words";
  import { amount, ends } from "../link/flows";
  import Bars from "../parts/Bars.svelte";
  import { inUnitOf, part, remarks, whileFull, wholeOf, whose } from "./words";

  const { way }: { way: Api["WanWay"] } = $props();
  const name = $derived(`${way.link} ${way.way}`);
  const most = $derived(way.capacity_bps ?? Math.max(0, ...way.chart_bps.map(Number)));
  const start = $derived(seconds(way.chart_start));
  const charted = $derived({ start, end: start + way.chart_step_seconds * way.chart_bps.length });
  const full = $derived(whileFull(way));
  const sum = $derived(way.measured_bytes ?? way.claimed_bytes ?? 0);
</script>

<section aria-label={name}>
  <h3>{arrow(way.way)} <span class="faint">{way.link}</span></h3>
  <div class="faint scale">{rate(most)}{way.capacity_bps ? " capacity" : ""}</div>
  <Bars values={way.chart_bps} gaps={way.chart_gap_bps} {most} height={80} label="The load of {name} by time" />
  <div class="row spread faint">
    {#each [charted.start, charted.end] as at, end (end)}<span>{place.moment(at, charted).slice(0, -3)}</span>{/each}
  </div>
  <p class="row faint legend">
    <span><i class="load"></i> load</span>
    <span><i class="gap"></i> gap</span>
    <span><i class="hatched"></i> not measured</span>
  </p>
  {#if way.teams.length}
    <table aria-label="Teams on {name}">
      <thead>
        <tr>
          <th>Team</th>
          <th class="number">Volume</th>
          <th class="number">Share</th>
          {#if full}<th class="number">While full</th>{/if}
        </tr>
      </thead>
      <tbody>
        {#each way.teams as row, at (at)}
          <tr>
            <td class="name">{whose(row)}</td>
            <td class="number" data-bytes={row.bytes} title="{number(row.bytes)} bytes">{inUnitOf(sum, row.bytes)}</td>
            <td class="number">{part(row.bytes, wholeOf(way))}</td>
            {#if full}<td class="number">{part(row.while_full_bytes, full)}</td>{/if}
          </tr>
        {/each}
      </tbody>
      <tfoot>
        <tr>
          <th scope="row">{way.measured_bytes === null ? "Claimed, and not measured" : "Measured"}</th>
          <td class="number" data-bytes={sum} title="{number(sum)} bytes">{inUnitOf(sum, sum)}</td>
          <td colspan={full ? 2 : 1}></td>
        </tr>
      </tfoot>
    </table>
  {/if}
  {#each remarks(way) as { label, words } (label)}<p><span class="faint">{label}:</span> {plain(words)}</p>{/each}
  {#each way.unclaimed_flows.slice(0, 3) as flow, at (at)}
    <p><span class="faint">Unclaimed flow:</span> {ends(flow)}: {amount(flow)}</p>
  {/each}
  {#if way.flow_problem}<p class="faint">{capital(way.flow_problem)}.</p>{/if}
</section>

<style>
  section {
    min-width: 0;
    break-inside: avoid;
  }
  h3 {
    font-size: 1rem;
    letter-spacing: 0;
    text-transform: none;
    color: var(--ink);
  }
  h3 span {
    font-weight: 400;
  }
  .scale {
    border-bottom: 1px dashed var(--missing);
  }
  i {
    display: inline-block;
    width: 12px;
    height: 12px;
    vertical-align: -1px;
  }
  .load {
    background: var(--layer-0);
  }
  .gap {
    background: var(--gap);
  }
  .name {
    overflow-wrap: anywhere;
  }
  tr > :last-child {
    padding-right: 0;
  }
  p {
    margin: 3px 0;
  }
</style>
