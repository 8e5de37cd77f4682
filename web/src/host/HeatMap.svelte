<!-- Every core by time, over the host's drops and resets on the same axis. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { seconds, spanOf, spanText, type Span } from "../lib/time";
  import { count, duration, number, percent } from "../lib/words";

  const { vitals }: { vitals: Api["HostVitals"] } = $props();
  let width = $state(0);
  const LANE = 20;

  const span = $derived(spanOf(vitals));
  const left = $derived(width < 600 ? 92 : 210);
  const x = (at: number): number =>
    left + Math.min(Math.max((at - span.start) / (span.end - span.start), 0), 1) * (width - left - 2);
  /** A second in a day must still be seen. */
  const box = ({ start, end }: Span): { x: number; width: number } => ({
    x: x(start),
    width: Math.max(x(end) - x(start), 3),
  });

  const cores = $derived(Math.min(Math.max(vitals.cores, ...vitals.strains.map((strain) => strain.core + 1), 1), 1024));
  const row = $derived(Math.min(Math.max(190 / cores, 1), 16));
  const tall = $derived(Math.max(row, 6));
  const lanes = $derived([...new Set(vitals.rises.map((rise) => rise.counter))].slice(0, 12));
  const top = 20;
  const below = $derived(top + cores * row + 10);
  const bottom = $derived(below + Math.max(lanes.length, 1) * LANE);

  const heat = ({ kernel, steal }: Api["CoreStrain"]): number => Math.min(kernel + steal, 1);
  const worst = $derived(vitals.strains.toSorted((a, b) => heat(b) - heat(a)));
  /** The hottest cores are named, as far as there is room. */
  const named = $derived(
    worst.reduce<number[]>(
      (kept, { core }) => (kept.every((other) => Math.abs(other - core) * row > 13) ? [...kept, core] : kept),
      [],
    ),
  );
  const steps = $derived((width < 600 ? 2 : 5) - (place.hasDays(span) ? (width < 900 && width >= 600 ? 3 : 1) : 0));
  const ticks = $derived(
    Array.from({ length: steps + 1 }, (_, at) => span.start + ((span.end - span.start) * at) / steps),
  );

  function about(strain: Api["CoreStrain"]): string {
    const serves = strain.serves.length ? `; serves ${strain.serves.join(", ")}` : "";
    const waited =
      strain.waited_seconds >= 0.05 ? `; ${strain.waiter} waited ${strain.waited_seconds.toFixed(1)} s` : "";
    const stolen = strain.steal ? `, ${percent(strain.steal)} stolen` : "";
    return `Core ${strain.core} at ${place.moment(strain.start, span)}: ${percent(strain.kernel)} in the kernel${stolen}, for ${duration(seconds(strain.end) - seconds(strain.start))}${waited}${serves}`;
  }
  const zoom = (of: { start: string; end: string }): string =>
    place.with({ range: spanText({ start: seconds(of.start) - 30, end: seconds(of.end) + 30 }) });
  const cut = (name: string): string => (name.length > left / 6.6 ? `…${name.slice(2 - left / 6.6)}` : name);
</script>

<div bind:clientWidth={width}>
  {#if width}
    <svg
      {width}
      height={bottom + 20}
      role="img"
      aria-label="{count(cores, 'core')} by time; {count(vitals.strains.length, 'stall')} and {count(
        vitals.resets.length,
        'reset',
      )}, listed below"
    >
      <defs>
        <pattern id="heat-missing" width="7" height="7" patternUnits="userSpaceOnUse">
          <rect width="7" height="7" fill="var(--missing-ground)" /><path d="M0 7L7 0" stroke="var(--missing)" />
        </pattern>
      </defs>
      <rect x={left} y={top} width={width - left - 2} height={cores * row} fill="var(--chosen)" />
      {#each { length: row >= 2 ? cores : 0 }, core (core)}
        <rect x={left} y={top + core * row} width={width - left - 2} height="0.5" fill="var(--card)" />
      {/each}
      {#each lanes as lane, at (lane)}
        <rect x={left} y={below + at * LANE} width={width - left - 2} height={LANE - 3} fill="var(--ground)" />
        <text x={left - 8} y={below + at * LANE + 13} text-anchor="end">{cut(lane)}</text>
      {:else}
        <text x={left - 8} y={below + 13} text-anchor="end">drops</text>
        <text x={left + 6} y={below + 13}>none was counted</text>
      {/each}
      {#each vitals.unwatched as hole (hole.start)}
        <rect {...box(spanOf(hole))} y={top} height={bottom - top} fill="url(#heat-missing)">
          <title>Not watched</title>
        </rect>
      {/each}
      {#each [0, cores - 1].filter((core) => named.every((hot) => Math.abs(hot - core) * row > 13)) as core, at (at)}
        <text x={left - 8} y={top + (core + 0.5) * row} text-anchor="end" dominant-baseline="central">core {core}</text>
      {/each}
      {#each named as core (core)}
        <text x={left - 8} y={top + (core + 0.5) * row} text-anchor="end" dominant-baseline="central" font-weight="700">
          core {core}
        </text>
      {/each}
      {#each vitals.strains as strain, at (at)}
        <rect
          {...box(spanOf(strain))}
          y={top + (strain.core + 0.5) * row - tall / 2}
          height={tall}
          fill="var(--heat)"
          fill-opacity={0.25 + heat(strain) * 0.75}
        >
          <title>{about(strain)}</title>
        </rect>
      {/each}
      {#each vitals.rises.filter((rise) => lanes.includes(rise.counter)) as rise, at (at)}
        <rect
          {...box(spanOf(rise))}
          y={below + lanes.indexOf(rise.counter) * LANE}
          height={LANE - 3}
          fill="var(--critical)"
        >
          <title>{rise.counter} +{number(rise.total)} at {place.moment(rise.start, span)}</title>
        </rect>
      {/each}
      {#each vitals.resets as reset (reset)}
        <path
          d="M{x(seconds(reset))} {top - 4}V{bottom}"
          stroke="var(--critical)"
          stroke-width="1.5"
          stroke-dasharray="4 3"
        />
        <text x={Math.min(x(seconds(reset)), width - 24)} y="11" text-anchor="middle" font-weight="700">▼ reset</text>
      {/each}
      {#each ticks as tick, at (at)}
        <text x={x(tick)} y={bottom + 14} text-anchor={at === 0 ? "start" : at === ticks.length - 1 ? "end" : "middle"}>
          {place.moment(tick, span)}
        </text>
      {/each}
    </svg>
  {/if}
</div>
<p class="faint">
  The agent looks at every core each second, and keeps only those that were hard pressed: the darker, the more time in
  the kernel. Hatched time was not watched.
</p>
<ul>
  {#each worst.slice(0, 3) as strain, at (at)}<li>{about(strain)}. <a href={zoom(strain)}>Zoom in</a></li>{/each}
  {#each lanes as lane (lane)}
    {const rises = $derived(vitals.rises.filter((rise) => rise.counter === lane))}
    <li>
      {lane} rose by {number(rises.reduce((sum, rise) => sum + rise.total, 0))}, first at {place.moment(
        rises[0]?.start ?? vitals.start,
        span,
      )}.
    </li>
  {/each}
</ul>

<style>
  div {
    overflow: hidden;
  }
  ul {
    font-size: 0.9rem;
  }
</style>
