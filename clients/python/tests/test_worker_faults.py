"""What a job's function or a service manager does to a worker."""

import asyncio
import functools
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest
from jobledger import worker

ONE_STEP = {"name": "w", "steps": {"s": {"worker": "q"}}}


def outcome(ledger):
    run_id = ledger.start_run(ONE_STEP)["run_id"]
    ledger.wait(run_id, timeout=120)
    return ledger.status(f"{run_id}.s.1")["outcome"]


@contextmanager
def serving(function, ledger):
    """`serve`, on a loop in another thread."""
    stop = threading.Event()

    async def main():
        async with ledger.to_async() as client:
            task = asyncio.create_task(function.serve(client))
            await asyncio.to_thread(stop.wait)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    thread = threading.Thread(target=asyncio.run, args=(main(),))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def running(function, ledger):
    return function.running(ledger)


class Speechless(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("way", [running, serving])
@pytest.mark.parametrize("is_async", [False, True])
def test_whatever_is_raised_fails_only_the_job(ledger, way, is_async):
    kinds = [SystemExit, asyncio.CancelledError, KeyboardInterrupt, GeneratorExit, StopIteration, Speechless]
    left = kinds.copy()

    def plain(job):
        if left:
            raise left.pop(0)
        return "well"

    async def later(job):
        return plain(job)

    with way(worker("q")(later if is_async else plain), ledger):
        for kind in kinds:
            assert kind.__name__ in outcome(ledger)["failure"]["message"]
        assert outcome(ledger) == {"output": "well"}


def test_an_exit_or_a_cancel_in_a_task_of_the_job_fails_only_the_job(ledger):
    async def leave():
        sys.exit(2)

    async def cancel_itself():
        asyncio.current_task().cancel()

    left = [lambda: asyncio.gather(leave()), cancel_itself, lambda: asyncio.sleep(0)]

    @worker("q")
    async def function(job):
        await left.pop(0)()
        return "well"

    with function.running(ledger):
        assert outcome(ledger)["failure"]["message"] == "SystemExit: 2"
        assert outcome(ledger)["failure"]["message"].startswith("CancelledError")
        assert outcome(ledger) == {"output": "well"}


async def answer(job, value=1):
    await asyncio.sleep(0)
    return [value]


class Handler:
    async def __call__(self, job):
        return await answer(job)


def generator(job):
    yield 1


async def async_generator(job):
    yield 1


@pytest.mark.parametrize("way", [running, serving])
@pytest.mark.parametrize(
    "function",
    [Handler(), functools.partial(Handler()), lambda job: answer(job), generator, async_generator],
)
def test_any_callable_works(ledger, way, function):
    with way(worker("q")(function), ledger):
        assert outcome(ledger) == {"output": [1]}


@pytest.mark.parametrize("way", [running, serving])
def test_all_that_is_claimed_runs_at_once(ledger, way):
    everyone = threading.Barrier(40, timeout=120)
    definition = {"name": "w", "steps": {"s": {"worker": "q", "for_each": list(range(40))}}}
    with way(worker("q", concurrency=40)(lambda job: everyone.wait()), ledger):
        assert ledger.wait(ledger.start_run(definition)["run_id"])["state"] == "succeeded"


WORKER = """
import jobledger, multiprocessing, sys, time

def fork(ready):
    ready.set()
    while True:
        time.sleep(0.01)

@jobledger.worker("q")
def work(job):
    forks = multiprocessing.get_context("fork")
    ready = forks.Event()
    child = forks.Process(target=fork, args=(ready,))
    child.start(), ready.wait(), child.terminate(), child.join()
    print("working", flush=True)
    sys.stdin.readline()
    return child.exitcode

if sys.argv[1] == "run":
    work.run()
else:
    with work.running(jobledger.Client()) as failed:
        failed.wait()
"""


@pytest.mark.parametrize("way", ["run", "running"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_job_in_hand_finish(server, ledger, way, stop):
    run_id = ledger.start_run(ONE_STEP)["run_id"]
    env = {"JOBLEDGER": server.url, "JOBLEDGER_TOKEN": server.token, "PYTHONPATH": os.pathsep.join(sys.path)}
    # A shell starts its background jobs with Ctrl-C ignored.
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){WORKER}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, way], env={**os.environ, **env}, **pipes) as process:
        assert process.stdout.readline() == b"working\n"
        process.send_signal(stop)
        process.communicate(b"\n", timeout=120)
    assert ledger.status(f"{run_id}.s.1")["outcome"] == {"output": -signal.SIGTERM}
    assert process.returncode == (0 if way == "run" else -signal.SIGINT)
