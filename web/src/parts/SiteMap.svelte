<!-- The sites on a ring, with an arrow for each direction of each link between them. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { percent } from "../lib/words";

  const { links }: { links: Api["LinkGlance"][] } = $props();
  const RADIUS = 25;
  let width = $state(0);

  const sites = $derived([...new Set(links.flatMap((link) => link.ways.map((way) => way.from_site ?? "")))]);
  const pairOf = (link: Api["LinkGlance"]): string =>
    link.ways
      .map((way) => way.from_site)
      .sort()
      .join(" ");
  const parallel = (link: Api["LinkGlance"]): Api["LinkGlance"][] =>
    links.filter((one) => pairOf(one) === pairOf(link));
  const height = $derived(sites.length > 2 ? Math.min(200 + sites.length * 30, 420) : 30 + links.length * 66);

  function spot(site: string | null): { x: number; y: number } {
    const turn = (sites.indexOf(site ?? "") / sites.length) * 2 * Math.PI + (sites.length === 2 ? -Math.PI / 2 : 0);
    const margin = RADIUS + (sites.length > 2 ? 16 : 2);
    const lowest = sites.length === 3 ? 4 / 3 : 1;
    const y = sites.length === 2 ? height / 2 : margin + (1 - Math.cos(turn)) * (height / 2 - margin) * lowest;
    return { x: width / 2 + Math.sin(turn) * (width / 2 - margin), y };
  }

  /** Each arrow is drawn along its own x axis, to the right of the line between its sites. */
  function lay(
    link: Api["LinkGlance"],
    way: Api["Glance"],
  ): { transform: string; length: number; isUpsideDown: boolean } {
    const [from, to] = [spot(way.from_site), spot(way.to_site)];
    const angle = (Math.atan2(to.y - from.y, to.x - from.x) * 180) / Math.PI;
    const others = parallel(link);
    const aside =
      (others.indexOf(link) - (others.length - 1) / 2) * 62 * ((way.from_site ?? "") < (way.to_site ?? "") ? 1 : -1);
    return {
      transform: `translate(${from.x} ${from.y}) rotate(${angle}) translate(${RADIUS + 8} ${aside + 2})`,
      length: Math.max(Math.hypot(to.x - from.x, to.y - from.y) - 2 * RADIUS - 24, 10),
      isUpsideDown: Math.abs(angle) > 90,
    };
  }

  function words(way: Api["Glance"]): string {
    if (way.measured_bps === null) return "no data";
    const trouble = way.condition === "ok" || way.condition === "unknown" ? "" : ` ${way.condition.toUpperCase()}`;
    const books = way.verdict === "unknown" ? "books unknown" : `${percent(way.gap_share ?? 0)} unclaimed`;
    return `${percent(way.load)}${trouble || " load"} · ${books}`;
  }
</script>

<div bind:clientWidth={width}>
  {#if sites.length > 8}
    <p class="faint">A map of {sites.length} sites would be a tangle; the table has every link.</p>
  {:else if width}
    <svg {width} {height} role="group" aria-label="Load and unclaimed share between the sites">
      <defs>
        <pattern id="map-missing" width="6" height="6" patternUnits="userSpaceOnUse">
          <path d="M0 6L6 0" stroke="var(--missing)" />
        </pattern>
      </defs>
      {#each links as link (link.link)}
        {#each link.ways as way (way.from)}
          {const { transform, length, isUpsideDown } = $derived(lay(link, way))}
          {const filled = $derived(Math.min(way.load ?? 0, 1) * length)}
          {const unclaimed = $derived(Math.min(way.gap_share ?? 0, 1) * filled)}
          <a href={place.to("links", link.link)} aria-label="{link.link} {way.way}: {words(way)}">
            <g {transform}>
              <path
                d="M0 0H{length}l9 5l-9 5H0z"
                fill={way.load === null ? "url(#map-missing)" : "var(--rule)"}
                stroke="var(--missing)"
                stroke-width="0.5"
              />
              <rect width={filled} height="10" fill="var(--link)" />
              <rect x={filled - unclaimed} width={unclaimed} height="10" fill="var(--gap)" />
              <text
                transform="translate({length / 2} 20) rotate({isUpsideDown ? 180 : 0})"
                text-anchor="middle"
                dominant-baseline="central"
                font-weight={way.condition === "full" || way.verdict === "gap" ? 700 : 400}
              >
                {words(way)}
              </text>
            </g>
          </a>
        {/each}
      {/each}
      {#each sites as site (site)}
        {const { x, y } = $derived(spot(site))}
        <a href={place.to("fabric", site)} aria-label="The fabric of {site}">
          <circle cx={x} cy={y} r={RADIUS} fill="var(--card)" stroke="var(--ink)" stroke-width="1.5" />
          <text {x} {y} text-anchor="middle" dominant-baseline="central" font-weight="700">{site.toUpperCase()}</text>
        </a>
      {/each}
    </svg>
  {/if}
</div>

<style>
  div {
    overflow: hidden;
  }
  svg {
    display: block;
  }
</style>
