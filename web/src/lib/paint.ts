// The theme's colours and textures, for canvases.

/** Owners beyond these are one layer. */
export const LAYERS = 8;

export const colour = (name: string): string =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** A layer's colour, by its place among the owners. */
export const layerColour = (place: number, kind: string): string =>
  kind === "other" || place < 0 || place >= LAYERS ? "rest" : `layer-${place}`;

/** Missing data is hatched, and a gap is dotted, so that neither rests on colour. */
export function texture(context: CanvasRenderingContext2D, of: "missing" | "gap"): CanvasPattern | string {
  const tile = document.createElement("canvas");
  const size = (tile.width = tile.height = Math.round(8 * devicePixelRatio));
  const pen = tile.getContext("2d");
  if (!pen) return colour(of);
  pen.fillStyle = colour(`${of}-ground`);
  pen.fillRect(0, 0, size, size);
  pen.fillStyle = pen.strokeStyle = colour(of);
  if (of === "gap") {
    pen.arc(size / 2, size / 2, size / 5, 0, 7);
    pen.fill();
  } else {
    pen.moveTo(0, size);
    pen.lineTo(size, 0);
    pen.stroke();
  }
  return context.createPattern(tile, "repeat") ?? colour(of);
}

/** The runs of places at which `test` holds, each as its first and the one after its last. */
export function runs<T>(values: T[], test: (value: T) => boolean): [number, number][] {
  const found: [number, number][] = [];
  values.forEach((value, place) => {
    if (!test(value)) return;
    const last = found.at(-1);
    if (last?.[1] === place) last[1] += 1;
    else found.push([place, place + 1]);
  });
  return found;
}
