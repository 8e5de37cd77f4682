<script lang="ts">
  import uPlot from "uplot";
  import type { Api } from "../lib/api";
  import { label, type By } from "../lib/owners";
  import { layerColour } from "../lib/paint";
  import { place } from "../lib/place.svelte";
  import { shell } from "../lib/shell.svelte";
  import { seconds, type Span } from "../lib/time";
  import { arrow, duration, rate, short } from "../lib/words";
  import { DASHES, drops, traffic } from "./plot";

  interface Props {
    timeline: Api["Timeline"];
    chart: Api["Chart"];
    by: By;
    height: number;
    chosen?: Span;
    choose: (span: Span) => void;
  }
  const { timeline, chart, by, height, chosen, choose }: Props = $props();
  let width = $state(0);
  let box = $state<HTMLElement>();
  /** The step that is being pointed at. */
  let at = $state<number>();
  /** Where a span that is being chosen with the keyboard begins. */
  let anchor: number | undefined;

  const start = $derived(seconds(timeline.start));
  const step = $derived(timeline.step_seconds);
  const labels = $derived(chart.owners.map(({ row }) => label(row, by)));
  let plots: uPlot[] = [];

  // New data waits for a drag to end, since it would take the chart from under the pointer.
  let isDragging = false;
  let isOwed = false;
  let redraws = $state(0);

  $effect(() => {
    void [shell.theme, redraws];
    const picture = { chart, start, step, labels, chosen, changes: timeline.changes, zone: place.zone };
    if (!box || !width || (isOwed = isDragging)) return;
    const target = box;
    plots.forEach((plot) => plot.destroy());
    plots = [traffic(picture, width, height), drops(picture, width)].map(([options, data]) => {
      const setSelect = (plot: uPlot): void => {
        const { left, width } = plot.select;
        if (width > 0) choose({ start: plot.posToVal(left, "x"), end: plot.posToVal(left + width, "x") });
      };
      const setCursor = ({ cursor }: uPlot): void => {
        at = cursor.idx == null ? undefined : cursor.idx >> 1;
      };
      return new uPlot(
        { ...options, hooks: { ...options.hooks, setSelect: [setSelect], setCursor: [setCursor] } },
        data,
        target,
      );
    });
  });
  $effect(() => () => plots.forEach((plot) => plot.destroy()));

  /** Where a finger came down, in pixels from the left of the plot. uPlot follows only a mouse. */
  let touched: number | undefined;
  /** A finger that moves less than this many pixels has tapped. */
  const TAP = 10;

  function across({ clientX }: PointerEvent): number {
    const over = plots[0]?.over.getBoundingClientRect();
    return over ? Math.min(Math.max(clientX - over.left, 0), over.width) : 0;
  }

  function press(event: PointerEvent): void {
    isDragging = true;
    touched = event.pointerType === "mouse" || !event.isPrimary ? undefined : across(event);
  }

  /** Marks what a finger has crossed, and chooses it once the finger is lifted. */
  function slide(event: PointerEvent): void {
    const plot = plots[0];
    if (touched === undefined || !plot) return;
    const crossed = Math.abs(across(event) - touched);
    const width = crossed < TAP || event.type === "pointercancel" ? 0 : crossed;
    const left = Math.min(across(event), touched);
    plot.setSelect({ left, width, top: 0, height: plot.over.clientHeight }, event.type === "pointerup");
  }

  function release(event: PointerEvent): void {
    slide(event);
    touched = undefined;
    isDragging = false;
    if (isOwed) setTimeout(() => (redraws += 1));
  }

  function steer(event: KeyboardEvent): void {
    const last = chart.measured_bps.length - 1;
    const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -last, End: last }[event.key];
    const [plot, from] = [plots[0], at ?? last];
    const to = Math.min(Math.max(from + (move ?? 0), 0), last);
    if (move) anchor = event.shiftKey ? (anchor ?? from) : undefined;
    const span = {
      start: start + Math.min(anchor ?? to, to) * step,
      end: start + (Math.max(anchor ?? to, to) + 1) * step,
    };
    if (event.key === "Enter") choose(span);
    if (!move || !plot) return;
    event.preventDefault();
    const [left, right] = [plot.valToPos(span.start, "x"), plot.valToPos(span.end, "x")];
    plot.setSelect({ left, width: right - left, top: 0, height: plot.over.clientHeight }, false);
    at = to;
  }

  const reading = (values: (number | null)[]): string => (at === undefined ? "" : rate(values[at]));
  const summary = $derived(
    at === undefined ? "latest" : `${place.stamp(start + at * step)}, measured ${reading(chart.measured_bps)}`,
  );
