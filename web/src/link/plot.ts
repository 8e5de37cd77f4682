// One direction of a link as uPlot draws it: owners stacked under the measured line, and drops beneath.

import uPlot from "uplot";
import type { Api } from "../lib/api";
import { colour, layerColour, runs, texture } from "../lib/paint";
import { seconds, spanOf, type Span } from "../lib/time";
import { rate, short } from "../lib/words";

type Values = (number | null)[];

export interface Picture {
  chart: Api["Chart"];
  start: number;
  step: number;
  /** One for each of the chart's owners. */
  labels: string[];
  changes: Api["Change"][];
  chosen?: Span;
  zone: string;
}

const AXIS = 68;
/** Stroke patterns that tell the suspects' lines apart. */
export const DASHES = [[], [7, 3], [2, 2], [9, 3, 2, 3]];

/** Each step as two points, so that it is flat and a missing one leaves a hole of its own width. */
const doubled = (values: Values): Values => values.flatMap((value) => [value, value]);

function times({ chart, start, step }: Picture): number[] {
  return chart.measured_bps.flatMap((_, at) => [start + at * step, start + (at + 0.999) * step]);
}

/** The one that reaches into a step. On a long chart it can be shorter than that. */
function gapAt({ chart, start, step }: Picture, at: number): Api["Gap"] | undefined {
  const [from, to] = [start + (at + 0.001) * step, start + (at + 0.999) * step];
  return chart.gaps.find((gap) => seconds(gap.start) < to && from < seconds(gap.end));
}

/** A suspect's rates on top of the claims, where there is a gap. */
const overGap = (picture: Picture, values: Values): Values =>
  values.map((value, at) =>
    value === null || !gapAt(picture, at) ? null : value + (picture.chart.claimed_bps[at] ?? 0),
  );

/** The top of each owner's layer. */
function tops({ claimed_bps, owners }: Api["Chart"]): Values[] {
  let sum: Values = claimed_bps.map((claimed) => (claimed === null ? null : 0));
  return owners.map(({ bps }) => (sum = sum.map((below, at) => (below === null ? null : below + (bps[at] ?? 0)))));
}

/** The capacity is left out of a chart that it would flatten. */
export function ceiling({ measured_bps, claimed_bps, last_week_bps, capacity_bps }: Api["Chart"]): number {
  const peak = Math.max(1000, ...[...measured_bps, ...claimed_bps, ...last_week_bps].map((value) => value ?? 0));
  return Math.max(peak, capacity_bps && peak >= capacity_bps / 20 ? capacity_bps : 0) * 1.14;
}

function options(picture: Picture, width: number, height: number): uPlot.Options {
  const { chart, start, step, zone } = picture;
  return {
    width,
    height,
    legend: { show: false },
    padding: [9, 14, 0, 0],
    tzDate: (at) => uPlot.tzDate(new Date(at * 1000), zone),
    scales: { x: { range: [start, start + step * chart.measured_bps.length] } },
    cursor: { y: false, points: { show: false }, drag: { x: true, y: false, setScale: false, dist: 4 } },
    series: [{}],
  };
}

function axis(): uPlot.Axis {
  const rule = { stroke: colour("rule"), width: 1 };
  return { stroke: colour("faint"), font: "12px system-ui", grid: rule, ticks: { ...rule, size: 4 } };
}

const TICKS = [
  [86400, "{MMM} {D}"],
  [60, "{HH}:{mm}", "\n{MMM} {D}", null, "\n{MMM} {D}", null, null, null, 1],
  [1, "{HH}:{mm}:{ss}"],
] as const;

/** Canvas positions and lettering for the hooks. */
function pen(plot: uPlot) {
  const { ctx, bbox } = plot;
  const x = (at: number): number => Math.min(Math.max(plot.valToPos(at, "x", true), bbox.left), bbox.left + bbox.width);
  const y = (value: number): number =>
    Math.min(Math.max(plot.valToPos(value, "y", true), bbox.top), bbox.top + bbox.height);
  /** Within `room` pixels, or not at all. */
  const write = (text: string, left: number, top: number, room: number, ink = "ink", ground?: string): void => {
    ctx.font = `600 ${12 * uPlot.pxRatio}px system-ui`;
    [ctx.textAlign, ctx.textBaseline] = ["center", "middle"];
    const length = ctx.measureText(text).width + 8 * uPlot.pxRatio;
    if (length > room) return;
    const middle = Math.min(Math.max(left, bbox.left + length / 2), bbox.left + bbox.width - length / 2);
    if (ground) {
      ctx.fillStyle = colour(ground);
      ctx.fillRect(middle - length / 2, top - 8 * uPlot.pxRatio, length, 16 * uPlot.pxRatio);
    }
    ctx.fillStyle = colour(ink);
    ctx.fillText(text, middle, top);
  };
  const line = (from: [number, number], to: [number, number], ink: string, dash: number[] = []): void => {
    [ctx.strokeStyle, ctx.lineWidth] = [colour(ink), 1.3 * uPlot.pxRatio];
    ctx.setLineDash(dash.map((length) => length * uPlot.pxRatio));
    ctx.beginPath();
    ctx.moveTo(...from);
    ctx.lineTo(...to);
    ctx.stroke();
  };
  return { ctx, bbox, x, y, write, line };
}

