// Quantities in words, rounded as the command line rounds them. What is not known is a dash, and never zero.

type Figure = number | null | undefined;

export const UNKNOWN = "–";
const PREFIXES = [
  ["P", 1e15],
  ["T", 1e12],
  ["G", 1e9],
  ["M", 1e6],
  ["k", 1e3],
] as const;

function quantity(value: Figure, unit: string): string {
  if (value == null) return UNKNOWN;
  const [prefix, size] = PREFIXES.find(([, size]) => Math.abs(value) >= size * 0.9995) ?? ["", 1];
  const scaled = value / size;
  return `${scaled.toFixed(Math.abs(scaled) < 99.95 ? 1 : 0).replace(/\.0$/, "")} ${prefix}${unit}`;
}

export const volume = (bytes: Figure): string => quantity(bytes, "B");
export const rate = (bits: Figure): string => quantity(bits, "b/s");
export const short = (value: Figure): string => quantity(value, "").trim();
export const number = (value: Figure): string => value?.toLocaleString("en-US") ?? UNKNOWN;
export const count = (value: number, noun: string, plural = `${noun}s`): string =>
  `${number(value)} ${value === 1 ? noun : plural}`;
/** "once", "twice" or "3 times". */
export const times = (value: number): string => ["once", "twice"][value - 1] ?? count(value, "time");
export const share = (part: Figure, whole: Figure): number | null => (part == null || !whole ? null : part / whole);

/** Only all is "100%", and only nothing is "0%". */
export function percent(share: Figure): string {
  if (share == null) return UNKNOWN;
  const [value, size] = [share * 100, Math.abs(share * 100)];
  if (size < 0.005) return size === 0 ? "0%" : "<0.01%";
  if (value >= 99.5 && value < 100) return `${Math.min(value, 99.9).toFixed(1)}%`;
  return `${value.toFixed(size < 0.995 ? 2 : size < 9.95 ? 1 : 0)}%`;
}

export function duration(length: Figure): string {
  if (length == null) return UNKNOWN;
  const seconds = Math.max(0, Math.round(length));
  if (seconds < 120) return `${seconds} s`;
  const minutes = Math.round(length / 60);
  if (seconds < 7200) return `${minutes} min`;
  if (seconds >= 172800) return `${Math.round(length / 86400)} days`;
  return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
}

/** Characters that would reorder a line or hide in it, written out. */
export const plain = (text: string): string =>
  text.replace(
    /[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/gu,
    (mark) => `\\u{${mark.charCodeAt(0).toString(16)}}`,
  );

/** "zombie cgroups" for `zombie_cgroups`. */
export const spaced = (name: string): string =>
  name.replaceAll("_", " ").replace(/\b(cpu|mtu|pps|wan)\b/, (word) => word.toUpperCase());
export const arrow = (way: string): string => way.replaceAll(" -> ", " → ");
export const capital = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export function someOf(names: string[], all = names.length): string {
  return names.slice(0, 3).join(", ") + (all > 3 ? ` and ${number(all - 3)} more` : "");
}

/** A command line, with each argument quoted if a shell would not take it as it is. */
export function command(verb: string, ...parts: (string | undefined | false)[]): string {
  const quoted = (part: string): string =>
    /^[\w.:/+=-]+$/.test(part) ? part : `'${plain(part).replaceAll("'", "'\\''")}'`;
  return ["reconcile", verb, ...parts.filter((part): part is string => Boolean(part)).map(quoted)].join(" ");
}

export type Sheet = (string | number | boolean | null | undefined)[][];

/** A text that a spreadsheet would take for a formula gets a quote in front. */
export function csv(rows: Sheet): string {
  const cell = (value: Sheet[number][number]): string =>
    typeof value === "string"
      ? `"${plain(value)
          .replace(/^(?=\s*[=+@-])/, "'")
          .replaceAll('"', '""')}"`
      : String(value ?? "");
  return rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}
