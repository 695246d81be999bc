"""Starts a search process, and carries the supervisor's requests to it."""

import asyncio
import os
import socket
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from runwatch.core import wire
from runwatch.core.model.errors import NotFound
from runwatch.core.model.request import Call, Reply


def search_ended() -> NotFound:
    """Return the error for a request about a search whose process has gone."""
    return NotFound("the search has ended; search again")


class SearchProcess:
    """The supervisor's connection to a search process, which replies in the order of the requests."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._pending: deque[asyncio.Future[tuple[int, bytes] | None]] = deque()
        self._ended = False

    async def ask(self, request: Call[Reply]) -> Reply:
        """Send a request and return its reply."""
        if self._ended:
            raise search_ended()
        self._writer.write(wire.encode(wire.Kind.REQUEST, request))
        self._pending.append(future := asyncio.get_running_loop().create_future())
        if (frame := await future) is None:
            raise search_ended()
        if frame[0] == wire.Kind.ERROR:
            raise wire.decode_error(frame[1])
        reply: Reply = wire.reply_decoder(type(request)).decode(frame[1])
        return reply

    async def read_replies(self) -> None:
        """Give each reply to its request, until the process ends.

        This is a task apart from `ask`, so that a request that is cancelled leaves the others in step.
        """
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                size, kind = wire.HEADER.unpack(await self._reader.readexactly(wire.HEADER.size))
                body = await self._reader.readexactly(size)
                if not (future := self._pending.popleft()).done():
                    future.set_result((kind, body))
        self._ended = True
        for future in self._pending:
            if not future.done():
                future.set_result(None)


@asynccontextmanager
async def search_process() -> AsyncIterator[SearchProcess]:
    """Start a search process, and kill it on the way out, whatever it is doing."""
    command = (sys.executable, "-P", "-m", "runwatch.core.log.search", str(os.getpid()))
    ours, theirs = socket.socketpair()
    with theirs:
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=1 << 20)
        with closing(writer):
            end = theirs.fileno()
            process = await asyncio.create_subprocess_exec(*command, stdin=end, stdout=end)
            theirs.close()
            search = SearchProcess(reader, writer)
            reading = asyncio.create_task(search.read_replies())
            try:
                yield search
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await asyncio.gather(reading, process.wait())