/** uPlot remembers the context's styles, so they must be left as they were. */
const hook = (draw: (plot: uPlot) => void) => (plot: uPlot) => {
  plot.ctx.save();
  draw(plot);
  plot.ctx.restore();
};

function hatch(plot: uPlot, { start, step }: Picture, values: Values): void {
  const { ctx, bbox, x, write } = pen(plot);
  for (const [from, to] of runs(values, (value) => value === null)) {
    const [left, right] = [x(start + from * step), x(start + to * step)];
    ctx.fillStyle = texture(ctx, "missing");
    ctx.fillRect(left, bbox.top, right - left, bbox.height);
    write("not measured", (left + right) / 2, bbox.top + bbox.height * 0.4, right - left, "faint", "card");
  }
}

function drawGaps(plot: uPlot, picture: Picture): void {
  const { ctx, x, y, write } = pen(plot);
  const { chart, start, step } = picture;
  [ctx.fillStyle, ctx.globalAlpha] = [colour("gap"), 0.3];
  chart.measured_bps.forEach((measured, at) => {
    const doubt = gapAt(picture, at)?.uncertainty_bps;
    if (measured === null || doubt === undefined) return;
    const [left, right] = [Math.round(x(start + at * step)), Math.round(x(start + (at + 1) * step))];
    ctx.fillRect(left, y(measured + doubt), right - left, y(measured - doubt) - y(measured + doubt));
  });
  ctx.globalAlpha = 1;
  for (const gap of chart.gaps) {
    const span = spanOf(gap);
    const at = Math.floor(((span.start + span.end) / 2 - start) / step);
    const [top, bottom] = [y(chart.measured_bps[at] ?? 0), y(chart.claimed_bps[at] ?? 0)];
    const level = bottom - top > 22 * uPlot.pxRatio ? (top + bottom) / 2 : top - 12 * uPlot.pxRatio;
    const [middle, room] = [(x(span.start) + x(span.end)) / 2, x(span.end) - x(span.start)];
    const isWide = room > 170 * uPlot.pxRatio;
    const text = isWide ? `GAP ${rate(gap.unclaimed_bps)} ± ${short(gap.uncertainty_bps)}` : "GAP";
    if (isWide || chart.gaps.length < 6) write(text, middle, level, Infinity, "critical", "card");
  }
}

/** Names each layer on itself, in the longest stretch that is tall enough. */
function nameLayers(plot: uPlot, { chart, labels, start, step }: Picture): void {
  const { x, y, write } = pen(plot);
  tops(chart).forEach((top, layer) => {
    const own = chart.owners[layer]?.bps ?? [];
    const tall = runs(own, (value) => y(0) - y(value) > 17 * uPlot.pxRatio);
    const [from, to] = tall.sort((a, b) => b[1] - b[0] - (a[1] - a[0]))[0] ?? [0, 0];
    const at = Math.floor((from + to) / 2);
    const level = y((top[at] ?? 0) - (own[at] ?? 0) / 2);
    // The label must lie on its layer from end to end, so that it is never read as another's.
    const holds = top.map((edge, step) => y(edge ?? 0) < level - 6 && y((edge ?? 0) - (own[step] ?? 0)) > level + 6);
    const [first, last] = runs(holds, Boolean).sort((a, b) => b[1] - b[0] - (a[1] - a[0]))[0] ?? [0, 0];
    const [left, right] = [x(start + first * step), x(start + last * step)];
    write(labels[layer] ?? "", (left + right) / 2, level, right - left);
  });
}

function drawMarks(plot: uPlot, { chart, changes }: Picture): void {
  const { bbox, x, y, write, line } = pen(plot);
  const [right, bottom] = [bbox.left + bbox.width, bbox.top + bbox.height];
  if (chart.capacity_bps) {
    const isShown = chart.capacity_bps < ceiling(chart);
    if (isShown) line([bbox.left, y(chart.capacity_bps)], [right, y(chart.capacity_bps)], "ink", [6, 4]);
    const text = `capacity ${rate(chart.capacity_bps)}${isShown ? "" : ", far above this chart"}`;
    write(text, bbox.left, Math.max(y(chart.capacity_bps) - 9 * uPlot.pxRatio, bbox.top), bbox.width, "faint");
  }
  for (const at of new Set(changes.map((change) => seconds(change.at)))) {
    line([x(at), bbox.top], [x(at), bottom], "warning", [2, 3]);
    write("◆ change", x(at), bbox.top + 7 * uPlot.pxRatio, Infinity, "warning", "card");
  }
}

