"""Decides what is to be done."""

import sys

import ledger

ledger.call("planner", "create", sys.argv[1], "--file", "job-contract.json", "--reason", "planned")
