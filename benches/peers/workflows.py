"""The workloads of the workflow engines.

A driver in engines/ takes an empty folder and a JSON list of [shape, steps, runs]. It does each in
turn, checks the results, and prints a line with `seconds` and the `peak_mb` of its processes so far.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools import TOOLS, Figure, disk_bytes, started

Workload = tuple[str, int, int]

DRIVERS = Path(__file__).resolve().parent / "engines"
# Restate's server asks the internet for its latest release at every start, even with telemetry off.
LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false", "RESTATE_DISABLE_TELEMETRY": "true"}


@dataclass
class Engine:
    name: str
    command: list[str]
    warm_up: Sequence[Workload] = (("chain", 3, 1), ("fan", 3, 1))

    def timed(self, quick: bool) -> Iterator[Figure]:
        length, width = (5, 5) if quick else (200, 100)
        workloads = [*self.warm_up, ("chain", length, 1), ("chain", 10, width), ("fan", width, 1)]
        chain, many, fan = (reply["seconds"] for reply in self.run(workloads)[0][-3:])
        yield Figure(f"{self.name}/chain", length / chain, "steps/s")
        yield Figure(f"{self.name}/many", 10 * width / many, "steps/s")
        yield Figure(f"{self.name}/fan", 1000 * fan, "ms")

    def cold(self) -> Iterator[Figure]:
        """The time is to the result, without the engine's shutdown."""
        (reply,), _ = self.run([("chain", 3, 1)])
        yield Figure(f"{self.name}/cold", 1000 * reply["since_launch"], "ms")
        yield Figure(f"{self.name}/cold memory", reply["peak_mb"], "MB")

    def disk(self, quick: bool) -> Figure:
        """What a step adds, without what an empty store takes."""
        steps = 20 if quick else 500
        (_, empty), (_, full) = self.run([("chain", 1, 1)]), self.run([("chain", 1 + steps, 1)])
        return Figure(f"{self.name}/disk", (full - empty) / steps, "bytes")

    def run(self, workloads: Sequence[Workload]) -> tuple[list[dict[str, float]], int]:
        """The driver's replies, and the bytes that it leaves after a clean stop."""
        with tempfile.TemporaryDirectory() as folder:
            command, launch = [*self.command, folder, json.dumps(workloads)], time.perf_counter()
            with started(command, 120, env=os.environ | NO_TELEMETRY, cwd=folder) as driver:
                lines = driver.stdout or ()
                replies = [
                    json.loads(line) | {"since_launch": time.perf_counter() - launch} for line in lines
                ]
            return replies, disk_bytes(Path(folder))


def python_engine(name: str) -> Engine:
    return Engine(name, [f"{TOOLS}/{name.lower()}/bin/python", f"{DRIVERS}/{name.lower()}_driver.py"])


def restate(name: str, partitions: int) -> Engine:
    command = [*LOOPBACK_ONLY, "node", f"{DRIVERS}/restate_driver.mjs", f"{TOOLS}/restate", str(partitions)]
    # Partitions start one by one, and the warm-up must reach them all.
    return Engine(name, command, warm_up=[("chain", 1, 100), ("chain", 1, 100), ("fan", 3, 1)])


PYTHON_ENGINES = [python_engine("LangGraph"), python_engine("DBOS")]
ENGINES = [*PYTHON_ENGINES, restate("Restate", 24), restate("Restate with 1 partition", 1)]
