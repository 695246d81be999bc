"""The client of the supervisor for event loops."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from runwatch.core import wire
from runwatch.core.client.blocking import SupervisorClient, start_without_signals
from runwatch.core.client.connection import (
    Disconnected,
    Retries,
    SupervisorSocket,
    connect,
    request_frame,
    with_start_key,
)
from runwatch.core.client.stdin import Pieces, Stdin, StdinSender, pieces_of
from runwatch.core.model.request import Call, Feed, Reply, Request
from runwatch.core.paths import Paths

T = TypeVar("T")
MAX_IDLE_CONNECTIONS = 4


class AsyncSupervisorClient:
    """Sends typed requests to the supervisor, as `SupervisorClient` does. Any number of tasks can share it.

    Each request has a connection to itself, so cancelling one disturbs no other.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | Paths | None = None,
        *,
        via: str = "python",
        token: str | None = None,
    ) -> None:
        self.paths = home if isinstance(home, Paths) else Paths.find(home)
        self.token = token  # None means that of RUNWATCH_TOKEN, if it is set
        self._via = via
        self._idle: list[_Connection] = []

    async def call(self, request: Call[Reply]) -> Reply:
        """Send a request and return its reply, or raise the supervisor's error."""
        replies: list[Reply] = [reply async for reply in self._exchange(with_start_key(request))]
        return replies[0]

    def stream(self, request: Feed[Reply]) -> AsyncGenerator[Reply, None]:
        """Send a request and yield its replies. Closing the generator ends the request."""
        return self._exchange(with_start_key(request))

    async def write_input(self, run: str, stdin: Stdin) -> None:
        """Send a run all of its stdin, on a connection of its own."""
        async with self.clone() as writer:
            await StdinSender(run, read_without_blocking(pieces_of(stdin))).send(writer.call)

    def clone(self) -> "AsyncSupervisorClient":
        """Return a client with the same supervisor and credential, and connections of its own."""
        return AsyncSupervisorClient(self.paths, via=self._via, token=self.token)

    def blocking(self) -> SupervisorClient:
        """Return a client for a thread, with the same supervisor and credential."""
        return SupervisorClient(self.paths, via=self._via, token=self.token)

    def close(self) -> None:
        """Close the idle connections. A later request opens another."""
        while self._idle:
            self._idle.pop().close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def _exchange(self, request: Request) -> AsyncGenerator[Any, None]:
        decoder = wire.reply_decoder(type(request))
        retries = Retries()
        while True:
            # An idle connection may be to a supervisor that has gone, which would cost the only attempt.
            connection = await self._acquire(fresh=not request.repeatable)
            try:
                connection.writer.write(request_frame(request, connection.protocol))
                kind, body = await connection.receive()
                while kind is wire.Kind.REPLY and isinstance(request, Feed):
                    reply = decoder.decode(body)
                    request = request.resumed(reply)
                    yield reply
                    kind, body = await connection.receive()
                break
            except BaseException as error:
                connection.close()
                if not isinstance(error, Disconnected):
                    raise
                self.close()  # the idle connections lead to the same supervisor
                await asyncio.sleep(retries.next_delay(request))
        self._release(connection)
        if kind is wire.Kind.ERROR:
            raise wire.decode_error(body)
        if kind is wire.Kind.REPLY:
            yield decoder.decode(body)

    async def _acquire(self, *, fresh: bool) -> "_Connection":
        loop = asyncio.get_running_loop()
        if self._idle and self._idle[-1].loop is not loop:  # they were left by an earlier `asyncio.run`
            self.close()
        if self._idle and not fresh:
            return self._idle.pop()
        connecting = loop.run_in_executor(
            None, lambda: connect(self.paths, self._via, start=True, token=self.token)
        )
        try:
            greeted = await asyncio.shield(connecting)
        except asyncio.CancelledError:  # the thread can't be stopped
            connecting.add_done_callback(_close_unwanted)
            raise
        return _Connection(*await asyncio.open_unix_connection(sock=greeted, limit=1 << 20), greeted.protocol)

    def _release(self, connection: "_Connection") -> None:
        if len(self._idle) < MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.close()


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, protocol: int) -> None:
        self.protocol = protocol
        self.loop = asyncio.get_running_loop()
        self.writer = writer
        self._reader = reader

    async def receive(self) -> tuple[wire.Kind, bytes]:
        try:
            size, kind = wire.HEADER.unpack(await self._reader.readexactly(wire.HEADER.size))
            return wire.Kind(kind), await self._reader.readexactly(size)
        except (asyncio.IncompleteReadError, OSError):  # macOS has more errors for a peer's closing
            raise Disconnected from None

    def close(self) -> None:
        if not self.loop.is_closed():  # otherwise only garbage collection can close the socket
            self.writer.close()


def _close_unwanted(connecting: asyncio.Future[SupervisorSocket]) -> None:
    if not connecting.cancelled() and not connecting.exception():
        connecting.result().close()


async def read_without_blocking(pieces: Pieces) -> AsyncGenerator[bytes | str]:
    """Yield the pieces of a stdin. A source that may block, such as a file, is read in a thread."""
    if isinstance(pieces, AsyncIterable):
        async for piece in pieces:
            yield piece
    elif isinstance(pieces, list):
        for piece in pieces:
            yield piece
    else:
        source = iter(pieces)

        def read() -> list[bytes | str]:
            with suppress(StopIteration):  # which a future can't carry
                return [next(source)]
            return []

        while one_piece := await in_daemon_thread(read):
            yield one_piece[0]


def in_daemon_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Start `work` in a thread of its own, and return its future.

    Unlike `asyncio.to_thread`, work that blocks for good then holds up neither the program's exit nor the few
    threads in which connections are made.
    """
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    start_without_signals(threading.Thread(target=run, name="runwatch", daemon=True))
    return asyncio.wrap_future(outcome)
