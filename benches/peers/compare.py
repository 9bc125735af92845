#!/usr/bin/env python3
"""Measures jobledger beside its peers, and prints how each figure stands to its target."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chart
import stores
import targets
import tools
import workflows
from tools import ROOT, TOOLS, Figure

TABLE_START, TABLE_END = "<!-- figures -->", "<!-- end of figures -->"


@dataclass
class Session:
    measure: Path
    binary: Path
    quick: bool
    rounds: int

    def ours(self, group: str, rounds: int = 1) -> Iterator[Figure]:
        command = [str(self.measure), group, "--json", f"--rounds={rounds}", f"--binary={self.binary}"]
        for line in tools.output(command + ["--quick"] * self.quick, limit_s=900).splitlines():
            row = json.loads(line)
            yield Figure(f"{row['group']}/{row['what']}", row["figure"], row["unit"])


def http(session: Session) -> Iterator[Figure]:
    for _ in range(session.rounds):
        yield from stores.postgresql(seconds=1 if session.quick else 2)
        yield from session.ours("http")


def library(session: Session) -> Iterator[Figure]:
    for _ in range(session.rounds):
        yield stores.sqlite(seconds=0.2 if session.quick else 1)
        yield from session.ours("appends")


def steps(session: Session) -> Iterator[Figure]:
    for _ in range(session.rounds):
        yield from session.ours("steps")
        yield from session.ours("workers")
        for engine in workflows.ENGINES:
            yield from engine.timed(session.quick)


def cold(session: Session) -> Iterator[Figure]:
    for _ in range(session.rounds):
        yield from session.ours("cold")
        for engine in workflows.ENGINES:
            yield from engine.cold()


def growth(session: Session) -> Iterator[Figure]:
    yield from session.ours("growth", session.rounds)
    for engine in workflows.ENGINES:
        yield engine.disk(session.quick)


def history(session: Session) -> Iterator[Figure]:
    yield from session.ours("100k", session.rounds)
    yield from session.ours("1m")


def memory(session: Session) -> Iterator[Figure]:
    return session.ours("memory")


PARTS: dict[str, Callable[[Session], Iterator[Figure]]] = {
    part.__name__: part for part in (http, library, steps, cold, growth, history, memory)
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"any of {', '.join(PARTS)} (by default, all); `install` or `report` measure nothing",
    )
    parser.add_argument("--quick", action="store_true", help="a dev build and tiny sizes, to try it out")
    parser.add_argument("--rounds", type=int, choices=(1, 3, 5, 7, 9), help="5 by default")
    parser.add_argument("--measure", type=Path, help="a built benches/measure, to use with --binary")
    parser.add_argument("--binary", type=Path, help="a built jobledger, to use with --measure")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*PARTS, "install", "report"}:
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    if bool(arguments.measure) != bool(arguments.binary):
        parser.error("give both --measure and --binary, or neither")
    return arguments


def measure(arguments: argparse.Namespace, parts: list[str], results: dict[str, Any], saved: Path) -> bool:
    """Replaces the figures of `parts`. One that fails loses its old figures, and the rest go on."""
    if tools.output(["stat", "--file-system", "--format=%T", tempfile.gettempdir()]).strip() == "tmpfs":
        sys.exit("a sync costs nothing in memory: set TMPDIR to a folder on a disk")
    built = (arguments.measure, arguments.binary) if arguments.binary else tools.build(arguments.quick)
    rounds = arguments.rounds or (1 if arguments.quick else 5)
    session = Session(built[0].resolve(), built[1].resolve(), arguments.quick, rounds)
    results["setting"] = tools.setting()
    for part in parts:
        os.sync()
        start = time.monotonic()
        figures: dict[str, Any] = {}
        try:
            for name, value, unit in PARTS[part](session):
                figures.setdefault(name, {"unit": unit, "rounds": []})["rounds"].append(value)
            results["parts"][part] = figures
            print(f"{part}: {time.monotonic() - start:.0f} s", file=sys.stderr)
        except (subprocess.SubprocessError, OSError) as failure:
            results["parts"].pop(part, None)
            print(f"{part} failed: {failure}", file=sys.stderr)
        saved.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    return all(part in results["parts"] for part in parts)


def report(results: dict[str, Any], quick: bool) -> None:
    """Prints the table. Only a whole set of real figures goes into the docs."""
    rows = targets.compare({name: one for part in results["parts"].values() for name, one in part.items()})
    table = f"{results['setting']}\n\n{targets.markdown(rows)}"
    print(table)
    if quick or results["parts"].keys() != PARTS.keys():
        (TOOLS / "performance.svg").write_text(chart.draw(rows))
        return
    (ROOT / "docs/images").mkdir(exist_ok=True)
    (ROOT / "docs/images/performance.svg").write_text(chart.draw(rows))
    page = ROOT / "docs/performance.md"
    before, after = page.read_text().split(TABLE_START)[0], page.read_text().split(TABLE_END)[1]
    image = "![Each figure as a multiple of the best peer's](images/performance.svg)"
    page.write_text(f"{before}{TABLE_START}\n{image}\n\n{table}\n{TABLE_END}{after}")


def main() -> int:
    arguments = parse_arguments()
    saved = TOOLS / ("quick.json" if arguments.quick else "results.json")
    results = json.loads(saved.read_text()) if saved.exists() else {"setting": "", "parts": {}}
    parts = [part for part in PARTS if part in (arguments.parts or PARTS)]
    if arguments.parts != ["report"]:
        tools.install()
    succeeded = not parts or measure(arguments, parts, results, saved)
    if arguments.parts != ["install"]:
        report(results, arguments.quick)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
