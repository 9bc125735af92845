"""The only part that exists twice: waiting, by blocking or on an event loop.

Everything else is written once, as coroutines over an `Io`. With `BlockingIo` none of them ever
suspends, so `drive` runs one to its end without a loop.
"""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ._proxy import Proxy

T = TypeVar("T")
CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: ssl.SSLContext | None
    proxy: Proxy | None


class Wire(Protocol):
    async def send(self, data: bytes, timeout: float) -> None: ...
    async def receive(self, timeout: float) -> bytes: ...
    def is_ours(self) -> bool: ...
    def close(self) -> None: ...


class Io(Protocol):
    async def connect(self, to: Address, timeout: float) -> Wire: ...
    async def sleep(self, seconds: float) -> None: ...
    async def call(self, function: Callable[[], T]) -> T: ...


def drive(work: Awaitable[T]) -> T:
    steps = work.__await__()
    try:
        next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise TypeError("a blocking client cannot wait on an event loop; use AsyncClient")


class BlockingIo:
    async def connect(self, to: Address, timeout: float) -> Wire:
        if to.proxy:
            plain = to.proxy.tunnel(to.host, to.port, timeout)
        else:
            plain = socket.create_connection((to.host, to.port), timeout)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _Socket(to.tls.wrap_socket(plain, server_hostname=to.host) if to.tls else plain)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def call(self, function: Callable[[], T]) -> T:
        return function()


class LoopIo:
    async def connect(self, to: Address, timeout: float) -> Wire:
        loop, reader = asyncio.get_running_loop(), _Reader()
        protocol = asyncio.StreamReaderProtocol(reader)
        if to.proxy:
            tunnel = await asyncio.to_thread(to.proxy.tunnel, to.host, to.port, timeout)
            opening = loop.create_connection(
                lambda: protocol, sock=tunnel, ssl=to.tls, server_hostname=to.host
            )
        else:
            opening = loop.create_connection(lambda: protocol, to.host, to.port, ssl=to.tls)
        try:
            transport, _ = await asyncio.wait_for(opening, timeout)
            return _Streams(reader, asyncio.StreamWriter(transport, protocol, reader, loop))
        except asyncio.TimeoutError:
            raise TimeoutError("timed out") from None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)


class _Socket:
    def __init__(self, connected: socket.socket) -> None:
        self._socket, self._process = connected, os.getpid()

    async def send(self, data: bytes, timeout: float) -> None:
        self._within(timeout).sendall(data)

    async def receive(self, timeout: float) -> bytes:
        return self._within(timeout).recv(CHUNK_BYTES)

    def is_ours(self) -> bool:
        return self._process == os.getpid()

    def close(self) -> None:
        self._socket.close()

    def _within(self, timeout: float) -> socket.socket:
        if self._socket.gettimeout() != timeout:
            self._socket.settimeout(timeout)
        return self._socket


class _Reader(asyncio.StreamReader):
    """Like a socket, and unlike its base, it still gives what arrived before the connection broke."""

    def set_exception(self, exc: object) -> None:
        self.feed_eof()


class _Streams:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._loop = reader, writer, asyncio.get_running_loop()

    async def send(self, data: bytes, timeout: float) -> None:
        if self._writer.is_closing():
            raise ConnectionError("the connection has ended")
        self._writer.write(data)
        if self._writer.transport.get_write_buffer_size():
            await self._within(timeout, self._writer.drain())

    async def receive(self, timeout: float) -> bytes:
        return await self._within(timeout, self._reader.read(CHUNK_BYTES))

    def is_ours(self) -> bool:
        return self._loop is asyncio.get_running_loop()

    def close(self) -> None:
        if not self._loop.is_closed():
            self._writer.transport.abort()

    async def _within(self, timeout: float, work: Awaitable[T]) -> T:
        # `wait_for` would start a task for every read.
        timer = self._loop.call_later(timeout, self.close)
        try:
            return await work
        finally:
            timer.cancel()
