// Where the reader is. All of a page's state is in its address.

import { untrack } from "svelte";
import { KEPT, lastOf, upTo, type Ranges } from "./ranges";
import { day, DAY, isZone, lengthOf, local, parseSpan, seconds, zoneName, type Span } from "./time";

export type Changes = Record<string, string | undefined>;

/** These go along from page to page. */
const CARRIED = ["range", "zone", "theme"];
const OWN_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Seconds in which a window's reports arrive. */
const DELIVERY = 2;

const parse = (search: string): Changes => Object.fromEntries(new URLSearchParams(search));

function address(path: string, query: Changes): string {
  const set = Object.entries(query).filter((pair): pair is [string, string] => Boolean(pair[1]));
  return set.length ? `${path}?${new URLSearchParams(set).toString()}` : path;
}

class Place {
  path = $state(location.pathname);
  query = $state.raw(parse(location.search));
  range = $derived(this.query.range || undefined);
  zone = $derived(this.query.zone && isZone(this.query.zone) ? this.query.zone : OWN_ZONE);
  /** How far the server's clock is ahead of the browser's. */
  ahead = 0;
  /** The seconds in one of the server's windows. */
  window = 10;

  #offer = $state.raw<{ path: string; ranges: () => Ranges }>();
  /** Those that this page can show. */
  ranges = $derived(this.#offer?.path === this.path ? this.#offer.ranges() : upTo(KEPT));
  /** The longest range that it can show, if the address has a longer one. */
  cut = $derived.by(() => {
    const { start, end } = this.#settledSpan("");
    return end - start > this.ranges.longest ? this.ranges.longest : undefined;
  });

  /** Whether the page is about one link, host, owner or finding, and not about the fleet. */
  #isAboutOne = $derived(/^\/(links|hosts|who|findings)\/./.test(this.path) || this.query.name !== undefined);
  /** The range of the latest page about the fleet. */
  #fleetRange = $state(this.#isAboutOne ? undefined : this.range);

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

  /** A page calls this as it starts, unless it can show any range. */
  offer(ranges: () => Ranges): void {
    $effect.pre(() => {
      this.#offer = { path: untrack(() => this.path), ranges };
    });
  }

  #spanUpTo(until: number, usual: string): Span {
    return parseSpan(this.range ?? usual, this.zone, until) ?? { start: until - 60, end: until };
  }

  #settledSpan(usual: string): Span {
    const settled = Math.ceil((Math.floor((this.now() - DELIVERY) / this.window) - 1) * this.window);
    const { start, end } = this.#spanUpTo(settled, usual);
    return { start, end: start < settled ? Math.min(end, settled) : end };
  }

  /**
   * The range as of this moment, or else the page's usual one. It stops a window before the latest reports, whose figures
   * move a little with the next, so that asking for the same span later gives the same.
   */
  span = (usual: string): Span => lastOf(this.#settledSpan(usual), this.cut ?? Infinity);
  /** The same for what people did, which is known at once. */
  spanToNow = (usual: string): Span => lastOf(this.#spanUpTo(Math.ceil(this.now()), usual), this.ranges.longest);
  /** Whether new data can still come for the range. */
  isLive = (): boolean => !this.range || Boolean(lengthOf(this.range)) || this.span("").end > this.now() - 180;

  #isUnderADay(): boolean {
    const span = this.range && this.parse(this.range);
    return span ? span.end - span.start < DAY : false;
  }

  /** The address of another page. */
  to(page: string, name?: string, changes: Changes = {}): string {
    const kept = Object.fromEntries(CARRIED.map((key) => [key, this.query[key]]));
    // The minutes of one host's incident would hide the fleet's other trouble.
    if (name === undefined && this.#isAboutOne && this.#isUnderADay()) kept.range = this.#fleetRange;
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
    if (!this.#isAboutOne) this.#fleetRange = this.range;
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
