"""What the Python drivers share. ../workflows.py describes their arguments and replies."""

import json
import secrets
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Item = dict[str, object]

DATABASE = f"{sys.argv[1]}/state.db"


def item(step: int) -> Item:
    """A step's result: 200 bytes that do not compress."""
    return {"step": step, "pad": secrets.token_urlsafe(135)}


def drive(**shapes: Callable[[int], int]) -> None:
    """Does the workloads. A shape makes one run of so many steps, and counts their results."""
    with ThreadPoolExecutor(100) as threads:
        for shape, steps, runs in json.loads(sys.argv[2]):
            start = time.perf_counter()
            counts = list(threads.map(shapes[shape], [steps] * runs))
            seconds = time.perf_counter() - start
            assert counts == [steps] * runs
            peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
            print(json.dumps({"seconds": seconds, "peak_mb": peak_kib * 1024 / 1e6}), flush=True)
