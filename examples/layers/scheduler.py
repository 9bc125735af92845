"""Decides when. Its hints are not covered by the approval, so they leave it valid."""

import sys

import ledger

job = sys.argv[1]
contract = ledger.load("scheduler", job)
contract["spec"]["hints"]["priority"] = "high" if len(contract["spec"]["text"]) < 1000 else "low"
ledger.save("scheduler", job, contract, "short jobs go first")
ledger.call("scheduler", "queue", job, "--reason", "a slot is free")
