/** Flow samples in the words of the command line. */
import type { Api } from "../lib/api";
import { volume } from "../lib/words";

export const named = (address: string, name: string | null): string => (name ? `${address} (${name})` : address);

export const ends = (one: Api["Ends"]): string =>
  `${named(one.source, one.source_name)} to ${named(one.destination, one.destination_name)}, ${one.service}`;

export const amount = (one: { bytes: number; error_bytes: number }): string =>
  `${volume(one.bytes)} ± ${volume(one.error_bytes)}`;

export function onMember({ unclaimed, user, program, workload, host }: Api["OnMember"]): string {
  if (unclaimed) return `${ends(unclaimed)}, unclaimed`;
  return `${user ? `${user}'s ` : ""}${program ?? "several owners"}${workload ? ` (${workload})` : ""} on ${host}`;
}
