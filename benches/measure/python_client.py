"""Times work through the Python client. Each line of input is a task, and each line of output its seconds."""

import asyncio
import json
import os
import secrets
import sys
import time
from collections.abc import Callable
from pathlib import Path
from string import Formatter
from typing import Any
from urllib.parse import quote

import jobledger

client = jobledger.Client()


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def request(method: str, path: str, fields: dict[str, Any]) -> float:
    named = {name: quote(fields.pop(name), "") for _, name, _, _ in Formatter().parse(path) if name}
    return timed(lambda: client.request(method, path.format(**named), **fields))


def store(file: str) -> float:
    return timed(lambda: client.store(Path(file)))


def read(sha256: str) -> float:
    return timed(lambda: client.read(sha256))


async def item(job: jobledger.Job) -> dict[str, object]:
    return {"step": job.inputs.get("after", -1) + 1, "pad": secrets.token_urlsafe(135)}


def runs(workflow: str, count: int) -> float:
    """Starts `count` runs at once, and does their steps as a worker, on one event loop."""

    async def run(ledger: jobledger.AsyncClient, name: str) -> None:
        status = await ledger.wait((await ledger.start_run(name))["run_id"], timeout=120)
        assert status["state"] == "succeeded", status

    async def measure() -> float:
        async with (
            client.to_async() as ledger,
            jobledger.AsyncClient(token=os.environ["WORKER_TOKEN"]) as own,
        ):
            worker = asyncio.create_task(jobledger.worker("item", concurrency=count)(item).serve(own))
            await run(ledger, "warm_up")
            start = time.perf_counter()
            await asyncio.gather(*(run(ledger, workflow) for _ in range(count)))
            seconds = time.perf_counter() - start
            worker.cancel()
            await asyncio.wait([worker])
            return seconds

    return asyncio.run(measure())


TASKS: dict[str, Callable[..., float]] = {"request": request, "store": store, "read": read, "runs": runs}

for line in sys.stdin:
    task, *arguments = json.loads(line)
    print(TASKS[task](*arguments), flush=True)
