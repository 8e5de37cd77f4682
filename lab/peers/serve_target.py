"""A gNMI target built on pygnmi's stubs, with invented counters. It serves on loopback for two minutes at most.

Its port `ethernet 1/2:1` receives 1,000 bytes between samples, five times, and then stands still.
With a certificate and key it speaks TLS and wants the login reader / s3cret.
"""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from pygnmi.spec.v080 import gnmi_pb2 as gnmi
from pygnmi.spec.v080 import gnmi_pb2_grpc as service

# The first integer that a double cannot hold.
START = 2**53 + 1
COUNTERS = ["interfaces", "interface", "state", "counters"]


def notification(step: int) -> Any:
    prefix = gnmi.Path(
        elem=[gnmi.PathElem(name="interfaces"), gnmi.PathElem(name="interface", key={"name": "ethernet 1/2:1"})]
    )
    values = {
        "in-octets": gnmi.TypedValue(uint_val=START + 1000 * min(step, 5)),
        # Cleared after the third sample.
        "out-octets": gnmi.TypedValue(json_ietf_val=b'"%d"' % [9000, 9010, 9020, 1, 8][min(step, 4)]),
    }
    updates = [
        gnmi.Update(path=gnmi.Path(elem=[gnmi.PathElem(name=name) for name in ("state", "counters", leaf)]), val=value)
        for leaf, value in values.items()
    ]
    return gnmi.SubscribeResponse(update=gnmi.Notification(timestamp=time.time_ns(), prefix=prefix, update=updates))


class Target(service.gNMIServicer):  # type: ignore[misc]
    def __init__(self, wants_login: bool) -> None:
        self.wants_login = wants_login

    def Capabilities(self, request: Any, context: Any) -> Any:
        return gnmi.CapabilityResponse(supported_encodings=[gnmi.JSON_IETF], gNMI_version="0.8.0")

    def Subscribe(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
        login = dict(context.invocation_metadata())
        if self.wants_login and (login.get("username"), login.get("password")) != ("reader", "s3cret"):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong login")
        asked = next(requests).subscribe
        first = asked.subscription[0]
        if [element.name for element in first.path.elem] != COUNTERS:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "only counters")
        understood = (asked.mode, asked.encoding, first.mode, first.sample_interval)
        if understood != (gnmi.SubscriptionList.STREAM, gnmi.JSON_IETF, gnmi.SAMPLE, 100_000_000):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"asked for {understood}")
        for step in range(1200):
            yield notification(step)
            if step == 0:
                yield gnmi.SubscribeResponse(sync_response=True)
            time.sleep(0.1)


def main(files: list[str]) -> None:
    server = grpc.server(ThreadPoolExecutor(max_workers=8))
    service.add_gNMIServicer_to_server(Target(wants_login=bool(files)), server)
    if files:
        certificate, key = (Path(file).read_bytes() for file in files)
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)]))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", file=sys.stderr, flush=True)
    server.wait_for_termination(timeout=120)


if __name__ == "__main__":
    main(sys.argv[1:])
