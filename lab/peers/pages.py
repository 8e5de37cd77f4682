"""Pages for a scrape: the Prometheus client's own, at /metrics/, and what a wrong address finds.

Usage: pages.py PORT
"""

import sys
import threading
from collections.abc import Iterable
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import prometheus_client

PORT = int(sys.argv[1])
REDIRECTS = {"/metrics": "/metrics/", "/away": f"http://localhost:{PORT}/metrics/?key=s3cret", "/loop": "/loop"}
PAGES = {"/login": b"<html>\n<h1>Sign in</h1>\n</html>\n", "/empty": b""}


def answer(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    path = request["PATH_INFO"]
    if path in REDIRECTS:
        start("307 Temporary Redirect", [("Location", REDIRECTS[path])])
        return []
    start("200 OK", [("Content-Type", "text/plain")])
    return [PAGES.get(path, prometheus_client.generate_latest())]


prometheus_client.Histogram("served_bytes", "Payload").observe(5000)
prometheus_client.Summary("fetched_bytes", "Payload").observe(7000)
prometheus_client.Gauge("cached_bytes", "On disk").set(9000)
server = make_server("127.0.0.1", PORT, answer)
threading.Timer(120, server.shutdown).start()
print("ready", file=sys.stderr, flush=True)
server.serve_forever()
