// Where each switch and cable of a site goes in its drawing.

import type { Api } from "../lib/api";

type Switch = Api["DrawnSwitch"];
type Cable = Api["DrawnCable"];

export const BOX = { width: 136, height: 58 };
const [APART, BETWEEN_TIERS] = [14, 96];

export interface Spot {
  x: number;
  y: number;
}
export interface Layout {
  width: number;
  height: number;
  switches: (Switch & Spot)[];
  /** The other sites that the borders have links to. */
  sites: ({ name: string } & Spot)[];
  cables: (Cable & { a: Spot; b: Spot })[];
  /** The calm switches that there is no room for. */
  hidden: number;
}

/** The ones in trouble first, then the busiest, as `books` has them; they keep their order. */
function chosen(tier: Switch[], books: string[], room: number): Switch[] {
  const rank = (one: Switch): number => (one.hosts_in_trouble ? -1 : books.indexOf(one.uplinks ?? ""));
  const kept = new Set(tier.toSorted((a, b) => rank(a) - rank(b)).slice(0, room));
  return tier.filter((one) => kept.has(one));
}

/** A tier has at most `room` switches. */
export function layOut(fabric: Api["Fabric"], available: number, room: number): Layout {
  const books = fabric.books.map((book) => book.link);
  const depths = [...new Set(fabric.switches.map((one) => one.tier))];
  const tiers = depths.map((depth) =>
    chosen(
      fabric.switches.filter((one) => one.tier === depth),
      books,
      room,
    ),
  );
  const others = [...new Set(fabric.cables.flatMap((cable) => (cable.to ? [] : [cable.to_site ?? "outside"])))];
  const widest = Math.max(others.length, ...tiers.map((tier) => tier.length));
  const width = Math.max(available, widest * (BOX.width + APART));
  const spot = (row: number, at: number, count: number): Spot => ({
    x: width / 2 + (at - (count - 1) / 2) * Math.min(width / count, BOX.width * 3),
    y: BOX.height / 2 + 2 + row * (BOX.height + BETWEEN_TIERS),
  });
  const first = others.length ? 1 : 0;
  const sites = others.map((name, at) => ({ name, ...spot(0, at, others.length) }));
  const switches = tiers.flatMap((tier, row) =>
    tier.map((one, at) => ({ ...one, ...spot(row + first, at, tier.length) })),
  );

  const pair = (cable: Cable): string => `${cable.from} ${cable.to ?? cable.to_site}`;
  const cables = fabric.cables.flatMap((cable) => {
    const from = switches.find((one) => one.name === cable.from);
    const to = cable.to
      ? switches.find((one) => one.name === cable.to)
      : sites.find((one) => one.name === (cable.to_site ?? "outside"));
    if (!from || !to) return [];
    const parallel = fabric.cables.filter((other) => pair(other) === pair(cable));
    const aside = (parallel.indexOf(cable) - (parallel.length - 1) / 2) * Math.min(14, 100 / parallel.length);
    // Two of one tier are joined above their boxes.
    const [top, bottom] = [-BOX.height / 2, from.y === to.y ? -BOX.height / 2 : BOX.height / 2];
    return [{ ...cable, a: { x: from.x + aside, y: from.y + top }, b: { x: to.x + aside, y: to.y + bottom } }];
  });
  const height = spot(tiers.length + first - 1, 0, 1).y + BOX.height / 2 + 2;
  return { width, height, switches, sites, cables, hidden: fabric.switches.length - switches.length };
}
