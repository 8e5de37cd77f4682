"""A service that fetches for its users, and reports that with the OpenTelemetry SDK or the Prometheus client.

Usage: service.py grpc|http|prometheus URL HOST NAMESPACE PEER USER=BYTES...
       service.py origin ADDRESS

Its transfers are in the network namespace, and its telemetry is on the loopback that it was started with. It begins
when its input ends, and lasts two minutes more. The user "-" is left out of its figures.
"""

import ctypes
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import prometheus_client
from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter as OverGrpc
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter as OverHttp
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

Count = Callable[[str, int], None]
BYTES_A_SECOND = 1_500_000


def by_otlp(how: str, url: str, host: str, peer: str) -> Count:
    """The token, the compression and the temporality come from the SDK's own variables."""
    exporter = OverGrpc(endpoint=url) if how == "grpc" else OverHttp(endpoint=f"{url}/v1/metrics")
    reader = PeriodicExportingMetricReader(exporter, export_interval_millis=1500)
    meter = MeterProvider([reader], resource=Resource.create({"host.name": host})).get_meter("lab")
    fetched, requests = meter.create_counter("fetched", unit="By"), meter.create_counter("requests")

    def count(user: str, size: int) -> None:
        fetched.add(size, {"user.name": user, "network.io.direction": "receive", "network.peer.address": peer})
        requests.add(1)

    return count


def by_prometheus(url: str) -> Count:
    fetched = prometheus_client.Counter("fetched_bytes", "Payload", ["who"])
    prometheus_client.start_http_server(int(url.rsplit(":", 1)[1]), "127.0.0.1")
    return lambda user, size: fetched.labels(user).inc(size)


def fetch(namespace: str, peer: str, user: str, size: int, count: Count) -> None:
    with Path(namespace).open() as handle:
        if ctypes.CDLL(None).setns(handle.fileno(), 0) != 0:
            raise OSError("cannot enter the namespace")
    with socket.create_connection((peer, 9000)) as stream:
        stream.sendall(b"%d\n" % size)
        while data := stream.recv(1 << 16):
            if user != "-":
                count(user, len(data))


def origin(address: str) -> None:
    def answer(stream: socket.socket) -> None:
        with stream:
            for _ in range(int(stream.recv(64)) // 50_000):
                stream.sendall(bytes(50_000))
                time.sleep(50_000 / BYTES_A_SECOND)

    listener = socket.create_server((address, 9000))
    listener.settimeout(120)
    print("ready", file=sys.stderr, flush=True)
    while True:
        threading.Thread(target=answer, args=[listener.accept()[0]]).start()


def main(how: str, url: str, host: str, namespace: str, peer: str, *orders: str) -> None:
    count = by_prometheus(url) if how == "prometheus" else by_otlp(how, url, host, peer)
    print("ready", file=sys.stderr, flush=True)
    sys.stdin.readline()
    wanted = [order.split("=") for order in orders]
    threads = [threading.Thread(target=fetch, args=[namespace, peer, user, int(size), count]) for user, size in wanted]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print("done", file=sys.stderr, flush=True)
    time.sleep(120)


if __name__ == "__main__":
    if sys.argv[1] == "origin":
        origin(sys.argv[2])
    else:
        main(*sys.argv[1:])
