#!/usr/bin/env python3
"""Measures the time that a gateway adds to an MCP call which needs no approval.

One client calls one server, which answers at once: directly, through `jobledger gateway`, and through Belay's
proxy. The three take turns in blocks, so that a busy moment falls on each alike.
Records go under TMPDIR, which must be on the disk that you mean to measure.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tools
from tools import TOOLS

PEER = "agentbelay==0.1.0"
BLOCK_CALLS = 100
# About what each of a call's two commits writes.
SYNC_BYTES = 2000
SERVER = """
import json, sys
tool = {"name": "forecast", "description": "Tells the time of high water.", "inputSchema": {"type": "object"}}
results = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [tool]},
    "tools/call": {"content": [{"type": "text", "text": "at noon"}]},
}
for line in sys.stdin:
    request = json.loads(line)
    reply = {"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}
    print(json.dumps(reply), flush=True)
"""


class Client:
    def __init__(self, command: list[str], folder: Path) -> None:
        variables = {name: value for name, value in os.environ.items() if name != "JOBLEDGER"}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=folder, env=variables)
        self.sent = 0
        self.ask("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
        self.ask("tools/list", {})

    def ask(self, method: str, params: dict[str, Any]) -> tuple[float, Any]:
        """The seconds until the reply, and its result."""
        assert self.process.stdin and self.process.stdout
        self.sent += 1
        line = json.dumps({"jsonrpc": "2.0", "id": self.sent, "method": method, "params": params}) + "\n"
        start = time.perf_counter()
        self.process.stdin.write(line.encode())
        self.process.stdin.flush()
        reply = self.process.stdout.readline()
        return time.perf_counter() - start, json.loads(reply)["result"]

    def call(self) -> float:
        seconds, result = self.ask("tools/call", {"name": "forecast", "arguments": {"day": self.sent}})
        assert result["content"][0]["text"] == "at noon", result
        return seconds


def two_syncs(file: int, offset: int) -> float:
    """The seconds that the disk needs for a call's two commits, in a file that has its length already."""
    start = time.perf_counter()
    for commit in range(2):
        os.pwrite(file, b"x" * SYNC_BYTES, offset + commit * SYNC_BYTES)
        os.fdatasync(file)
    return time.perf_counter() - start


def measure(binary: str, belay: Path, calls: int, folder: Path) -> dict[str, list[float]]:
    subprocess.run([binary, "init", "--ledger", folder], check=True, stdout=subprocess.DEVNULL)
    (folder / "belay.yaml").write_text("{version: 1, name: bench, default: allow, rules: []}")
    server = [sys.executable, "-c", SERVER]
    clients = {
        "direct": Client(server, folder),
        "jobledger": Client(
            [binary, "gateway", "--name", "tides", "--allow", "forecast", "--", *server], folder
        ),
        PEER: Client(
            [str(belay), "mcp", "--policy", "belay.yaml", "--audit", "audit.jsonl", "--", *server], folder
        ),
    }
    (folder / "syncs").write_bytes(bytes(2 * SYNC_BYTES * BLOCK_CALLS))
    file = os.open(folder / "syncs", os.O_WRONLY)
    times: dict[str, list[float]] = {name: [] for name in [*clients, "two syncs alone"]}
    for _ in range(max(1, calls // BLOCK_CALLS)):
        for name, client in clients.items():
            times[name] += [client.call() for _ in range(BLOCK_CALLS)]
        times["two syncs alone"] += [two_syncs(file, 2 * SYNC_BYTES * n) for n in range(BLOCK_CALLS)]
    os.close(file)
    for client in clients.values():
        client.process.communicate()
    assert len((folder / "audit.jsonl").read_text().splitlines()) >= len(times[PEER]), (
        "the peer kept no record"
    )
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="a built jobledger; by default, a release build is made")
    parser.add_argument("--calls", type=int, default=3000, help="how many each way gets")
    arguments = parser.parse_args()
    belay = TOOLS / "belay/bin/belay"
    if not belay.exists():
        subprocess.run([*tools.installer(TOOLS / "belay"), PEER], stdout=sys.stderr, check=True)
    binary = arguments.binary or tools.build(quick=False)[1]
    with tempfile.TemporaryDirectory() as folder:
        times = measure(str(binary.resolve()), belay, arguments.calls, Path(folder))
    direct = statistics.median(times["direct"])
    print(f"{'ms':<20}{'median':>10}{'p99':>10}{'added':>10}")
    for name, seconds in times.items():
        median = statistics.median(seconds)
        slow = statistics.quantiles(seconds, n=100)[98]
        added = f"{1e3 * (median - direct):.3f}" if name in ("jobledger", PEER) else ""
        print(f"{name:<20}{1e3 * median:>10.3f}{1e3 * slow:>10.3f}{added:>10}")


if __name__ == "__main__":
    main()
