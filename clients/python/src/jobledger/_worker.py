"""`@worker`: a function that does the jobs of a queue."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

from ._api import AsyncClient
from ._blocking import Client
from ._invoke import Invoke, background_loop, in_this_thread, is_async, on_this_loop
from ._io import drive
from ._shift import Job, Shift, log

T = TypeVar("T")


def worker(
    queue: str, *, lease: float = 30, concurrency: int = 1
) -> "Callable[[Callable[[Job], T]], Worker[T]]":
    """Makes a function, plain or async, do the jobs of the capabilities that say `worker: QUEUE`.

    Its value is the job's output, and an exception fails the job. If the process dies, its jobs are cut
    off after `lease` seconds. It does up to `concurrency` jobs at once.
    """
    if not isinstance(queue, str) or concurrency < 1:
        raise ValueError('write @worker("QUEUE"), with a concurrency of at least 1')
    return lambda function: Worker(function, queue, lease, concurrency)


class Worker(Generic[T]):
    """A function and its queue. Calling it calls the function."""

    def __init__(self, function: Callable[[Job], T], queue: str, lease: float, concurrency: int) -> None:
        self.function, self.queue, self.lease, self.concurrency = function, queue, lease, concurrency

    def __call__(self, job: Job) -> T:
        return self.function(job)

    def run(self, client: Client | None = None) -> None:
        """Works until Ctrl-C or SIGTERM, and then finishes the jobs in hand. A second one abandons them."""
        with self.running(client or Client()) as failed, suppress(KeyboardInterrupt):
            failed.wait()

    @contextmanager
    def running(self, client: Client) -> Iterator[threading.Event]:
        """Works in the background for the length of a `with` block, and then finishes the jobs in hand.

        If the worker cannot go on, as when its token is revoked, the event is set and the block's end raises.
        """
        name = f"jobledger-{self.queue}"
        with _sigterm_as_ctrl_c(), background_loop(name) as loop, self._threads(client, loop, name) as failed:
            yield failed

    async def serve(self, client: AsyncClient) -> None:
        """Works on the running event loop until it is cancelled, which abandons the jobs in hand."""
        # The loop's own pool has a few threads, and a claimed job that waits for one uses up its timeout.
        threads = ThreadPoolExecutor(self.concurrency, f"jobledger-{self.queue}")
        try:
            await self._serve(self._shift(client, partial(on_this_loop, threads)))
        finally:
            threads.shutdown(wait=False)

    def _shift(self, client: AsyncClient, invoke: Invoke) -> Shift:
        return Shift(client, self.function, invoke, self.queue, self.lease)

    @contextmanager
    def _threads(
        self, client: Client, loop: asyncio.AbstractEventLoop, name: str
    ) -> Iterator[threading.Event]:
        if is_async(self.function):
            shift = self._shift(client.to_async(), partial(on_this_loop, None))
        else:
            shift = self._shift(client._core, partial(in_this_thread, loop))
        failed, causes = threading.Event(), list[BaseException]()

        def guard(work: Callable[[], Any]) -> None:
            try:
                work()
            except BaseException as cause:
                log.error("the worker of %s stops: %s", self.queue, cause)
                causes.append(cause)
                shift.is_stopping = True
                failed.set()

        def begin(work: Callable[[], Any]) -> threading.Thread:
            thread = threading.Thread(target=guard, args=(work,), name=name, daemon=True)
            thread.start()
            return thread

        async def on_a_loop() -> None:
            async with shift.client:
                await self._serve(shift)

        if is_async(self.function):
            threads = [begin(lambda: asyncio.run_coroutine_threadsafe(on_a_loop(), loop).result())]
        else:
            begin(lambda: drive(shift.keep_leases()))
            threads = [begin(lambda: drive(shift.work())) for _ in range(self.concurrency)]
        try:
            yield failed
        finally:
            shift.is_stopping = True
            for thread in threads:
                thread.join()
            shift.is_over = True
        if causes:
            raise causes[0]

    async def _serve(self, shift: Shift) -> None:
        keeper = asyncio.create_task(shift.keep_leases())
        loops = [asyncio.create_task(shift.work()) for _ in range(self.concurrency)]
        try:
            # If one loop cannot go on, the others still finish the jobs that they hold.
            await asyncio.wait(loops, return_when=asyncio.FIRST_EXCEPTION)
            shift.is_stopping = True
            await asyncio.wait(loops)
            await asyncio.gather(*loops)
        finally:
            for task in (keeper, *loops):
                task.cancel()
            await asyncio.wait((keeper, *loops))


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """Leaves alone a program that handles SIGTERM itself. Only the main thread may set a handler."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        yield
    finally:
        _restore_sigterm()


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _restore_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _interrupt:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


# A fork inherits the handler, and multiprocessing counts on SIGTERM to end its forks.
os.register_at_fork(after_in_child=_restore_sigterm)
