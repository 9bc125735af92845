"""Does the work, and reports it."""

import sys
from collections import Counter

import ledger

job = sys.argv[1]
contract = ledger.load("worker", job)
words = contract["spec"]["text"].split()
contract["progress"]["words_read"] = len(words)
ledger.save("worker", job, contract, "text read")
counts = dict(Counter(words).most_common(contract["spec"]["top"]))
ledger.call("worker", "finish", job, "--output", "-", "--reason", "counted", document=counts)
