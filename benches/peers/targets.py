"""Which figure is held against which, and to what target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from workflows import ENGINES, PYTHON_ENGINES, Engine

MEMORY_MB_MAX = 200
STEP_BYTES_MAX = 1500
# What "not growing" and "linear" allow, for the noise of allocators and of longer numbers.
FLAT = 1.2
READS = [
    "past revision of a short job",
    "past revision of the long job",
    "blame of the long job",
    "100 events that changed a field",
    "100 events of the long job",
    "the 20 events of a rare actor",
    "console: the first page",
    "console: the list of jobs",
    "console: a short job",
    "console: the long job",
    "console: a run",
    "console: the audit page",
]


@dataclass
class Target:
    """Our figure against the best of `others`: `at_least` so many times better, or `at_most` worse."""

    work: str
    ours: str
    others: Sequence[str]
    at_least: float | None = None
    at_most: float | None = None
    other_name: str | None = None


@dataclass
class Row:
    target: Target
    ours: float
    other: float
    other_name: str
    unit: str

    @property
    def advantage(self) -> float:
        return self.ours / self.other if is_rate(self.unit) else self.other / self.ours

    @property
    def ratio(self) -> str:
        """Worded as the target is."""
        return f"{self.advantage:.2f}×" if self.target.at_least else f"{1 / self.advantage:.2f}× the cost"

    @property
    def is_met(self) -> bool | None:
        if self.target.at_least:
            return self.advantage >= self.target.at_least
        return 1 / self.advantage <= self.target.at_most if self.target.at_most else None


def is_rate(unit: str) -> bool:
    return unit.endswith("/s")


def of(engines: Sequence[Engine], what: str) -> list[str]:
    return [f"{engine.name}/{what}" for engine in engines]


def against_peers() -> Iterator[Target]:
    for what, times in (("64 clients", 2), ("64 clients, p99", 1), ("1 client", 1)):
        yield Target(f"HTTP appends, {what}", f"http/{what}", [f"PostgreSQL/{what}"], times)
    yield Target("HTTP commits of 100 changes", "http/commits of 100", ["PostgreSQL/64 clients"], 5)
    bare = ["appends/bare write and fdatasync of the same bytes"]
    yield Target("Library, 1 caller", "appends/1 caller", bare, 0.8, other_name="write and sync")
    in_place = ["appends/the same, over bytes that are written already"]
    yield Target("Library, 1 caller, again", "appends/1 caller", in_place, other_name="the same, in place")
    for how in ("on threads", "as async tasks"):
        yield Target(
            f"Library, 64 callers {how}", f"appends/64 callers {how}", ["SQLite/64 rows a commit"], 2
        )
    for shape in ("chain", "many", "fan"):
        yield Target(f"`{shape}`, steps in process", f"steps/{shape}", of(ENGINES, shape), 3)
    for shape in ("chain", "many"):
        yield Target(f"`{shape}`, Python workers", f"workers/{shape}", of(PYTHON_ENGINES, shape), 2)
    yield Target("Three steps from cold", "cold/a three-step run", of(ENGINES, "cold"), 10)
    yield Target("Three steps from cold, memory", "cold/peak memory", of(ENGINES, "cold memory"), 2)


def against_yardsticks() -> Iterator[Target]:
    command, bare = "steps/a step of a chain of /bin/true, confined", ["steps/starting /bin/true"]
    yield Target("A command step", command, bare, at_most=2.5, other_name="the bare process")
    for group, size in (("100k", "100,000"), ("1m", "a million")):
        hashing, jq = [f"{group}/sha256sum of the log"], [f"{group}/jq -c . over the log"]
        yield Target(
            f"`verify`, {size} events", f"{group}/verify", hashing, at_most=4, other_name="sha256sum"
        )
        yield Target(f"Index rebuild, {size} events", f"{group}/index rebuild", jq, 3, other_name="jq")
    yield Target(
        "`replay`, 10,000 steps", "growth/replay", ["growth/jq -c . over the log"], 3, other_name="jq"
    )


def against_itself() -> Iterator[Target]:
    for read in READS:
        yield Target(f"A million events: {read}", f"1m/{read}", [f"100k/{read}"], None, 1.5, "at 100,000")
    for call in ("CLI create", "CLI append", "CLI show", "CLI show of a job long unused"):
        empty = [f"1m/{call.split(' of ')[0]} on an empty ledger"]
        yield Target(f"A million events: {call}", f"1m/{call} on this ledger", empty, None, 5, "empty")
        busy = f"{call} beside a saturated server"
        yield Target(f"A million events: {busy}", f"1m/{busy}", empty, None, 5, "empty")
    peaks = {size: f"memory/the server's peak at {size} events" for size in ("a million", "ten million")}
    for size, peak in peaks.items():
        yield Target(f"Server memory, {size} events", peak, ["the limit"], at_most=1)
    early, late = peaks.values()
    yield Target("Server memory, growth to ten million", late, [early], None, FLAT, "at a million")
    short, long = "growth/on disk per step of 500", "growth/on disk per step of 25000"
    yield Target("Disk per step, 25,000 steps", long, ["the disk limit"], None, 1, "the limit")
    yield Target("Disk per step, 25,000 steps, again", long, of(ENGINES, "disk"))
    yield Target("Disk per step, 500 steps", short, of(ENGINES, "disk"))
    per_event = "64 clients, on disk per event"
    yield Target("Disk per append", f"http/{per_event}", [f"PostgreSQL/{per_event}"])


def compare(figures: dict[str, Any]) -> list[Row]:
    """A row for each target whose part has been measured."""
    medians = {name: median(figure["rounds"]) for name, figure in figures.items()}
    medians["the limit"] = MEMORY_MB_MAX
    medians["the disk limit"] = STEP_BYTES_MAX
    rows = []
    for target in (*against_peers(), *against_yardsticks(), *against_itself()):
        if target.ours in medians:
            unit = figures[target.ours]["unit"]
            best = (max if is_rate(unit) else min)(target.others, key=medians.__getitem__)
            name = target.other_name or best.split("/")[0]
            rows.append(Row(target, medians[target.ours], medians[best], name, unit))
    return rows


def amount(value: float, unit: str) -> str:
    digits = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return digits + unit if unit == "/s" else f"{digits} {unit}"


def markdown(rows: Sequence[Row]) -> str:
    lines = ["| Work | jobledger | Compared with | Ratio | Target | Met |", "|---|--:|---|--:|--:|---|"]
    for row in rows:
        least, most = row.target.at_least, row.target.at_most
        cells = [
            row.target.work,
            amount(row.ours, row.unit),
            f"{amount(row.other, row.unit)} ({row.other_name})",
            row.ratio,
            f"≥ {least}×" if least else f"≤ {most}×" if most else "",
            {True: "yes", False: "**no**", None: ""}[row.is_met],
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
