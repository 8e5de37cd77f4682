// What a finding can be silenced by.

import type { Api } from "../lib/api";
import { count } from "../lib/words";

const LISTED = 50;

function members({ links, switches, hosts }: Api["Finding"]): { sort: string; plural: string; names: string[] }[] {
  return [
    { sort: "link", plural: "links", names: links },
    { sort: "switch", plural: "switches", names: switches },
    { sort: "host", plural: "hosts", names: hosts },
  ].filter(({ names }) => names.length);
}

/** The narrowest first. */
export const scopesOf = (finding: Api["Finding"]): string[] => [
  ...members(finding).flatMap(({ sort, names }) => names.slice(0, LISTED).map((name) => `${sort}:${name}`)),
  ...(finding.site ? [`site:${finding.site}`] : []),
  "all",
];

/** Such as "2 switches and 1 host". */
export const inWords = (finding: Api["Finding"]): string =>
  members(finding)
    .map(({ sort, plural, names }) => count(names.length, sort, plural))
    .join(" and ");

export const hasSeveral = (finding: Api["Finding"]): boolean =>
  members(finding).flatMap(({ names }) => names).length > 1;
