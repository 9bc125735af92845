"""Runs the newsletter's graph on the record: `python main.py THREAD TOPIC`."""

import shlex
import sys

import jobledger
from newsletter import builder
from recording import NeedsApproval, record

thread, topic = sys.argv[1:]
with jobledger.local(".", actor="newsletter") as ledger:
    record(builder, ledger, gated=["publish"])
    try:
        print(builder.compile().invoke({"topic": topic}, {"configurable": {"thread_id": thread}}))
    except NeedsApproval as waiting:
        job, revision = shlex.quote(waiting.status["job_id"]), waiting.status["contract_revision"]
        print(f"The approval of {job} is {waiting.status['approval']['state']}. To give it:")
        print(f"  jobledger review {job}\n  jobledger approve {job} --revision {revision} --reason ...")
        sys.exit(5)
