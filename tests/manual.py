#!/usr/bin/env python3
"""Follows the manual as a reader would: `tests/manual.py [PAGE]...`, with `jobledger` on PATH.

Each page is one bash script, run in a folder of its own. For an example's README, that holds the example.
Words after a block's language, which no renderer shows, say what the block adds to the script:

    ```sh test            commands that must all succeed
    ```sh test exit=5     commands that must stop with this status
    ```console test       commands after `$ `, continued on indented lines, and then what they print,
                          in which `…` stands for anything
    ```python test        a program that must succeed
    ```yaml file=NAME     a file to write, in any language
    <!-- test: COMMANDS -->   what the reader need not see: preparation, and checks of the results

The script can use $REPOSITORY, and `serve`, which starts a server and sets JOBLEDGER and JOBLEDGER_TOKEN.
In a shell block that is not run, the options of each `jobledger` command must exist. Every link must resolve.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
PAGES = ["*.md", "docs/*.md", "examples/*/README.md", "clients/*/README.md"]
PATIENCE_SECONDS = 300
PART = re.compile(
    r"^```(?P<info>[^\n]*)\n(?P<block>.*?)^```$|<!-- test:(?P<hidden>.*?)-->", re.MULTILINE | re.DOTALL
)
PRELUDE = """set -eu
serve() {
  jobledger init >/dev/null
  JOBLEDGER_TOKEN=$(jobledger token create --actor aiko --role admin)
  mkfifo "$HOME/listening"
  jobledger serve --listen 0 --log-level error "$@" >"$HOME/listening" &
  read -r _ _ JOBLEDGER <"$HOME/listening"
  export JOBLEDGER JOBLEDGER_TOKEN
}
"""


class Script:
    """A page's commands, and what they should print."""

    def __init__(self, page, home):
        self.home, self.text, self.printed = home, PRELUDE, {}
        if page.parent.parent.name == "examples":
            self.text += f"jobledger init --example {page.parent.name} >/dev/null\n"
        source = page.read_text()
        for part in PART.finditer(source):
            line = source.count("\n", 0, part.start()) + 1
            self.text += f"echo '== line {line}'\n"
            if part["hidden"]:
                self.text += part["hidden"] + "\n"
            else:
                self.add(line, part["block"], *part["info"].split())

    def add(self, line, block, language="text", *marks):
        match language, marks:
            case "sh", ():
                self.add_options_of(block)
            case _, ():
                pass
            case "sh", ("test",):
                self.text += block
            case "sh", ("test", status) if status.startswith("exit="):
                self.text += f"set +e; (set -e\n{block}); status=$?; set -e; [ $status = {status[5:]} ]\n"
            case "console", ("test",):
                self.add_session(line, block)
            case "python", ("test",):
                self.text += f"python3 -c {shlex.quote(block)}\n"
            case _, (name,) if name.startswith("file="):
                name = shlex.quote(name[5:])
                self.text += f'mkdir -p "$(dirname {name})"; printf %s {shlex.quote(block)} >{name}\n'
            case _:
                sys.exit(f"line {line}: unknown marks {marks} on a block of {language}")

    def add_options_of(self, block):
        """The parser judges all that comes before `--help`, and then does nothing."""
        for arguments in re.findall(r"(?:^|\$\(|\| )jobledger ([^\n#|&;<>)]*)", block, re.MULTILINE):
            words = shlex.split(arguments.removesuffix("\\"))
            if words[0] != "help" and "--" not in words:
                self.text += f"jobledger {shlex.join(words)} --help >/dev/null\n"

    def add_session(self, line, block):
        sessions = re.findall(r"^\$ (.*\n(?: .*\n)*)((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
        commands = "".join(command for command, _ in sessions)
        self.text += f'set +e; {{\n{commands}}} >"$HOME/{line}" 2>&1; set -e\n'
        self.printed[line] = "".join(printed for _, printed in sessions)

    def faults(self):
        inherited = {name: os.environ[name] for name in ["PATH", "LD_LIBRARY_PATH"] if name in os.environ}
        environment = inherited | {
            "HOME": str(self.home),
            "JOBLEDGER_ACTOR": "aiko",
            "PYTHONPATH": str(REPOSITORY / "clients/python/src"),
            "REPOSITORY": str(REPOSITORY),
            "TZ": "UTC",
        }
        folder, log = self.home / "work", self.home / "log"
        folder.mkdir()
        with log.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            command = ["bash", "-c", self.text]
            shell = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **streams)
        try:
            status = shell.wait(PATIENCE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        if status != 0:
            yield f"exit status {status} in the part at {log.read_text().rpartition('== line')[2].lstrip()}"
            return
        for line, expected in self.printed.items():
            found = (self.home / str(line)).read_text()
            if not re.fullmatch(".*".join(map(re.escape, expected.split("…"))), found, re.DOTALL):
                yield f"the block at {line} prints:\n{found}"


def prose(page):
    return PART.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"the link {link} leads nowhere"


def main():
    named = [Path(name).resolve() for name in sys.argv[1:]]
    is_sound = True
    for page in named or sorted(page for pattern in PAGES for page in REPOSITORY.glob(pattern)):
        with tempfile.TemporaryDirectory() as home:
            faults = [*broken_links(page), *Script(page, Path(home)).faults()]
        print(f"{page.relative_to(REPOSITORY)}:", "\n".join(faults) or "ok", flush=True)
        is_sound &= not faults
    sys.exit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
