"""The `jobledger` program, which the wheel installs beside Python."""

import json
import os
import shutil
import subprocess
import sysconfig
from typing import Any

from ._error import Error, read_error


def command(*arguments: str) -> list[str]:
    """The installed program comes first, since it matches this package and may not be on PATH."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    installed = os.pathsep.join(sysconfig.get_path("scripts", scheme) for scheme in schemes)
    program = shutil.which("jobledger", path=installed) or shutil.which("jobledger")
    if program is None:
        raise Error("the jobledger program is not installed", "install the wheel, or put it on PATH")
    return [program, "--json", *arguments]


def run(*arguments: str, env: dict[str, str] | None = None) -> Any:
    environment = {**os.environ, **(env or {})}
    ran = subprocess.run(
        command(*arguments), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment
    )
    return reply(ran.stdout)


def reply(printed: bytes) -> Any:
    if not printed:
        raise Error("the jobledger program ended without a reply")
    document = json.loads(printed)
    if "error" in document:
        raise read_error(document["error"])
    return document
