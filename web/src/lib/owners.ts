// What to call a claim, and which page tells more of it.

import type { Api } from "./api";
import { place, type Changes } from "./place.svelte";
import { count } from "./words";

type Owner = Api["Owner"];
type Row = Api["ClaimRow"];
export type By = Api["Grouping"] | null | undefined;

const STAND_INS: Partial<Record<Owner["kind"], string>> = {
  kernel: "kernel",
  forwarded: "forwarded",
  overflow: "table overflow",
  bypass: "kernel bypass",
  unseen: "unseen",
  lost_in_transit: "lost in transit",
  encapsulation: "tunnel headers",
};

/** The program, or what stands in for one, with the tunnel that it used. */
export function program(owner: Owner): string {
  if (!owner.tunnel) return mover(owner);
  const isTheTunnels = owner.kind === "kernel" && !owner.program && !owner.guest;
  return [!isTheTunnels && mover(owner), !isTheTunnels && "in", "tunnel", owner.tunnel].filter(Boolean).join(" ");
}

function mover(owner: Owner): string {
  if (owner.guest && !owner.program) return "unknown program";
  if (owner.through === "NFS") return [owner.program, "through NFS"].filter(Boolean).join(" ");
  if (owner.through) return `through ${owner.program ?? owner.through}`;
  return [STAND_INS[owner.kind], owner.program, owner.via && `through ${owner.via}`].filter(Boolean).join(" ");
}

/** The most telling of guest, job, pod, container and unit. */
export function workload(owner: Owner): { label: string; name: string } | undefined {
  const kind = (["guest", "job", "pod", "container", "unit"] as const).find((kind) => owner[kind]);
  return kind && { label: `${kind === "unit" ? "" : `${kind} `}${owner[kind]}`, name: `${kind}:${owner[kind]}` };
}

/** The jobs that used an RDMA device together. */
export const sharers = ({ shared_by }: Owner): string => (shared_by?.length ? `shared by ${shared_by.join(", ")}` : "");

export const describe = (owner: Owner): string =>
  [owner.user, program(owner), workload(owner)?.label, sharers(owner)].filter(Boolean).join(" ") || "unknown";

export const hosts = (row: Row): string => row.host ?? (row.host_count ? count(row.host_count, "host") : "");

/** "TCP 2049 (NFS)", as the command line has it. */
export function portLabel({ protocol, port, usual_service }: Pick<Row, "protocol" | "port" | "usual_service">): string {
  if (!protocol) return "port not recorded";
  const name = /^\d/.test(protocol) ? `IP protocol ${protocol}` : protocol.toUpperCase().replace("V6", "v6");
  if (!port) return ["tcp", "udp", "sctp"].includes(protocol) ? `${name}, port not known` : name;
  return `${name} ${port}${usual_service ? ` (${usual_service})` : ""}`;
}

/** One name for a row, by what the rows are grouped by. */
export function label(row: Row, by: By): string {
  if (row.kind === "other") return "others";
  if (row.kind === "lost_in_transit" || row.kind === "encapsulation") return program(row);
  if (by === "port") return portLabel(row);
  if (by === "host") return hosts(row);
  if (by === "team") return row.team ? `team ${row.team}` : row.kind === "process" ? "no team" : program(row);
  if (by === "user") return row.user ?? (program(row) || "no owner");
  if (by === "service" && row.through === "NFS") return "NFS";
  if (by === "program" || by === "service")
    return (row.through ? row.program : program(row)) || row.through || "unknown program";
  return describe(row) + (row.job || by || !row.host ? "" : ` on ${row.host}`);
}

export const whoPage = (name: string, changes?: Changes): string => place.to("who", name, changes);