/** Last, since a suspect's line follows the measured one. Over a gap of a few pixels it is drawn wider, at its highest. */
function drawSuspects(plot: uPlot, picture: Picture): void {
  const { ctx, x, y } = pen(plot);
  const { chart, start, step } = picture;
  const least = 24 * uPlot.pxRatio;
  chart.ports.forEach(({ bps }, line) => {
    const values = overGap(picture, bps);
    for (const [from, to] of runs(values, (value) => value !== null)) {
      const own = values.slice(from, to).map(Number);
      const width = x(start + to * step) - x(start + from * step);
      const levels = width < least ? [Math.max(...own)] : own;
      const left = x(start + from * step) - Math.max(least - width, 0) / 2;
      const each = Math.max(width, least) / levels.length;
      [ctx.strokeStyle, ctx.lineWidth] = [colour("link"), 3 * uPlot.pxRatio];
      ctx.setLineDash((DASHES[line % DASHES.length] ?? []).map((length) => length * uPlot.pxRatio));
      ctx.beginPath();
      levels.forEach((level, at) => {
        ctx.lineTo(left + at * each, y(level));
        ctx.lineTo(left + (at + 1) * each, y(level));
      });
      ctx.stroke();
    }
  });
}

function dimTheRest(plot: uPlot, { chosen }: Picture): void {
  if (!chosen) return;
  const { ctx, bbox, x, line } = pen(plot);
  [ctx.fillStyle, ctx.globalAlpha] = [colour("card"), 0.35];
  ctx.fillRect(bbox.left, bbox.top, x(chosen.start) - bbox.left, bbox.height);
  ctx.fillRect(x(chosen.end), bbox.top, bbox.left + bbox.width - x(chosen.end), bbox.height);
  ctx.globalAlpha = 1;
  for (const at of [chosen.start, chosen.end]) line([x(at), bbox.top], [x(at), bbox.top + bbox.height], "link");
}

export function traffic(picture: Picture, width: number, height: number): [uPlot.Options, uPlot.AlignedData] {
  const { chart } = picture;
  const points = { show: false };
  const layers = tops(chart).map((top, at): [uPlot.Series, Values] => [
    { fill: colour(layerColour(at, chart.owners[at]?.row.kind ?? "")), width: 0, points },
    top,
  ]);
  const all: [uPlot.Series, Values][] = [
    [
      { fill: (plot) => texture(plot.ctx, "gap"), width: 0, points },
      chart.measured_bps.map((value, at) => (gapAt(picture, at) ? value : null)),
    ],
    ...layers.reverse(),
    [{ stroke: colour("faint"), width: 1, dash: [2, 3], points }, chart.last_week_bps],
    [{ stroke: colour("ink"), width: 1.4, points }, chart.measured_bps],
  ];
  const base = options(picture, width, height);
  const marks = [dimTheRest, drawGaps, nameLayers, drawMarks, drawSuspects].map((draw) =>
    hook((plot) => draw(plot, picture)),
  );
  return [
    {
      ...base,
      scales: { ...base.scales, y: { range: [0, ceiling(chart)] } },
      axes: [
        { ...axis(), size: 8, values: () => [], space: 80 },
        { ...axis(), size: AXIS, values: (_, ticks) => ticks.map((tick) => (tick ? rate(tick) : "")) },
      ],
      series: [{}, ...all.map(([series]) => series)],
      hooks: { drawAxes: [hook((plot) => hatch(plot, picture, chart.measured_bps))], draw: marks },
    },
    [times(picture), ...all.map(([, values]) => doubled(values))],
  ];
}

export function drops(picture: Picture, width: number): [uPlot.Options, uPlot.AlignedData] {
  const values = picture.chart.dropped_per_second;
  const most = Math.max(0, ...values.map((value) => value ?? 0));
  const base = options(picture, width, 76);
  const caption = hook((plot) => {
    const { bbox, write } = pen(plot);
    const text = most ? "drops" : values.some((value) => value !== null) ? "no drops" : "drops";
    write(text, bbox.left, bbox.top + 8 * uPlot.pxRatio, bbox.width, "faint", "card");
  });
  return [
    {
      ...base,
      scales: { ...base.scales, y: { range: [0, most || 1] } },
      axes: [
        { ...axis(), size: 38, space: 80, values: TICKS.map((rule) => [...rule]) as uPlot.Axis.TimeValuesConfig },
        { ...axis(), size: AXIS, splits: [most], values: [most ? `${short(most)}/s` : ""] },
      ],
      series: [{}, { fill: colour("critical"), width: 0, points: { show: false } }],
      hooks: { drawAxes: [hook((plot) => hatch(plot, picture, values))], draw: [caption] },
    },
    [times(picture), doubled(values)],
  ];
}
