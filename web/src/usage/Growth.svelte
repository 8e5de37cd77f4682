<!-- Each direction's trend, when it would be full, and whose growth that is. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { spanOf } from "../lib/time";
  import { arrow, capital, percent, rate, share } from "../lib/words";
  import Badge from "../parts/Badge.svelte";
  import Name from "./Name.svelte";
  import Trend from "./Trend.svelte";

  const { growth }: { growth: Api["WordedGrowth"] } = $props();
  const BADGES = {
    full: ["full", "full"],
    filling: ["warning", "filling"],
    growing: ["plain", "growing"],
    falling: ["plain", "falling"],
    no_trend: ["plain", "no trend"],
    too_little_data: ["unknown", "too little data"],
  } as const;
</script>

<div class="ways">
  {#each growth.directions as way (`${way.link} ${way.from}`)}
    {const [state, label] = $derived(BADGES[way.outlook])}
    <div data-outlook={way.outlook}>
      <h3><a href={place.to("links", way.link)}>{way.link}</a> {arrow(way.way)} <Badge {state} {label} /></h3>
      <p>
        {capital(way.reason)}.
        {#if way.busy_hour_bps != null}
          The busy hour is at {rate(way.busy_hour_bps)}{way.capacity_bps
            ? `, ${percent(share(way.busy_hour_bps, way.capacity_bps))} of ${rate(way.capacity_bps)}`
            : ""}.
        {/if}
      </p>
      {#if way.days.length > 1}<Trend forecast={way} />{/if}
      {#each way.owners as row, at (at)}
        <p>
          {percent(row.share)} of the growth: <Name {row} by={growth.by} />, from {rate(row.before_bps)} to
          {rate(row.after_bps)}
        </p>
      {/each}
    </div>
  {/each}
</div>
<p class="faint">
  {place.during(spanOf(growth))}. Each dot is a day's busiest hour; a hollow one is a quiet day of the week or an odd
  day, and does not count. The band is the range of dates, which hold only if the trend does.
</p>

<style>
  h3 {
    color: var(--ink);
    font-size: 1rem;
    letter-spacing: 0;
    text-transform: none;
  }
  .ways {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(100%, 440px), 1fr));
    gap: 4px 32px;
  }
</style>
