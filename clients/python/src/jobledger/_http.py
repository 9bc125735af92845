"""HTTP/1.1 over kept connections, with retries. llhttp reads the replies."""

import copy
import ipaddress
import json
import random
import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import httptools

from . import errors
from ._error import Error, Unavailable, read_error
from ._io import Address, Io, Wire
from ._proxy import proxy_for

# Shorter than the server's, so that no request goes out on a connection that it is closing.
IDLE_SECONDS_MAX = 4.0
CONNECT_SECONDS_MAX = 10.0
PAUSE_SECONDS_MAX = 1.0


@dataclass(frozen=True)
class Settings:
    urls: Sequence[str]
    token: str
    ca: str | None
    timeout: float
    patience: float

    def __repr__(self) -> str:
        return f"Settings({self.urls})"


@dataclass
class Request:
    method: str
    target: str
    body: bytes = b""
    # In place of `body`: its length, and a way to read it from the start.
    upload: tuple[int, Callable[[], Iterable[bytes]]] | None = None
    # How long the server was told that it may wait.
    wait: float = 0
    key: str | None = None


class Server:
    """One URL, and the head that every request to it shares."""

    def __init__(self, url: str, settings: Settings) -> None:
        parts = urlsplit(url)
        self.url, self.host, self.prefix = url, parts.hostname or "", quote(parts.path.rstrip("/"), "/%")
        if parts.username or parts.password:
            raise errors.BadInput("the server's URL holds a user or a password", "give the token apart")
        if not (parts.scheme == "https" and self.host or parts.scheme == "http" and _is_loopback(self.host)):
            hint = "plain http is for loopback only; for a folder, use jobledger.local(folder)"
            raise errors.BadInput(f"the server's URL must start with https://, not be {url!r}", hint)
        if not (settings.token.isascii() and settings.token.isprintable()):
            raise errors.BadInput("the token holds characters that no token has")
        tls = ssl.create_default_context(cafile=settings.ca) if parts.scheme == "https" else None
        port = parts.port or (443 if tls else 80)
        proxy = None if _is_loopback(self.host) else proxy_for(self.host, port)
        self.address = Address(self.host, port, tls, proxy)
        authority = parts.netloc.encode("idna").decode()
        self.headers = f"Host: {authority}\r\nAuthorization: Bearer {settings.token}\r\n"


