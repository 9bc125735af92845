"""`Calls`: the decorator that records and gates the tools of an agent that runs in this program."""

import inspect
import math
import os
import shlex
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, TypeVar, cast, overload

from ._api import AsyncClient
from ._blocking import Client, _Core
from ._call import Attempt, CallRefused, Leases, recorded_result
from ._invoke import is_async
from ._io import drive
from ._local import local
from ._replay import Replay
from ._shift import log
from ._tool import Arguments, Tool
from .types import Call, Object

F = TypeVar("F", bound=Callable[..., Any])
Approval = Literal["required", "not_required"] | Object


def _log_waiting(call: Call) -> None:
    log.warning("%s waits for approval: jobledger review %s", call["tool"], shlex.quote(call["job_id"]))


@dataclass(frozen=True)
class _Connection:
    blocking: AsyncClient
    leases: Leases
    # The program's own, if it gave one.
    on_loop: AsyncClient | None


class Calls:
    """Makes each call of the functions under `@calls.tool` a job, which waits if it needs approval.

    Without a `client`, the first call finds the ledger as the command line does. A call waits up to `wait`
    seconds for a decision, after telling `on_waiting`. A refusal raises `CallRefused`, unless `on_refusal`
    turns that into a result: `str` gives a model the reason. If this process dies, its calls are recorded
    as unknown after `lease` seconds.
    """

    def __init__(
        self,
        client: Client | AsyncClient | None = None,
        *,
        session: str | None = None,
        wait: float = math.inf,
        on_waiting: Callable[[Call], object] = _log_waiting,
        on_refusal: Callable[[CallRefused], Any] | None = None,
        lease: float = 30,
    ) -> None:
        self._client, self._wait, self._lease = client, wait, lease
        self._on_waiting, self._on_refusal = on_waiting, on_refusal
        self._session = ContextVar("session", default=session)
        self._replay: Replay | None = None
        self._connection: _Connection | None = None
        self._lock = threading.Lock()

    @overload
    def tool(
        self,
        function: F,
        /,
        *,
        name: str | None = None,
        approval: Approval | None = None,
        ignore: Collection[str] = (),
        key: Callable[..., str] | None = None,
    ) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        approval: Approval | None = None,
        ignore: Collection[str] = (),
        key: Callable[..., str] | None = None,
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        approval: Approval | None = None,
        ignore: Collection[str] = (),
        key: Callable[..., str] | None = None,
    ) -> F | Callable[[F], F]:
        """Wraps a function, plain or async, and keeps its signature.

        `approval` is "required", "not_required" or a rule, and never weakens what the ledger declares. The
        parameters in `ignore` are left off the record. `key` takes the function's arguments and names the
        call: a later call with that name in the session gets the first one's outcome, and does not run.
        """
        if function is None:
            return lambda function: self.tool(function, name=name, approval=approval, ignore=ignore, key=key)
        tool = Tool(function, name, ignore)

        def options(args: tuple[Any, ...], kwargs: Object) -> Object:
            return {"session": self._session.get(), "approval": approval, "key": key and key(*args, **kwargs)}

        @wraps(function)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            client = self._connect().blocking
            return drive(self._call(client, tool, Arguments(tool, args, kwargs), options(args, kwargs), _run))

        @wraps(function)
        async def on_loop(*args: Any, **kwargs: Any) -> Any:
            connection = self._connection or await AsyncClient._io.call(self._connect)
            call = (tool, Arguments(tool, args, kwargs), options(args, kwargs), _await)
            if connection.on_loop:
                return await self._call(connection.on_loop, *call)
            # A connection that was kept would outlive its event loop.
            async with connection.blocking._twin(AsyncClient) as client:
                return await self._call(client, *call)

        return cast(F, on_loop if is_async(function) else blocking)

    @contextmanager
    def session(self, name: str) -> Iterator[None]:
        """Groups the calls of a `with` block, and of its tasks. Others may be in other sessions meanwhile."""
        token = self._session.set(name)
        try:
            yield
        finally:
            self._session.reset(token)

    @contextmanager
    def replay(self, session: str, *, any_order: bool = False) -> Iterator[None]:
        """For a `with` block, no function runs on any thread, and each call gets its recorded outcome.

        A call that differs raises `ReplayDiffers`. So does the block's end, if that was caught or if a
        recorded call was not made.
        """
        replay = Replay(self._connect().blocking, session, any_order)
        with self._lock:
            if self._replay:
                raise RuntimeError("these tools are in a replay already")
            self._replay = replay
        try:
            yield
        except Exception as error:
            if replay.first_error and replay.first_error is not error:
                raise replay.first_error from None
            raise
        finally:
            self._replay = None
        drive(replay.check_complete())

    async def _call(
        self,
        client: AsyncClient,
        tool: Tool,
        arguments: Arguments,
        options: Object,
        invoke: Callable[[Callable[[], Any]], Awaitable[Any]],
    ) -> Any:
        if replay := self._replay:
            inputs_json = arguments.to_json()
            call = await client._io.call(lambda: replay.next(tool.name, inputs_json, options["key"]))
        else:
            attempt = Attempt(client, self._connect().leases, tool, arguments)
            call = await attempt.open(options, self._wait, self._on_waiting)
            if call["state"] == "started":
                return await attempt.perform(call, invoke)
        try:
            return recorded_result(tool, call)
        except CallRefused as refusal:
            if self._on_refusal is None:
                raise
            return self._on_refusal(refusal)

    def _connect(self) -> _Connection:
        with self._lock:
            if self._connection is None:
                is_served = os.environ.get("JOBLEDGER", "").startswith(("http://", "https://"))
                client = self._client or (Client() if is_served else local())
                if isinstance(client, Client):
                    blocking, on_loop = cast(AsyncClient, client._core), None
                else:
                    blocking, on_loop = client._twin(_Core), client
                self._connection = _Connection(blocking, Leases(blocking, self._lease), on_loop)
            return self._connection


async def _run(function: Callable[[], Any]) -> Any:
    value = function()
    if inspect.iscoroutine(value) or inspect.isgenerator(value):
        value.close()
        raise TypeError("the tool left its work for later: wrap an `async def`, or return a list")
    return value


async def _await(function: Callable[[], Any]) -> Any:
    return await function()
