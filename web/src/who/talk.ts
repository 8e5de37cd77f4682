// What was exchanged with an address, in words and as a sheet.

import type { Api } from "../lib/api";
import { portLabel } from "../lib/owners";
import type { Sheet } from "../lib/words";

/** Only the largest are known, so it is not said how many others there are. */
export const ports = ({ ports }: Api["Talker"]): string =>
  ports.slice(0, 3).map(portLabel).join("; ") + (ports.length > 3 ? "; and others" : "");

export const talkersSheet = ({ talkers }: Api["Talk"]): Sheet => [
  ["kind", "user", "program", "job", "pod", "unit", "hosts", "host_count", "ports", "rx_bytes", "tx_bytes"],
  ...talkers.map((one) => [
    one.kind,
    one.user,
    one.program,
    one.job,
    one.pod,
    one.unit,
    one.hosts.join(" "),
    one.host_count,
    one.ports.map(portLabel).join("; "),
    one.rx_bytes,
    one.tx_bytes,
  ]),
];
