"""One call of a tool, blocking or async alike: open it, wait for a decision, do the work, finish it."""

import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from . import _tool, errors
from ._api import WAIT_SECONDS_MAX, AsyncClient, _given, _span, new_key
from ._error import Error, Unavailable
from ._http import Request
from ._io import drive
from ._shift import log
from ._tool import Arguments, Tool
from ._values import dumps
from .types import Call, Object

# The sessions of the calls within whose functions this code runs.
_enclosing = ContextVar[tuple[str | None, ...]]("enclosing", default=())


class CallError(Exception):
    """The function was not run, and there is no result to give. `call` is the ledger's account of it."""

    def __init__(self, message: str, call: Call) -> None:
        super().__init__(message, call)
        self.call, self.job_id, self.reason = call, call["job_id"], call.get("reason", "")

    def __str__(self) -> str:
        return str(self.args[0])


class CallRefused(CallError):
    """The call was rejected, expired or was cancelled. The message has the reason, for the model."""


class CallWaiting(CallError):
    """No decision came within `wait`. The call stays open, and the next identical one takes it over."""


class CallUnknown(CallError):
    """The call was started before, and its outcome is lost or still to come. It is not repeated."""


class CallFailed(CallError):
    """The call failed when it was recorded, with an exception that cannot be made again."""


class Leases:
    """Renews the leases of the calls in hand from one thread, which a busy event loop does not hold up."""

    def __init__(self, client: AsyncClient, seconds: float) -> None:
        self.seconds = seconds
        self._client = client
        self._held: set[str] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def hold(self, job_id: str) -> None:
        with self._lock:
            if not (self._thread and self._thread.is_alive()):
                # After a fork the thread is gone, and the calls that it held are the parent's.
                self._held.clear()
                self._thread = threading.Thread(target=self._renew, name="jobledger-calls", daemon=True)
                self._thread.start()
            self._held.add(job_id)

    def release(self, job_id: str) -> None:
        with self._lock:
            self._held.discard(job_id)

    def _renew(self) -> None:
        while True:
            time.sleep(self.seconds / 4)
            with self._lock:
                if not (held := list(self._held)):
                    self._thread = None
                    return
            for job_id in held:
                try:
                    drive(self._client.request("POST", _path(job_id, "heartbeat")))
                except errors.LeaseLost:
                    self.release(job_id)
                except Error as error:
                    log.warning("cannot renew the lease on %s: %s", job_id, error)


@dataclass
class Attempt:
    """One invocation of a wrapped function. The ledger lets only one attempt start a call."""

    client: AsyncClient
    leases: Leases
    tool: Tool
    arguments: Arguments

    async def open(self, options: Object, wait: float, on_waiting: Callable[[Call], object]) -> Call:
        """Returns the call once it no longer waits, or after `wait` seconds."""
        deadline = time.monotonic() + wait
        attempt = new_key()
        fields = {
            **options,
            "tool": self.tool.name,
            "inputs_json": self.arguments.to_json(),
            "definition": {"description": self.tool.description} if self.tool.description else None,
            # A key says by itself which calls are the same, and must do so after a restart too.
            "target": None if options["key"] else self.arguments.target(),
            "nested": options["session"] in _enclosing.get() or None,
            "attempt": attempt,
            "lease": _span(self.leases.seconds),
        }
        call = await self._ask(fields, 0)
        announced = None
        try:
            while call["state"] == "waiting":
                # A reply that hands over a waiting call never starts it, so each call is asked for again.
                if announced != call["job_id"]:
                    announced = call["job_id"]
                    on_waiting(call)
                elif time.monotonic() >= deadline:
                    break
                left = deadline - time.monotonic()
                call = await self._ask({**fields, "job_id": call["job_id"]}, min(left, WAIT_SECONDS_MAX))
        except Error:
            raise
        except BaseException:
            await self._leave(call, attempt)
            raise
        if call["state"] == "waiting":
            await self._leave(call, attempt)
        return call

    async def perform(self, call: Call, invoke: Callable[[Callable[[], Any]], Awaitable[Any]]) -> Any:
        """Runs the function for a call that this attempt has started, and records how it ended."""
        job_id = call["job_id"]
        self.leases.hold(job_id)
        token = _enclosing.set((*_enclosing.get(), call.get("session")))
        try:
            value = await invoke(self.arguments.bind(call["inputs_json"]))
        except BaseException as error:
            await self._finish(job_id, partial(_tool.raised, error, self.arguments.mask))
            raise
        else:
            await self._finish(job_id, partial(_tool.returned, value))
            return value
        finally:
            self.leases.release(job_id)
            _enclosing.reset(token)

    async def _ask(self, fields: Object, wait: float) -> Call:
        # `attempt` makes this safe to repeat. A random `key` would keep it from taking over a waiting call.
        body = dumps(_given({**fields, "wait": _span(wait) if wait >= 0.001 else None}))
        request = Request("POST", "/v1/calls", body.encode(), wait=wait)
        call: Call = await self.client._http.json(request)
        return call

    async def _leave(self, call: Call, attempt: str) -> None:
        # The server finds out by itself, a little later.
        with suppress(Error):
            await self.client.request("POST", _path(call["job_id"], "leave"), attempt=attempt)

    async def _finish(self, job_id: str, outcome: Callable[[], Object]) -> None:
        """Never raises: an error in place of the result of work that is done would invite a repeat."""
        path = _path(job_id, "finish")
        try:
            await self.client.request("POST", path, **outcome())
        except Exception as cause:
            log.warning("the outcome of %s is not recorded: %s", job_id, cause)
            # Otherwise the lease ends, with the same effect.
            if not isinstance(cause, Unavailable | errors.OutcomeUnknown | errors.LeaseLost):
                why = f"it ended, but its outcome could not be recorded: {_tool.raised(cause)['error']}"
                with suppress(Error):
                    await self.client.request("POST", path, unknown=True, error=why)


def recorded_result(tool: Tool, call: Call) -> Any:
    """The result of a call that this attempt did not start, or the exception that stands for it."""
    subject, reason = f"the call of {tool.name}", call.get("reason", "")
    match call["state"]:
        case "succeeded":
            return tool.result(call.get("output_json") or "null")
        case "failed":
            same = _tool.exception_of(call.get("output_json") or "null", reason)
            raise same or CallFailed(f"{subject} failed: {reason}", call)
        case "refused":
            raise CallRefused(f"{subject} was not made: {reason}", call)
        case "waiting":
            raise CallWaiting(f"{subject} still waits for approval, as {call['job_id']}", call)
        case "started" | "in_progress":
            raise CallUnknown(f"{subject} was started before, as {call['job_id']}, and has not ended", call)
        case "unknown":
            raise CallUnknown(f"{subject} may have taken effect, so check before a repeat: {reason}", call)
    raise errors.BadInput(f"{subject} is {call['state']}, which this client does not know", "upgrade it")


def _path(job_id: str, verb: str) -> str:
    return f"/v1/calls/{quote(job_id, '')}/{verb}"
