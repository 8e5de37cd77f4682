// Times are seconds since the epoch, and are shown in the page's one zone.

import {
  fromAbsolute,
  parseAbsolute,
  parseDate,
  parseDateTime,
  toCalendarDateTime,
  toZoned,
} from "@internationalized/date";

export interface Span {
  start: number;
  end: number;
}

export const DAY = 86400;
const UNITS: Record<string, number> = { s: 1, m: 60, h: 3600, d: DAY };
const LATEST = 9e9;

export const seconds = (time: string): number => Date.parse(time) / 1000;
export const iso = (at: number): string => new Date(at * 1000).toISOString();
export const spanOf = (of: { start: string; end: string }): Span => ({
  start: seconds(of.start),
  end: seconds(of.end),
});

/** As the address and the command line write it. */
export const spanText = ({ start, end }: Span): string => `${Math.floor(start)}..${Math.ceil(end)}`;
/** For a span between two counter samples. A start moves back to a sample, so it must not be before its own. */
export const sampledText = ({ start, end }: Span): string =>
  spanText({ start: Math.min(Math.ceil(start), Math.ceil(end) - 1), end });
export const asQuery = (span: Span): { start: string; end: string } => ({ start: iso(span.start), end: iso(span.end) });

/** With time either side, to see what came before and after; but in all no more than `longest`, if it is shorter. */
export function around({ start, end }: Span, longest = Infinity): Span {
  const room = Math.max(Math.floor((longest - (end - start)) / 2), 0);
  const margin = Math.min(Math.max((end - start) * 0.75, 30), room);
  return { start: start - margin, end: end + margin };
}

/** Whether a chart of `range` has `span` on it. Its steps reach a little beyond the range. */
export function holds(range: Span, span: Span): boolean {
  const slack = (range.end - range.start) / 20;
  return span.start >= range.start - slack && span.end <= range.end + slack;
}

/** "15m" or "7d". */
export function lengthOf(text: string): number | undefined {
  const [, count, unit] = /^(\d{1,6})([smhd])$/.exec(text) ?? [];
  return Number(count) * (UNITS[unit ?? ""] ?? 0) || undefined;
}

/** Epoch seconds, RFC 3339, or a date and time in `zone`. */
export function instant(text: string, zone: string): number | undefined {
  const tries = [
    () => (/^\d+$/.test(text) ? Number(text) : NaN),
    () => parseAbsolute(text, zone).toDate().getTime() / 1000,
    () =>
      toZoned(parseDateTime(text.replace(" ", "T")), zone)
        .toDate()
        .getTime() / 1000,
  ];
  for (const attempt of tries) {
    try {
      const at = attempt();
      if (at >= 0 && at < LATEST) return at;
    } catch {
      continue;
    }
  }
  return undefined;
}

/** The same, but a date means the midnight that it ends at. */
function ending(text: string, zone: string): number | undefined {
  const at = instant(text, zone);
  if (at === undefined || !/^\d{4}-\d\d-\d\d$/.test(text)) return at;
  return instant(parseDateTime(text).add({ days: 1 }).toString(), zone);
}

export const isMonth = (text: string): boolean => /^\d{4}-(0[1-9]|1[0-2])$/.test(text);

/** The month of `now` and the twelve before it, as "2026-12". */
export function months(now: number, zone: string): string[] {
  const today = parseDate(local(now, zone).slice(0, 10));
  return Array.from({ length: 13 }, (_, back) => today.subtract({ months: back }).toString().slice(0, 7));
}

/** "December 2026". */
export const monthName = (month: string): string =>
  new Date(month).toLocaleString("en-US", { month: "long", year: "numeric", timeZone: "UTC" });

/** A length back from `now`, a calendar month, or `A..B`. */
export function parseSpan(text: string, zone: string, now: number): Span | undefined {
  const length = lengthOf(text);
  if (length) return length < now ? { start: now - length, end: now } : undefined;
  if (isMonth(text)) {
    const last = parseDate(`${text}-01`).add({ months: 1 }).subtract({ days: 1 });
    return parseSpan(`${text}-01..${last.toString()}`, zone, now);
  }
  const [from = "", to = "", ...more] = text.split("..").map((part) => part.trim());
  const start = instant(from, zone);
  const end = ending(to, zone);
  return start !== undefined && end !== undefined && start < end && !more.length ? { start, end } : undefined;
}

export function isZone(name: string): boolean {
  try {
    // An offset is a zone to a browser, but not to the server.
    return /^[A-Za-z]/.test(new Intl.DateTimeFormat("en", { timeZone: name }).resolvedOptions().timeZone);
  } catch {
    return false;
  }
}

/** "2026-12-15T02:51:00", as a datetime-local input has it. */
export const local = (at: number, zone: string): string =>
  toCalendarDateTime(fromAbsolute(Math.floor(at) * 1000, zone)).toString();

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

/** "Dec 15", as the command line has it. */
export function day(at: number, zone: string): string {
  const [, month, date] = local(at, zone).split(/[-T]/);
  return `${MONTHS[Number(month) - 1] ?? ""} ${date ?? ""}`;
}

export function zoneName(at: number, zone: string): string {
  const parts = new Intl.DateTimeFormat("en-US", { timeZone: zone, timeZoneName: "short" }).formatToParts(at * 1000);
  return parts.find((part) => part.type === "timeZoneName")?.value ?? zone;
}
