"""Installs the peers under target/peers, builds jobledger, and starts programs."""

import json
import os
import platform
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "target/peers"
PINS = {
    "programs": ["postgresql=18.6", "nodejs=24.16", "jq=1.8.2"],
    "client": ["httptools==0.9.0"],
    "langgraph": ["langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0"],
    "dbos": ["dbos==3.9.0"],
    "restate": ["@restatedev/restate-server@1.8.1", "@restatedev/restate-sdk@1.17.2"],
}


class Figure(NamedTuple):
    name: str  # WHO/WHAT, where ours are named by their group.
    value: float
    unit: str


def install() -> None:
    """Installs whatever is missing or pinned anew, and puts the programs first on PATH."""
    for program in ("micromamba", "unshare", "ip"):
        if not shutil.which(program):
            sys.exit(f"{program} is not on PATH; docs/performance.md lists what the comparison needs")
    os.environ["PATH"] = f"{TOOLS}/client/bin:{TOOLS}/programs/bin:{os.environ['PATH']}"
    for name, pins in PINS.items():
        folder, stamp = TOOLS / name, TOOLS / name / "pins.txt"
        if not stamp.exists() or stamp.read_text().split() != pins:
            print(f"installing {' '.join(pins)}", file=sys.stderr)
            subprocess.run([*installer(folder), *pins], stdout=sys.stderr, check=True)
            stamp.write_text("\n".join(pins))


def installer(folder: Path) -> list[str]:
    if folder.name == "programs":
        return ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge", "-p", str(folder)]
    if folder.name == "restate":
        # Its install scripts only report the installation to an analytics service.
        return ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", str(folder)]
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return [str(folder / "bin/pip"), "install", "--quiet", "--disable-pip-version-check"]


def build(quick: bool) -> tuple[Path, Path]:
    """The paths of benches/measure and of the binary."""
    command = ["cargo", "test" if quick else "bench", "--locked", "--bench=measure", "--no-run"]
    printed = subprocess.check_output([*command, "--message-format=json-render-diagnostics"], cwd=ROOT)
    messages = [json.loads(line) for line in printed.splitlines()]
    built = {one["target"]["name"]: Path(one["executable"]) for one in messages if one.get("executable")}
    return built["measure"], built["jobledger"]


def setting() -> str:
    """The machine and the versions, as a sentence."""
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    processor = models[0].split(":")[1].strip() if models else platform.machine()
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    pins = ", ".join(f"`{pin}`" for pins in PINS.values() for pin in pins)
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores ({processor}) with {gib:.0f} GiB, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {pins}."
    )


@contextmanager
def started(command: Sequence[str], limit_s: float, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    """Runs a program, which must succeed. It and its children end with the block, or at the limit."""

    def end_group() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True, **options
    ) as process:
        timer = threading.Timer(limit_s, end_group)
        timer.start()
        try:
            yield process
            if process.wait() != 0:
                raise subprocess.CalledProcessError(process.returncode, command)
        finally:
            timer.cancel()
            end_group()


def output(command: Sequence[str], limit_s: float = 60, **options: Any) -> str:
    with started(command, limit_s, **options) as process:
        return process.communicate()[0]


def disk_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
