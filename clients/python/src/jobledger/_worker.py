"""`@worker`: a function that does the jobs of a queue."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from ._api import AsyncClient
from ._blocking import Client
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
        """Works until Ctrl-C, and then finishes the jobs in hand. A second Ctrl-C abandons them."""
        with self.running(client or Client()) as failed, suppress(KeyboardInterrupt):
            failed.wait()

    @contextmanager
    def running(self, client: Client) -> Iterator[threading.Event]:
        """Works in the background for the length of a `with` block, and then finishes the jobs in hand.

        If the worker cannot go on, as when its token is revoked, the event is set and the block's end raises.
        """
        is_async = inspect.iscoroutinefunction(self.function)
        shift = Shift(client.to_async() if is_async else client._core, self.function, self.queue, self.lease)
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
            thread = threading.Thread(target=guard, args=(work,), name=f"jobledger-{self.queue}", daemon=True)
            thread.start()
            return thread

        async def on_a_loop() -> None:
            async with shift.client:
                await self._serve(shift)

        if is_async:
            threads = [begin(lambda: asyncio.run(on_a_loop()))]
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

    async def serve(self, client: AsyncClient) -> None:
        """Works on the running event loop until it is cancelled, which abandons the jobs in hand."""
        await self._serve(Shift(client, self.function, self.queue, self.lease))

    async def _serve(self, shift: Shift) -> None:
        keeper = asyncio.create_task(shift.keep_leases())
        loops = [asyncio.create_task(shift.work()) for _ in range(self.concurrency)]
        try:
            await asyncio.gather(*loops)
        finally:
            for task in (keeper, *loops):
                task.cancel()
            await asyncio.wait((keeper, *loops))
