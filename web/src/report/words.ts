// A report in the words of the command line.

import type { Api } from "../lib/api";
import { place } from "../lib/place.svelte";
import { seconds } from "../lib/time";
import { count, duration, number, percent, plain, share, someOf, volume } from "../lib/words";

export type Report = Api["WordedReport"];
type Exception = Api["Exception"];
type Way = Api["WanWay"];

const FIVE_MINUTES = 300;
const DAY = 86400;

export const minute = (at: string): string => place.stamp(at).slice(0, 16);
/** Of the part of the span that had passed. */
export const endOf = (report: Report): number => Math.min(seconds(report.end), seconds(report.made_at));

/** Without any, it cannot say that anything was well. */
export const hasData = ({ completeness, links, hosts_checked }: Report): boolean =>
  completeness > 0 ||
  links.some((way) => way.measured_bytes !== null || Boolean(way.claimed_bytes)) ||
  Boolean(hosts_checked?.watched);

/** A report that an earlier release made has no states. */
export const isOpen = ({ state, trend }: Exception): boolean =>
  state ? state === "open" || state === "acknowledged" : trend !== "cleared";

function trend(one: Exception, report: Report): string | false {
  if (one.trend !== "ongoing") return one.trend !== "cleared" && one.trend;
  if (seconds(one.since) >= seconds(report.start)) return "again";
  const until = Math.min(endOf(report), seconds(one.last_seen ?? report.end));
  const day = Math.floor((until - seconds(one.since)) / DAY) + 1;
  return day > 1 && `day ${day}`;
}

/** "F-12, new: began 2026-12-15 02:51, still open." */
export function standing(one: Exception, report: Report): string {
  const { last_seen, resolved_at } = one;
  const labels = [one.finding, !isOpen(one) && one.severity, trend(one, report)];
  const isQuiet = last_seen !== null && seconds(report.made_at) - seconds(last_seen) > FIVE_MINUTES;
  const steps = [
    `began ${minute(one.since)}`,
    isOpen(one) && isQuiet && `last seen ${minute(last_seen)}`,
    one.state === "open" && "still open",
    one.state === "acknowledged" && "acknowledged and still open",
    resolved_at && `resolved ${minute(resolved_at)}`,
  ];
  return `${labels.filter(Boolean).join(", ")}: ${steps.filter(Boolean).join(", ")}.`;
}

/** How long it held in the span, and against the time before if that tells anything. */
export function extent(one: Exception, report: Report): string {
  const size = (length: number, hosts: number): string =>
    duration(length) + (hosts > 1 ? ` on ${count(hosts, "host")}` : "");
  const whole = duration(seconds(report.end) - seconds(report.start));
  const before = `${size(one.seconds_before, one.hosts_before)} in the ${whole} before`;
  if (!one.episodes)
    return `Not seen in this span; ${one.seconds_before > 0 ? before : "its figures are of another time"}.`;
  const episodes = one.episodes > 1 ? `, in ${one.episodes} episodes` : "";
  const isRepeat = one.seconds_before > 0 && (one.trend === "worse" || seconds(one.since) >= seconds(report.start));
  const wentOn = one.last_seen !== null && seconds(one.last_seen) - seconds(report.end) > FIVE_MINUTES;
  const later = wentOn ? " It went on afterwards, and its other figures are the latest." : "";
  const inAll = one.hosts > 1 ? " in all" : "";
  return `In this span: ${size(one.seconds, one.hosts)}${inAll}${episodes}${isRepeat ? `; ${before}` : ""}.${later}`;
}

/** What shares are of. */
export const wholeOf = (way: Way): number => Math.max(way.measured_bytes ?? 0, way.claimed_bytes ?? 0);
export const whileFull = (way: Way): number =>
  way.teams.reduce((sum, row) => sum + Math.max(row.while_full_bytes ?? 0, 0), 0);
export const part = (bytes: number | null, whole: number): string =>
  percent(bytes !== null && bytes < 0 ? null : share(bytes, whole));

const UNITS = Object.entries({ PB: 1e15, TB: 1e12, GB: 1e9, MB: 1e6, kB: 1e3 });

/** In the unit that gives `sum` three to five digits, so that a column can be seen to add up. */
export function inUnitOf(sum: number, bytes: number): string {
  const [unit, size] = UNITS.find(([, size]) => sum / size >= 100) ?? ["B", 1];
  const units = Math.round(Math.abs(bytes) / size);
  return `${bytes && !units ? "<1" : `${bytes < 0 ? "-" : ""}${number(units)}`} ${unit}`;
}

export function whose(row: Api["TeamRow"]): string {
  return {
    team: plain(row.team ?? ""),
    no_team: "Users in no team",
    no_user: "No known user",
    small_owners: "Owners too small to list",
    overhead: "Lost, or tunnel headers",
    unclaimed: row.bytes < 0 ? "Claimed beyond the counter" : "Unclaimed",
  }[row.whose];
}

