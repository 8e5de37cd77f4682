<!-- A direction's busy hour by day, the load at which it is full, and the days between which it would get there. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { DAY, seconds } from "../lib/time";
  import { rate } from "../lib/words";

  const { forecast }: { forecast: Api["Forecast"] } = $props();
  const FULL = 0.9;
  const HEIGHT = 150;
  const [TOP, BOTTOM, SIDE] = [18, 22, 8];
  let width = $state(600);

  const days = $derived(forecast.days.map((day) => ({ ...day, at: seconds(day.start) })));
  const first = $derived(days[0]?.at ?? 0);
  const last = $derived(days.at(-1)?.at ?? 0);
  const noon = (date: string | null | undefined): number | undefined =>
    date ? seconds(`${date}T12:00:00Z`) : undefined;
  const [earliest, likeliest, latest] = $derived([forecast.earliest, forecast.full_on, forecast.latest].map(noon));
  // A far end of the range is left off, so that the days that were measured stay readable.
  const end = $derived(
    likeliest ? Math.max(likeliest + DAY, Math.min(latest ?? Infinity, likeliest + (likeliest - first) / 2)) : last,
  );
  const limit = $derived(forecast.capacity_bps ? forecast.capacity_bps * FULL : undefined);
  const highest = $derived(Math.max(1, ...days.map(({ bps }) => bps)));
  const showsLimit = $derived(limit !== undefined && (likeliest !== undefined || highest * 5 > limit));
  const most = $derived(Math.max(highest, showsLimit ? (limit ?? 0) : 0));
  const x = (at: number): number => SIDE + ((Math.min(at, end) - first) / (end - first || 1)) * (width - SIDE * 2);
  const y = (bps: number): number => TOP + (1 - bps / most) * (HEIGHT - TOP - BOTTOM);
  const date = (at: number): string => place.stamp(at).slice(0, 10);
</script>

<div bind:clientWidth={width}>
  <svg
    viewBox="0 0 {width} {HEIGHT}"
    height={HEIGHT}
    role="img"
    aria-label="The busy hour of each day: {forecast.reason}"
  >
    <path d="M0 {y(0)}H{width}" stroke="var(--missing)" />
    {#if earliest && likeliest && limit}
      <rect x={x(earliest)} y={y(limit)} width={x(latest ?? end) - x(earliest) + 2} height={y(0) - y(limit)} />
      <path class="trend" d="M{x(last)} {y(forecast.busy_hour_bps ?? 0)}L{x(likeliest)} {y(limit)}V{y(0)}" />
    {/if}
    {#if showsLimit && limit}
      <path d="M0 {y(limit)}H{width}" stroke="var(--critical)" stroke-dasharray="6 4" />
      <text x="0" y={y(limit) - 5}>full at {rate(limit)}</text>
    {:else}
      <text x="0" y={TOP - 7}>highest {rate(highest)}</text>
    {/if}
    {#each days as { at, bps, counted } (at)}
      <circle cx={x(at)} cy={y(bps)} r="2.8" class={{ counted: counted || forecast.outlook === "too_little_data" }}>
        <title>{place.stamp(at)}: {rate(bps)}</title>
      </circle>
    {/each}
    <text x="0" y={HEIGHT - 5}>{date(first)}</text>
    <text x={width} y={HEIGHT - 5} text-anchor="end">{date(end)}</text>
  </svg>
</div>

<style>
  svg {
    display: block;
    width: 100%;
  }
  rect {
    fill: var(--warning-ground);
  }
  .trend {
    fill: none;
    stroke: var(--warning);
    stroke-dasharray: 2 3;
  }
  circle {
    fill: none;
    stroke: var(--missing);
  }
  .counted {
    fill: var(--link);
    stroke: var(--link);
  }
</style>
