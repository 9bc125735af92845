"""Reads the gates' results on standard input, writes release.md and prints the verdict."""

import json
import sys
from pathlib import Path


def main() -> None:
    run = json.load(sys.stdin)
    verdict = "SHIP" if run["passed"] else "HOLD"
    lines = [
        f"# Release verdict: {verdict}",
        "",
        f"Score: {run['score']:g} of 100. Reworks: {run['reworks']}.",
        "",
        "| Gate | Result |",
        "|---|---|",
        *(f"| {gate} | {'passed' if passed else 'FAILED'} |" for gate, passed in run["gates"].items()),
    ]
    Path("release.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    json.dump({"verdict": verdict, "score": run["score"]}, sys.stdout)


if __name__ == "__main__":
    main()