/** The lines under a direction's teams. */
export function remarks(way: Way): { label: string; words: string }[] {
  const shares = (all: Api["Share"][], whole = wholeOf(way)): string =>
    all
      .map(
        (one) =>
          `${one.name}${one.guest ? ` (guest ${one.guest})` : ""}${one.through ? ` through ${one.through}` : ""} ${part(one.bytes, whole)}`,
      )
      .join(", ");
  return [
    // A report that an earlier release made has only these.
    { label: "Largest teams", words: way.teams.length ? "" : shares(way.top_teams) },
    { label: "Largest users", words: shares(way.top_users) },
    { label: "While full", words: way.top_user_while_full ? shares([way.top_user_while_full], whileFull(way)) : "" },
    { label: "Through", words: shares(way.top_services) },
    { label: "Dropped", words: way.dropped_frames ? count(way.dropped_frames, "frame") : "" },
  ].filter(({ words }) => words);
}

export function outages(report: Report): string[] {
  const isCurrent = seconds(report.made_at) - seconds(report.end) <= FIVE_MINUTES;
  const outage = (link: string, state: string, time: string, lasts: boolean): string => {
    if (!lasts) return `${link} was ${state} ${time}`;
    return `${link} ${isCurrent ? `is still ${state}` : `was still ${state} at the end of the span`}: ${time}`;
  };
  const oneWay = report.links.filter((way, at) => way.link !== report.links[at - 1]?.link);
  return oneWay.flatMap(({ link, down, down_seconds, still_down, shut_down_seconds, still_shut_down }) => {
    const times = down.length > 1 ? ` in ${down.length} outages` : "";
    const failed = down
      .slice(0, 1)
      .map(({ start }) => outage(link, "down", `${duration(down_seconds)}${times}, from ${minute(start)}`, still_down));
    const meant = outage(link, "administratively down", duration(shut_down_seconds), still_shut_down);
    return shut_down_seconds ? [...failed, meant] : failed;
  });
}

/** Those of which there are any, each as its number and its words. */
const counted = (all: Record<string, number>, write: (value: number) => string = number): string[] =>
  Object.entries(all).flatMap(([how, value]) => (value > 0 ? [`${write(value)} ${how}`] : []));

export function cause({ affected, minor, at_risk, hosts, shared }: Api["CauseCount"]): string {
  const parts = { affected: affected - minor, "slightly affected": minor, "at risk": at_risk };
  const numbers = counted(parts, (value) => count(value, "host")).join(", ");
  return `${numbers} (${someOf(hosts, affected + at_risk)})${shared ? `; all have ${shared}` : ""}`;
}

/** An all-clear for the hosts if there is one, and what the search for causes did not reach. */
export function hostsChecked({ host_causes, hosts_checked, blind }: Report): string[] {
  const watched = hosts_checked?.watched ?? blind.agents;
  const unwatched = blind.agents ? "unknown: no agent watched a host's health" : "no agent reported";
  const { no_data = 0, no_data_hosts = [], not_checked = [] } = hosts_checked ?? {};
  return [
    !host_causes.length && (watched ? `no cause found on ${count(watched, "host")}` : unwatched),
    no_data > 0 && `no data for ${count(no_data, "host")} (${someOf(no_data_hosts, no_data)})`,
    not_checked.length > 0 && `not checked: ${not_checked.join("; ")}`,
  ].filter((line) => line !== false);
}

export function books({ books, links }: Report): string[] {
  const { balanced, gap, accepted, overclaimed, unknown } = books;
  const parts = counted({
    balanced,
    [`with a gap${accepted ? ` (${accepted} accepted)` : ""}`]: gap,
    overclaimed,
    unknown,
  });
  const gaps = links.filter((way) => way.verdict === "gap" && Number(way.unclaimed_bytes) > 0);
  const [largest] = gaps.toSorted((a, b) => Number(b.unclaimed_bytes) - Number(a.unclaimed_bytes));
  return [
    parts.length > 0 && `${count(books.links, "link")}: ${parts.join(", ")}`,
    largest !== undefined &&
      `the largest gap between sites: ${volume(largest.unclaimed_bytes)} on ${largest.link}, ${largest.way}`,
  ].filter((line) => line !== false);
}

export function blindSpots({ blind, completeness, links }: Report): string[] {
  const silent = (some: number, all: number, noun: string, longest: Api["Silent"][]): string | false => {
    const names = longest.map((one) => `${one.name} ${duration(one.seconds)}`);
    return some > 0 && `${some} of ${number(Math.max(all, some))} ${noun} silent (${someOf(names, some)})`;
  };
  const notRunning = [...new Set(links.flatMap((way) => way.agents_not_running))].sort();
  const spots = [
    blind.downtime_seconds >= 60 && `Reconcile itself was not running for ${duration(blind.downtime_seconds)}`,
    silent(blind.silent_switch_count, blind.switches, "switches", blind.silent_switches),
    silent(blind.silent_agent_count, blind.agents, "agents", blind.silent_agents),
    notRunning.length > 0 && `no agent ran on ${someOf(notRunning, notRunning.length)} for some of the time`,
    blind.counters_only > 0 && `${count(blind.counters_only, "agent")} on counters only`,
    completeness < 0.995 && `${percent(1 - completeness)} of the data is missing, and is never counted as idle`,
  ].filter((line) => line !== false);
  return spots.length ? spots : ["nothing was silent for a minute or more"];
}

export function pages(report: Report): string[] {
  const { sent, undelivered, would_have_paged, silenced } = report.pages;
  const parts = counted({
    sent,
    "NOT delivered": undelivered,
    "not sent, since PagerDuty has no routing key": would_have_paged,
    silenced,
  });
  return parts.length || hasData(report) ? [parts.join("; ") || "none"] : [];
}
