<!-- A site's switches in tiers, with the load and the drops on each cable, and any gap on the switch above it. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { count, percent, rate } from "../lib/words";
  import { BOX, layOut, type Layout } from "./layout";

  const { fabric }: { fabric: Api["Fabric"] } = $props();
  const ROOM = 8;
  const HARM: Api["Condition"][] = ["down", "full", "lossy"];
  let available = $state(0);
  const layout = $derived(layOut(fabric, available, place.query.all ? Infinity : ROOM));

  function looks({ out, back }: Api["DrawnCable"]): { tone: string; load: number; words: string } {
    const harm = HARM.find((one) => out.condition === one || back.condition === one);
    const load = out.load === null && back.load === null ? null : Math.max(out.load ?? 0, back.load ?? 0);
    const drops = (out.dropped_frames ?? 0) + (back.dropped_frames ?? 0);
    const isIdle = out.idle || back.idle;
    const state = [harm?.toUpperCase() ?? (isIdle && "IDLE"), harm !== "down" && load !== null && percent(load)];
    const words = [state.filter(Boolean).join(" "), drops && count(drops, "drop")].filter(Boolean).join(", ");
    const tone = harm ?? (drops || isIdle ? "odd" : load === null ? "unknown" : "ok");
    return { tone, load: load ?? 0, words };
  }

  function books(name: string | null): { tone: string; words: string } | undefined {
    const ways = fabric.books.find((book) => book.link === name)?.ways;
    const worst = ["gap", "overclaimed", "unknown"].flatMap(
      (verdict) => ways?.filter((way) => way.verdict === verdict) ?? [],
    )[0];
    if (!worst) return ways && { tone: "ok", words: "✓ balanced" };
    if (worst.verdict === "unknown") return { tone: "unknown", words: "? books unknown" };
    return { tone: "gap", words: worst.verdict === "gap" ? `◆ GAP ${rate(worst.gap_bps)}` : "◆ OVERCLAIMED" };
  }

  const path = ({ a, b }: Layout["cables"][number]): string =>
    a.y === b.y
      ? `M${a.x} ${a.y}C${a.x - 24} ${a.y - 36} ${b.x + 24} ${b.y - 36} ${b.x} ${b.y}`
      : `M${a.x} ${a.y}L${b.x} ${b.y}`;
  /** Near the lower end, where the cables of different switches are farthest apart. */
  function label({ a, b }: Layout["cables"][number]): string {
    const share = a.y === b.y ? 0.5 : Math.abs(a.x - b.x) > BOX.width ? 0.2 : 0.42;
    return `translate(${a.x + (b.x - a.x) * share} ${a.y + (b.y - a.y) * share - (a.y === b.y ? 30 : 0)})`;
  }
  const fit = (name: string): string => (name.length > 17 ? `…${name.slice(-16)}` : name);
</script>

<!-- svelte-ignore a11y_no_noninteractive_tabindex (a keyboard must be able to scroll it) -->
<div bind:clientWidth={available} role="group" aria-label="The switches and cables of {fabric.site}" tabindex="0">
  {#if available}
    <svg width={layout.width} height={layout.height}>
      {#each layout.cables as cable (cable.link)}
        {const { tone, load, words } = $derived(looks(cable))}
        <a href={place.to("links", cable.book)} class={tone} aria-label="{cable.link}: {words || 'load not known'}">
          <title>{cable.link}: {percent(cable.out.load)} from {cable.from}, {percent(cable.back.load)} to it</title>
          <path d={path(cable)} stroke-width={1.5 + Math.min(load, 1) * 7} />
        </a>
      {/each}
      {#each layout.cables as cable (cable.link)}
        {const { tone, load, words } = $derived(looks(cable))}
        {#if tone !== "ok" || load >= 0.01}<text class="label {tone}" transform={label(cable)}>{words}</text>{/if}
      {/each}
      {#each layout.sites as { name, x, y } (name)}
        <a href={place.to("fabric", name)} aria-label="The site {name}">
          <rect x={x - 50} y={y - 7} width="100" height={BOX.height / 2 + 7} rx="18" />
          <text {x} y={y + 11} font-weight="700">{fit(name).toUpperCase()}</text>
        </a>
      {/each}
      {#each layout.switches as one (one.name)}
        {const own = $derived(one.silent ? { tone: "gap", words: "▲ SILENT" } : books(one.uplinks))}
        {const hosts = $derived(
          one.hosts_in_trouble
            ? `▲ ${one.hosts_in_trouble} of ${count(one.hosts, "host")}`
            : one.hosts
              ? count(one.hosts, "host")
              : "",
        )}
        {const verdict = $derived(own && `${one.silent ? "" : "uplinks "}${own.words.slice(2)}`)}
        {const lines = $derived([own && own.words, hosts].filter(Boolean).length)}
        <a
          href={one.uplinks ? place.to("links", one.uplinks) : place.to("links", undefined, { text: `${one.name}:` })}
          class={own?.tone}
        >
          <title>{[one.name, verdict, hosts].filter(Boolean).join(", ")}</title>
          <rect x={one.x - BOX.width / 2} y={one.y - BOX.height / 2} {...BOX} rx="6" />
          <text x={one.x} y={one.y - lines * 8} font-weight="700">{fit(one.name)}</text>
          {#if own}<text class="small" x={one.x} y={one.y + 17 - lines * 8}>{own.words}</text>{/if}
          {#if hosts}<text class="small" x={one.x} y={one.y + lines * 8 + 1}>{hosts}</text>{/if}
        </a>
      {/each}
    </svg>
  {/if}
</div>
<p class="faint">
  A cable is as thick as its busier direction is loaded. A switch has the verdict on its uplinks.
  {#if layout.hidden}
    The {layout.hidden === 1 ? "calmest switch is" : `${layout.hidden} calmest switches are`} left out.
    <a href={place.with({ all: "yes" })}>Draw all</a>
  {/if}
</p>

<style>
  div {
    overflow-x: auto;
  }
  svg {
    display: block;
  }
  path {
    fill: none;
    stroke: var(--link);
  }
  .odd path {
    stroke: var(--warning);
  }
  :is(.full, .lossy, .down) path {
    stroke: var(--critical);
  }
  .unknown path {
    stroke: var(--missing);
  }
  .down path {
    stroke-dasharray: 6 5;
  }
  rect {
    fill: var(--card);
    stroke: var(--ink);
  }
  .gap rect {
    fill: var(--gap-ground);
    stroke: var(--gap);
    stroke-width: 2;
  }
  text {
    text-anchor: middle;
    dominant-baseline: central;
    fill: var(--ink);
  }
  .small,
  .label {
    font-size: 0.78rem;
  }
  .label {
    paint-order: stroke;
    stroke: var(--card);
    stroke-width: 9;
    stroke-linejoin: round;
    pointer-events: none;
  }
  .label:is(.full, .lossy, .down) {
    fill: var(--critical);
    font-weight: 700;
  }
</style>
