"""All that a layer needs in order to use the ledger: the command line, and its JSON."""

import json
import subprocess
import sys
from typing import Any


def call(actor: str, *arguments: str, document: Any = None) -> Any:
    """Runs one command. A refusal ends the program, with the command's exit status."""
    command = ["jobledger", "--json", "--actor", actor, *arguments]
    done = subprocess.run(command, input=json.dumps(document), stdout=subprocess.PIPE, text=True, check=False)
    reply = json.loads(done.stdout)
    if done.returncode != 0:
        error = reply["error"]
        print(f"{actor}: {error['message']}\nhint: {error['hint']}", file=sys.stderr)
        sys.exit(done.returncode)
    return reply


def load(layer: str, job: str) -> Any:
    """In place of reading job-contract.json."""
    return call(layer, "show", job)


def save(layer: str, job: str, contract: Any, reason: str) -> int:
    """In place of writing it. The ledger works out what changed, and returns the new revision."""
    read = str(contract["contract_revision"])
    options = ["--layer", layer, "--expect", read, "--reason", reason, "--file", "-"]
    return int(call(layer, "append", job, *options, document=contract)["contract_revision"])
