// Where the reader is. All of a page's state is in its address.

import { day, isZone, lengthOf, local, parseSpan, seconds, zoneName, type Span } from "./time";

export type Changes = Record<string, string | undefined>;

/** These go along from page to page. */
const KEPT = ["range", "zone", "theme"];
const OWN_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const parse = (search: string): Changes => Object.fromEntries(new URLSearchParams(search));

function address(path: string, query: Changes): string {
  const set = Object.entries(query).filter((pair): pair is [string, string] => Boolean(pair[1]));
  return set.length ? `${path}?${new URLSearchParams(set).toString()}` : path;
}

class Place {
  path = $state(location.pathname);
  query = $state.raw(parse(location.search));
  range = $derived(this.query.range);
  zone = $derived(this.query.zone && isZone(this.query.zone) ? this.query.zone : OWN_ZONE);
  /** How far the server's clock is ahead of the browser's. */
  ahead = 0;

  /** What is wrong with the address, if anything. */
  mistake = $derived.by(() => {
    const key = ["range", "span"].find((key) => this.query[key] && !this.parse(this.query[key]));
    if (key)
      return { key, text: "Write it like 15m, 7d, or 2026-12-15 02:00..2026-12-15 04:00, with the start first." };
    return this.query.zone && !isZone(this.query.zone)
      ? { key: "zone", text: "Write it like America/Chicago or UTC." }
      : undefined;
  });

  now = (): number => Date.now() / 1000 + this.ahead;
  parse = (text: string): Span | undefined => parseSpan(text, this.zone, Math.floor(this.now()));
  /** The range as of this moment, or else the page's usual one. */
  span = (usual: string): Span => this.parse(this.range ?? usual) ?? { start: this.now() - 60, end: this.now() };
  /** Whether new data can still come for the range. */
  isLive = (): boolean => !this.range || Boolean(lengthOf(this.range)) || this.span("").end > this.now() - 180;

  /** The address of another page. */
  to(page: string, name?: string, changes: Changes = {}): string {
    const kept = Object.fromEntries(KEPT.map((key) => [key, this.query[key]]));
    // A browser takes a name of dots for a step in the path, however it is escaped.
    if (name && /^\.\.?$/.test(name)) return address(`/${page}`, { ...kept, name, ...changes });
    return address(`/${page}${name === undefined ? "" : `/${encodeURIComponent(name)}`}`, { ...kept, ...changes });
  }

  /** This page's address with some changes. */
  with = (changes: Changes): string => address(this.path, { ...this.query, ...changes });

  go(href: string, replace = false): void {
    history[replace ? "replaceState" : "pushState"](null, "", href);
    this.read();
  }

  change = (changes: Changes, replace = false): void => this.go(this.with(changes), replace);

  read = (): void => {
    this.path = location.pathname;
    this.query = parse(location.search);
  };

  stamp = (at: number | string): string =>
    local(typeof at === "string" ? seconds(at) : at, this.zone).replace("T", " ");
  clock = (at: number | string): string => this.stamp(at).slice(11);

  hasDays = ({ start, end }: Span): boolean =>
    this.stamp(start).slice(0, 10) !== this.stamp(Math.max(end - 0.001, start)).slice(0, 10);

  /** A time within `span`: "03:12:09", or if that has more than one day "Dec 15 03:12:09". */
  moment = (at: number | string, span: Span): string =>
    this.hasDays(span)
      ? `${day(typeof at === "string" ? seconds(at) : at, this.zone)} ${this.clock(at)}`
      : this.clock(at);

  /** "2026-12-15 02:51:00 to 03:07:00 CST". */
  during({ start, end }: Span): string {
    const [from, to] = [this.stamp(start), this.stamp(end)];
    return `${from} to ${from.slice(0, 10) === to.slice(0, 10) ? to.slice(11) : to} ${zoneName(end, this.zone)}`;
  }
}

export const place = new Place();
