// What the tables of usage, change and growth have in common.

import type { Api } from "../lib/api";
import { UNKNOWN } from "../lib/words";

export type By = Api["UsageGrouping"];
export const GROUPINGS: By[] = ["user", "team", "program", "job", "port"];

/** "4,200.50". */
export const money = (amount: number | null | undefined): string =>
  amount?.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 }) ?? UNKNOWN;