class _Reply:
    """Takes the parser's calls."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.on_body = self.chunks.append
        self.has_head = self.has_length = self.is_whole = self.is_last = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.is_last |= name.lower() == b"connection" and value.lower() == b"close"
        self.has_length |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self.has_head = True

    def on_message_complete(self) -> None:
        self.is_whole = True


class Exchange:
    """A reply that is being read. Closing it keeps the connection, if the reply was read to its end."""

    def __init__(self, wire: Wire, timeout: float, idle: list[tuple[float, Wire]]) -> None:
        self._wire, self._timeout, self._idle, self._reply = wire, timeout, idle, _Reply()
        self._parser = httptools.HttpResponseParser(self._reply)

    async def status(self) -> int:
        while not self._reply.has_head:
            await self._receive()
        return self._parser.get_status_code()

    async def read(self) -> bytes:
        """The next part of the body, or nothing at its end."""
        while not (self._reply.chunks or self._reply.is_whole):
            await self._receive()
        part = b"".join(self._reply.chunks)
        self._reply.chunks.clear()
        return part

    async def read_all(self) -> bytes:
        while not self._reply.is_whole:
            await self._receive()
        return await self.read()

    def close(self) -> None:
        if self._reply.is_whole and not self._reply.is_last:
            self._idle.append((time.monotonic(), self._wire))
        else:
            self._wire.close()

    async def _receive(self) -> None:
        if not (data := await self._wire.receive(self._timeout)):
            if self._reply.has_head and not self._reply.has_length and self._parser.get_status_code() >= 300:
                # A proxy's page of refusal may have no other end.
                self._reply.is_whole = self._reply.is_last = True
                return
            raise ConnectionError("the connection ended before the reply did")
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as cause:
            raise ConnectionError(f"the reply is not HTTP: {cause}") from None


class Retries:
    """Decides, for one request, whether to try again."""

    def __init__(self, http: "Http", request: Request) -> None:
        self._http, self._request = http, request
        self._since: float | None = None
        self._pause = 0.0
        self.may_have_arrived = False

    def succeeded(self) -> None:
        """A stream has patience anew after each break. It still pauses, lest the breaks be constant."""
        self._since, self._pause = None, 0.1

    async def pause_or_raise(self, cause: OSError | Error) -> None:
        if not isinstance(cause, OSError | Unavailable | errors.OutcomeUnknown):
            raise cause
        http, key = self._http, self._request.key
        self._since = self._since or time.monotonic()
        is_hopeless = isinstance(cause, ssl.SSLCertVerificationError)
        if is_hopeless or time.monotonic() - self._since >= http.settings.patience:
            if self.may_have_arrived and key is not None:
                hint = f"it is safe to send it again with key={key!r}"
                raise errors.OutcomeUnknown(f"no answer came: {cause}", hint, {"key": key}) from cause
            if isinstance(cause, Error):
                raise cause
            hint = "check the URL and that `jobledger serve` is running; for a private certificate, give ca="
            raise errors.Unreachable(f"cannot use {http.servers[0].url}: {cause}", hint) from cause
        http.move_on()
        await http.io.sleep(self._pause * random.uniform(0.5, 1))
        self._pause = min(2 * self._pause + 0.02, PAUSE_SECONDS_MAX)


class Http:
    """Any number of threads, or of tasks, may share one. Each request has a connection to itself."""

    def __init__(self, settings: Settings, io: Io) -> None:
        self.settings, self.io = settings, io
        self.servers = [Server(url, settings) for url in settings.urls]
        self._idle: list[tuple[float, Wire]] = []

    def twin(self, io: Io) -> "Http":
        """One for the same servers, with connections of its own. No certificates are read again."""
        twin = copy.copy(self)
        twin.io, twin._idle = io, []
        return twin

    async def json(self, request: Request) -> Any:
        """The reply to a request that is safe to repeat."""
        retries = Retries(self, request)
        while True:
            try:
                exchange = await self.begin(request, retries)
                try:
                    body = await exchange.read_all()
                finally:
                    exchange.close()
                return json.loads(body)
            except (OSError, Error) as cause:
                await retries.pause_or_raise(cause)
            except ValueError:
                raise errors.Unreachable(
                    f"what answers at {self.servers[0].url} is not a jobledger"
                ) from None

    async def begin(self, request: Request, retries: Retries) -> Exchange:
        """One try, as far as the head of a successful reply."""
        server, timeout, was_in_doubt = self.servers[0], self.settings.timeout, retries.may_have_arrived
        wire = self._kept() or await self.io.connect(server.address, CONNECT_SECONDS_MAX)
        exchange = Exchange(wire, timeout + request.wait, self._idle)
        length, form = (request.upload[0], "octet-stream") if request.upload else (len(request.body), "json")
        head = (
            f"{request.method} {server.prefix}{request.target} HTTP/1.1\r\n{server.headers}"
            f"Content-Type: application/{form}\r\nContent-Length: {length}\r\n\r\n"
        )
        try:
            retries.may_have_arrived = True
            # Whoever refuses a body may hang up before its end, and the reply still says why.
            with suppress(ConnectionError, ssl.SSLEOFError):
                await wire.send(head.encode() + request.body, timeout + request.wait)
                for chunk in request.upload[1]() if request.upload else ():
                    await wire.send(chunk, timeout)
            if (status := await exchange.status()) < 300:
                return exchange
            refusal = _refusal(status, await exchange.read_all())
            retries.may_have_arrived = was_in_doubt or not isinstance(refusal, Unavailable)
            raise refusal
        except BaseException:
            exchange.close()
            raise

    def move_on(self) -> None:
        """Turns to the next server. If one connection has failed, so have those kept beside it."""
        self.servers = [*self.servers[1:], self.servers[0]]
        self.close()

    def close(self) -> None:
        while kept := self._take():
            kept[1].close()

    def _kept(self) -> Wire | None:
        while kept := self._take():
            if time.monotonic() - kept[0] < IDLE_SECONDS_MAX and kept[1].is_ours():
                return kept[1]
            kept[1].close()
        return None

    def _take(self) -> tuple[float, Wire] | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None


def _refusal(status: int, body: bytes) -> Error | OSError:
    try:
        return read_error(json.loads(body)["error"], status)
    except (ValueError, LookupError, TypeError):
        message = f"the answer was {status}, but not from a jobledger"
        if status == 413:
            return errors.TooLarge(message, "send less, or raise the proxy's limit on a request's body")
        # A proxy that gave up waiting cannot say whether a write went through.
        if status in (408, 429) or status >= 502:
            return ConnectionError(message)
        return Error(message, "check the URL, and the rules of any proxy on the way")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