</script>

<svelte:window onpointerup={release} onpointercancel={release} />

<div class="row spread">
  <h2>{arrow(chart.way)} <span class="faint">{chart.from} to {chart.to}</span></h2>
  <span class="faint">
    {#if at !== undefined}
      {place.stamp(start + at * step)} · {short(chart.dropped_per_second[at])} drops/s ·
    {/if}
    steps of {duration(step)}
  </span>
</div>
<div
  class="plot"
  bind:this={box}
  bind:clientWidth={width}
  style:min-height="{height + 76}px"
  role="slider"
  tabindex="0"
  aria-label="{chart.way} by time. Arrows move, Shift and arrows choose a span, Enter explains it"
  aria-valuemin="0"
  aria-valuemax={chart.measured_bps.length - 1}
  aria-valuenow={at ?? chart.measured_bps.length - 1}
  aria-valuetext={summary}
  onkeydown={steer}
  onpointerdown={press}
  onpointermove={slide}
></div>
<ul class="bare row">
  {#each chart.owners as { row, bps }, layer (layer)}
    <li>
      <i style:background="var(--{layerColour(layer, row.kind)})"></i>{labels[layer]}
      <b>{chart.claimed_bps[at ?? 0] === null ? "" : reading(bps)}</b>
    </li>
  {/each}
  {#if chart.gaps.length}
    <li><i class="dotted"></i>gap</li>
    <li><i class="doubt"></i>its uncertainty</li>
  {/if}
  <li><i class="line"></i>measured <b>{reading(chart.measured_bps)}</b></li>
  {#if chart.last_week_bps.some((value) => value !== null)}
    <li><i class="line before"></i>last week <b>{reading(chart.last_week_bps)}</b></li>
  {/if}
  {#each chart.ports as { port, bps }, line (port)}
    <li>
      <svg width="22" height="6" aria-hidden="true">
        <path
          d="M0 3H22"
          stroke="var(--link)"
          stroke-width="2.5"
          stroke-dasharray={DASHES[line % DASHES.length]?.join(" ")}
        />
      </svg>
      unclaimed at {port}{chart.ports_sampled ? ", from a few minutes of each step" : ""} <b>{reading(bps)}</b>
    </li>
  {/each}
  {#if chart.measured_bps.includes(null)}<li><i class="hatched"></i>not measured</li>{/if}
</ul>

<style>
  .plot {
    overflow: hidden;
    cursor: crosshair;
    touch-action: pan-y pinch-zoom;
  }
  h2 {
    margin: 0;
  }

  ul {
    font-size: 0.85rem;
    gap: 2px 14px;
    margin: 6px 0 16px;
  }
  i {
    display: inline-block;
    width: 13px;
    height: 13px;
    margin-right: 5px;
    border-radius: 2px;
    vertical-align: -2px;
  }
  .doubt {
    background: var(--gap);
    opacity: 0.3;
  }
  .line {
    height: 0;
    width: 18px;
    border-top: 2px solid var(--ink);
    border-radius: 0;
    vertical-align: 4px;
  }
  .before {
    border-top: 2px dotted var(--faint);
  }
  b {
    font-variant-numeric: tabular-nums;
  }
</style>
