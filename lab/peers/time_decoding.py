"""Prints how many leaves a second pygnmi decodes, at best, from a file with a message in hex on each line."""

import sys
import time
from pathlib import Path

from pygnmi.client import telemetryParser
from pygnmi.spec.v080.gnmi_pb2 import SubscribeResponse


def rate(messages: list[bytes]) -> float:
    started = time.perf_counter()
    leaves = sum(len(telemetryParser(SubscribeResponse.FromString(one))["update"]["update"]) for one in messages)
    return leaves / (time.perf_counter() - started)


if __name__ == "__main__":
    stream = [bytes.fromhex(line) for line in Path(sys.argv[1]).read_text().split()]
    print(max(rate(stream) for _ in range(5)))
