"""The blocking client: the methods of `AsyncClient`, over sockets that block."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from ._api import AsyncClient, Place
from ._io import BlockingIo, drive

P = ParamSpec("P")
T = TypeVar("T")
Self = TypeVar("Self", bound="Client")


class _Core(AsyncClient):
    _io = BlockingIo()


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> "Callable[Concatenate[Client, P], T]":
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return drive(method(self._core, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]],
) -> "Callable[Concatenate[Client, P], Generator[T, None, None]]":
    @wraps(method)
    def iterate(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self._core, *args, **kwargs)
        try:
            while True:
                yield drive(anext(items))
        except StopAsyncIteration:
            return
        finally:
            drive(items.aclose())

    return iterate


class Client:
    """A client of a server. It takes the arguments of `AsyncClient`, and threads may share it."""

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        ca: Place | None = None,
        timeout: float = 60,
        patience: float = 30,
    ) -> None:
        self._core = _Core(url, token, ca=ca, timeout=timeout, patience=patience)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the kept connections."""
        drive(self._core.close())

    @property
    def url(self) -> str:
        """The server that is in use."""
        return self._core._http.servers[0].url

    def to_async(self) -> AsyncClient:
        """An `AsyncClient` of the same server, with the same token."""
        return self._core._twin(AsyncClient)

    request = _blocking(AsyncClient.request)
    create = _blocking(AsyncClient.create)
    append = _blocking(AsyncClient.append)
    update = _blocking(AsyncClient.update)
    approve = _blocking(AsyncClient.approve)
    reject = _blocking(AsyncClient.reject)
    revoke = _blocking(AsyncClient.revoke)
    answer = _blocking(AsyncClient.answer)
    queue = _blocking(AsyncClient.queue)
    start = _blocking(AsyncClient.start)
    finish = _blocking(AsyncClient.finish)
    cancel = _blocking(AsyncClient.cancel)
    commit = _blocking(AsyncClient.commit)
    contract = _blocking(AsyncClient.contract)
    status = _blocking(AsyncClient.status)
    blame = _blocking(AsyncClient.blame)
    diff = _blocking(AsyncClient.diff)
    jobs = _iterating(AsyncClient.jobs)
    events = _iterating(AsyncClient.events)
    logs = _iterating(AsyncClient.logs)
    store = _blocking(AsyncClient.store)
    read = _blocking(AsyncClient.read)
    restore = _blocking(AsyncClient.restore)
    set_policy = _blocking(AsyncClient.set_policy)
    declare_capability = _blocking(AsyncClient.declare_capability)
    declare_workflow = _blocking(AsyncClient.declare_workflow)
    workflows = _blocking(AsyncClient.workflows)
    mcp_tools = _blocking(AsyncClient.mcp_tools)
    accept_mcp_tools = _blocking(AsyncClient.accept_mcp_tools)
    start_run = _blocking(AsyncClient.start_run)
    run_status = _blocking(AsyncClient.run_status)
    wait = _blocking(AsyncClient.wait)
    resume_run = _blocking(AsyncClient.resume_run)
    fork_run = _blocking(AsyncClient.fork_run)
    signal = _blocking(AsyncClient.signal)
    cancel_run = _blocking(AsyncClient.cancel_run)
    runs = _iterating(AsyncClient.runs)
    usage = _blocking(AsyncClient.usage)
    trace = _blocking(AsyncClient.trace)
    search = _iterating(AsyncClient.search)
    prune = _blocking(AsyncClient.prune)
    calls = _iterating(AsyncClient.calls)
    claim = _blocking(AsyncClient.claim)
    heartbeat = _blocking(AsyncClient.heartbeat)
    create_token = _blocking(AsyncClient.create_token)
