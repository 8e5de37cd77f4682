"""Reads a gNMI target with pygnmi, a client that shares no code with ours, and prints what it saw as JSON."""

import json
import sys
from typing import Any

from pygnmi.client import gNMIclient

COUNTERS = "/interfaces/interface[name=Ethernet1]/state/counters"


def leaves(notification: dict[str, Any]) -> dict[str, Any]:
    return {f"{notification['prefix']}/{update['path']}": update["val"] for update in notification["update"]}


def main(address: str) -> None:
    host, port = address.split(":")
    seen: dict[str, Any] = {}
    with gNMIclient(target=(host, int(port)), insecure=True, grpc_options=[("grpc.enable_http_proxy", 0)]) as client:
        seen["models"] = [model["name"] for model in client.capabilities()["supported_models"]]
        seen["get"] = leaves(client.get(path=[COUNTERS], encoding="json_ietf")["notification"][0])
        subscription = {"path": COUNTERS, "mode": "sample", "sample_interval": 200_000_000}
        stream = client.subscribe2(subscribe={"subscription": [subscription], "mode": "stream", "encoding": "proto"})
        seen["stream"] = [leaves(stream.get_update(timeout=30)["update"]) for _ in range(2)]
        stream.close()
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
