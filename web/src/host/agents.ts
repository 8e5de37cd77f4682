// An agent's state in a few words.

import type { Api } from "../lib/api";
import { percent, UNKNOWN, volume } from "../lib/words";

export function hooks(agent: Api["AgentStatus"]): string {
  const idle = agent.hooks.filter((hook) => hook.state !== "active").map((hook) => hook.name);
  if (!agent.hooks.length) return UNKNOWN;
  return idle.length === agent.hooks.length
    ? "counters only"
    : idle.length
      ? `no ${[...new Set(idle)].join(", ")}`
      : "all on";
}

export const cpu = ({ process_cpu, bpf_cpu }: Api["AgentStatus"]): string =>
  percent(process_cpu === null ? null : process_cpu + (bpf_cpu ?? 0));

export const memory = ({ resident_bytes, map_bytes }: Api["AgentStatus"]): string =>
  volume(resident_bytes === null ? null : resident_bytes + (map_bytes ?? 0));
