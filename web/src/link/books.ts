// What the pages that show a link's books have in common.

import type { Api } from "../lib/api";
import type { Sheet } from "../lib/words";

export function wayOf({ from, to, from_site, to_site }: Api["Direction"]): string {
  const ends =
    from_site && to_site && from_site !== to_site ? [from_site, to_site].map((site) => site.toUpperCase()) : [from, to];
  return ends.map((end) => end.split(":")[0]).join(" → ");
}

const isTroubled = ({ condition, verdict }: Api["Direction"]): boolean =>
  !["ok", "unknown"].includes(condition) || verdict === "gap" || verdict === "overclaimed";

/** The one in trouble first, or else the busier. */
export function inOrder(directions: Api["Direction"][]): Api["Direction"][] {
  const bytes = (direction: Api["Direction"]): number => direction.measured_bytes ?? direction.claimed_bytes ?? 0;
  return directions.toSorted((a, b) => Number(isTroubled(b)) - Number(isTroubled(a)) || bytes(b) - bytes(a));
}

export function claimsSheet({ directions }: Api["Explanation"]): Sheet {
  const rows = directions.flatMap(({ from, to, start, end, claims, unclaimed_bytes, measured_bytes }) => {
    const sum = (kind: string, bytes: number | null): Sheet[number] => [from, to, start, end, kind, bytes];
    return [
      ...claims.map((row) => [
        ...sum(row.kind, row.bytes),
        row.user,
        row.program,
        row.job,
        row.pod,
        row.unit,
        row.host,
        row.team,
        row.through ?? null,
        row.dataset ?? null,
        row.protocol,
        row.port,
        row.guest ?? null,
        row.tunnel ?? null,
        row.shared_by?.join("; ") ?? null,
      ]),
      ...[sum("unclaimed", unclaimed_bytes), sum("measured", measured_bytes)].map((row) => [
        ...row,
        ...Array<null>(14).fill(null),
      ]),
    ];
  });
  return [
    [
      "from",
      "to",
      "start",
      "end",
      "kind",
      "bytes",
      "user",
      "program",
      "job",
      "pod",
      "unit",
      "host",
      "team",
      "through",
      "dataset",
      "protocol",
      "port",
      "guest",
      "tunnel",
      "shared_by",
    ],
    ...rows,
  ];
}
