"""Runs a job's function, whatever kind of callable it is, so that nothing it raises ends the worker."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any


@dataclass
class Result:
    """How a function ended. An exception is carried as a value, since asyncio acts on several kinds."""

    value: Any = None
    error: BaseException | None = None


Invoke = Callable[[Callable[[], Any]], Awaitable[Result]]


def is_async(function: Callable[..., Any]) -> bool:
    """Whether `function` is declared async. One that is not may still return something to await."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def in_this_thread(loop: asyncio.AbstractEventLoop, function: Callable[[], Any]) -> Result:
    """Blocks until `function` has ended. What it leaves to await runs on `loop`, in another thread."""
    result = _call(function)
    if _is_pending(result.value):
        return asyncio.run_coroutine_threadsafe(_in_own_task(result.value), loop).result()
    return result


async def on_this_loop(threads: Executor | None, function: Callable[[], Any]) -> Result:
    """Waits until `function` has ended. Unless it is async, it runs on one of `threads`."""
    if is_async(function):
        result = _call(function)
    else:
        context = contextvars.copy_context()
        result = await asyncio.get_running_loop().run_in_executor(threads, context.run, _call, function)
    return await _in_own_task(result.value) if _is_pending(result.value) else result


@contextmanager
def background_loop(name: str) -> Iterator[asyncio.AbstractEventLoop]:
    """An event loop on a thread of its own. The tasks that remain at the block's end are cancelled."""
    loop = asyncio.new_event_loop()
    ended = asyncio.Event()

    async def live() -> None:
        await ended.wait()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await loop.shutdown_asyncgens()

    def run() -> None:
        living = loop.create_task(live())
        while not living.done():
            # These stop a loop from within any task. Whoever awaits that task gets them too.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_until_complete(living)
        loop.close()

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(ended.set)
    thread.join()


def _call(function: Callable[[], Any]) -> Result:
    try:
        value = function()
        # A generator has done none of its work yet.
        return Result(list(value) if inspect.isgenerator(value) else value)
    except BaseException as error:
        return Result(error=error)


def _is_pending(value: Any) -> bool:
    return inspect.isawaitable(value) or inspect.isasyncgen(value)


async def _in_own_task(pending: Any) -> Result:
    """The task tells a cancellation within the function, which is its result, from one of the worker."""
    task = asyncio.create_task(_complete(pending))
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.cancel()
        await asyncio.wait([task])
        raise
    return Result(error=asyncio.CancelledError()) if task.cancelled() else task.result()


async def _complete(value: Any) -> Result:
    try:
        while inspect.isawaitable(value):
            value = await value
        return Result([item async for item in value] if inspect.isasyncgen(value) else value)
    except BaseException as error:
        # Only the main thread gets a real Ctrl-C, which is meant for the program.
        if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
            raise
        return Result(error=error)
