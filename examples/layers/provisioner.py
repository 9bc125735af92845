"""Decides where, and starts the job."""

import platform
import sys

import ledger

job = sys.argv[1]
contract = ledger.load("provisioner", job)
contract["environment"]["python"] = platform.python_version()
revision = ledger.save("provisioner", job, contract, "environment checked")
ledger.call("provisioner", "start", job, "--revision", str(revision), "--reason", "ready")
