"""Replays a capture on loopback with pygnmi's stubs, once to each subscription, for a minute at most.

Usage: replay_capture.py CAPTURE [CAPABILITIES]
"""

import json
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import json_format, text_format
from pygnmi.create_gnmi_path import gnmi_path_generator
from pygnmi.spec.v080 import gnmi_pb2 as gnmi
from pygnmi.spec.v080 import gnmi_pb2_grpc as service


def response(timestamp: int, path: Any, value: Any) -> Any:
    update = gnmi.Update(path=path, val=value)
    return gnmi.SubscribeResponse(update=gnmi.Notification(timestamp=timestamp, update=[update]))


def printed_by_gnmic(text: str) -> Iterator[Any]:
    for found in re.finditer(r"^\{$.*?^\}$", text, re.MULTILINE | re.DOTALL):
        message = json.loads(found[0])
        for update in message["updates"]:
            (number,) = update["values"].values()
            yield response(message["timestamp"], gnmi_path_generator(update["Path"]), gnmi.TypedValue(uint_val=number))


def read(file: Path) -> list[Any]:
    text = file.read_text()
    if file.name.endswith(".responses.json"):
        return [json_format.ParseDict(message, gnmi.SubscribeResponse()) for message in json.loads(text)]
    if file.suffix == ".prototext":
        return [text_format.Parse(text, gnmi.SubscribeResponse())]
    if file.name.endswith(".gnmic.json"):
        return list(printed_by_gnmic(text))
    # SONiC's value, with its path in the file's name.
    names = file.stem.replace("_wildcard", "*").split("_")[1:]
    path = gnmi.Path(elem=[gnmi.PathElem(name=name) for name in names])
    return [response(time.time_ns(), path, gnmi.TypedValue(json_ietf_val=text.encode()))]


class Target(service.gNMIServicer):  # type: ignore[misc]
    def __init__(self, responses: list[Any], capabilities: str) -> None:
        self.responses = responses
        self.models = re.findall(r"- (\S+), (.*),", capabilities)

    def Capabilities(self, request: Any, context: Any) -> Any:
        models = [gnmi.ModelData(name=name, organization=maker) for name, maker in self.models]
        return gnmi.CapabilityResponse(supported_models=models, supported_encodings=[gnmi.JSON, gnmi.JSON_IETF])

    def Subscribe(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
        yield from self.responses
        yield gnmi.SubscribeResponse(sync_response=True)
        while context.is_active():
            time.sleep(0.1)


def main(capture: str, capabilities: str = "") -> None:
    server = grpc.server(ThreadPoolExecutor(max_workers=16))
    target = Target(read(Path(capture)), Path(capabilities).read_text() if capabilities else "")
    service.add_gNMIServicer_to_server(target, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", file=sys.stderr, flush=True)
    server.wait_for_termination(timeout=60)


if __name__ == "__main__":
    main(*sys.argv[1:])
