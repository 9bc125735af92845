"""Finds the tool reports that a job wrote in its folder."""

from pathlib import Path

# Tells one writing of a file from another: its inode, its size and when it was written.
Stamp = tuple[int, int, int]


def stamps(folder: Path, reports: dict[str, str]) -> dict[Path, Stamp]:
    """The reports that are there already. To be called before the job runs."""
    return {path: _stamp(path) for pattern in reports.values() for path in _matches(folder, pattern)}


def written(folder: Path, reports: dict[str, str], leftovers: dict[Path, Stamp]) -> dict[str, str]:
    """The path of each report that the job wrote, by the name of its log."""
    logs = {}
    for name, pattern in reports.items():
        paths = [path for path in _matches(folder, pattern) if leftovers.get(path) != _stamp(path)]
        if not paths:
            raise FileNotFoundError(f"the job did not write {pattern} in its folder")
        for number, path in enumerate(paths, 1):
            logs[name if len(paths) == 1 else f"{name}.{number}"] = path.relative_to(folder).as_posix()
    return logs


def _matches(folder: Path, pattern: str) -> list[Path]:
    if "*" not in pattern and "?" not in pattern:
        paths = [folder / pattern]
    else:
        # Before Python 3.13, a final `**` matches only folders.
        paths = sorted(folder.glob(f"{pattern}/*" if pattern.endswith("**") else pattern))
    return [path for path in paths if path.is_file()]


def _stamp(path: Path) -> Stamp:
    facts = path.stat()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns
