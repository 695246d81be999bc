"""The client for event loops. Any number of tasks can use one at once."""

import asyncio
import os
from collections.abc import AsyncGenerator
from typing import Any, Self

from runwatch.core import wire
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.connection import Disconnected, Retries, connect, request_frame, with_start_key
from runwatch.core.model.request import Call, Feed, Reply, Request
from runwatch.core.model.runs import WriteInput
from runwatch.core.paths import Paths

MOST_IDLE = 4
INPUT_CHUNK = 1 << 20


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self.writer = writer

    async def receive(self) -> tuple[wire.Kind, bytes]:
        try:
            size, kind = wire.HEADER.unpack(await self._reader.readexactly(wire.HEADER.size))
            return wire.Kind(kind), await self._reader.readexactly(size)
        except (asyncio.IncompleteReadError, OSError):  # macOS has more errors for a peer's closing
            raise Disconnected from None


class AsyncSupervisorClient:
    def __init__(
        self, home: str | os.PathLike[str] | None = None, *, via: str = "python", token: str | None = None
    ) -> None:
        self.paths = Paths.find(home)
        self._via = via
        self.token = token  # None: that of RUNWATCH_TOKEN, if any
        self._idle: list[_Connection] = []

    async def call(self, request: Call[Reply]) -> Reply:
        replies: list[Reply] = [reply async for reply in self._exchange(with_start_key(request))]
        return replies[0]

    def stream(self, request: Feed[Reply]) -> AsyncGenerator[Reply, None]:
        return self._exchange(with_start_key(request))

    async def write_input(self, run: str, data: bytes) -> None:
        """Sends a run all of its stdin."""
        async with AsyncSupervisorClient(via=self._via, token=self.token) as writer:
            writer.paths = self.paths
            for offset in range(0, len(data), INPUT_CHUNK):
                if not await writer.call(WriteInput(run, offset, data[offset : offset + INPUT_CHUNK])):
                    return
            await writer.call(WriteInput(run, len(data), end=True))

    def blocking(self) -> SupervisorClient:
        """For a thread: the same supervisor, and the same principal."""
        twin = SupervisorClient(self.paths.state_dir, via=self._via, token=self.token)
        twin.paths = self.paths
        return twin

    def close(self) -> None:
        while self._idle:
            self._idle.pop().writer.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def _exchange(self, request: Request) -> AsyncGenerator[Any, None]:
        decoder = wire.reply_decoder(type(request))
        breaks = Retries()
        while True:
            connection = await self._take(fresh=not request.repeatable)
            try:
                connection.writer.write(request_frame(request))
                kind, body = await connection.receive()
                while kind is wire.Kind.REPLY and isinstance(request, Feed):
                    reply = decoder.decode(body)
                    request = request.resumed(reply)
                    yield reply
                    kind, body = await connection.receive()
                break
            except BaseException as error:
                connection.writer.close()
                if not isinstance(error, Disconnected):
                    raise
                self.close()
                await asyncio.sleep(breaks.pause_after(request))
        self._keep(connection)
        if kind is wire.Kind.ERROR:
            raise wire.decode_error(body)
        if kind is wire.Kind.REPLY:
            yield decoder.decode(body)

    async def _take(self, *, fresh: bool = False) -> _Connection:
        if self._idle and not fresh:
            return self._idle.pop()
        greeted = await asyncio.to_thread(connect, self.paths, self._via, start=True, token=self.token)
        return _Connection(*await asyncio.open_unix_connection(sock=greeted, limit=1 << 20))

    def _keep(self, connection: _Connection) -> None:
        if len(self._idle) < MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.writer.close()
