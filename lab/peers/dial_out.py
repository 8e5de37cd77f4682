"""A switch's end of the OpenConfig gRPC tunnel, on grpcio, with messages made from the published field numbers.

Usage: dial_out.py SERVER CA CERTIFICATE KEY NAME GNMI_ADDRESS. With `-` for the certificate and key it shows none.
It behaves as openconfig/grpctunnel's client does, but dials again whenever it is turned away. It ends after two minutes.
"""

import contextlib
import queue
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

FIELDS = {
    "Data": ["int32 tag", "bytes data", "bool close"],
    "Target": ["int32 op", "bool accept", "string target", "string target_type", "string error"],
    "Session": ["int32 tag", "bool accept", "string target", "string target_type", "string error"],
    "RegisterOp": ["Target target", "Session session"],
}
ADD = 1


def messages() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="tunnel.proto", package="grpctunnel", syntax="proto3")
    for name, fields in FIELDS.items():
        message = file.message_type.add(name=name)
        for number, (kind, field) in enumerate((text.split() for text in fields), start=1):
            typed: dict[str, Any] = {"type_name": kind} if kind in FIELDS else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=number, **typed)
    made = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: made[f"grpctunnel.{name}"] for name in FIELDS}


MESSAGES = messages()


def call(channel: Any, method: str, kind: str) -> Any:
    message = MESSAGES[kind]
    return channel.stream_stream(f"/grpctunnel.Tunnel/{method}", message.SerializeToString, message.FromString)


def relay(channel: Any, tag: int, gnmi: str) -> None:
    host, port = gnmi.rsplit(":", 1)
    with contextlib.suppress(grpc.RpcError, OSError), socket.create_connection((host, int(port))) as local:

        def outward() -> Iterator[Any]:
            yield MESSAGES["Data"](tag=tag)
            with contextlib.suppress(OSError):
                while data := local.recv(32768):
                    yield MESSAGES["Data"](data=data)
            yield MESSAGES["Data"](close=True)

        for message in call(channel, "Tunnel", "Data")(outward()):
            if message.close:
                break
            local.sendall(message.data)
        local.shutdown(socket.SHUT_RDWR)


def register(channel: Any, name: str, gnmi: str) -> None:
    requests: queue.Queue[Any] = queue.Queue()
    for kind in ("SSH", "GNMI_GNOI"):
        requests.put(MESSAGES["RegisterOp"](target={"op": ADD, "target": name, "target_type": kind}))
    try:
        for reply in call(channel, "Register", "RegisterOp")(iter(requests.get, None)):
            session = reply.session
            if reply.HasField("target"):
                if reply.target.op or not reply.target.accept:
                    sys.exit(f"a target was not accepted: {reply}")
                print(f"registered {reply.target.target_type}", file=sys.stderr, flush=True)
            elif session.accept and session.tag > 0 and (session.target, session.target_type) == (name, "GNMI_GNOI"):
                threading.Thread(target=relay, args=(channel, session.tag, gnmi), daemon=True).start()
            else:
                sys.exit(f"not a session that was offered: {reply}")
    finally:
        requests.put(None)


def dial(server: str, credentials: Any, name: str, gnmi: str) -> None:
    while True:
        with grpc.secure_channel(server, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            try:
                register(channel, name, gnmi)
            except grpc.RpcError as error:
                print(f"turned away: {error.code().name}", file=sys.stderr, flush=True)
        time.sleep(0.5)


def main(server: str, ca: str, certificate: str, key: str, name: str, gnmi: str) -> None:
    files = (None if file == "-" else Path(file).read_bytes() for file in (ca, key, certificate))
    credentials = grpc.ssl_channel_credentials(*files)
    dialling = threading.Thread(target=dial, args=(server, credentials, name, gnmi), daemon=True)
    dialling.start()
    dialling.join(timeout=120)


if __name__ == "__main__":
    main(*sys.argv[1:])
