"""The supervisor's end of a searching process."""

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
    return NotFound("the search has ended; search again")


class SearchProcess:
    def __init__(self, answers: asyncio.StreamReader, questions: asyncio.StreamWriter) -> None:
        self._answers, self._questions = answers, questions
        self._waiting: deque[asyncio.Future[tuple[int, bytes] | None]] = deque()
        self._ended = False

    async def ask(self, question: Call[Reply]) -> Reply:
        if self._ended:
            raise search_ended()
        self._questions.write(wire.encode(wire.Kind.REQUEST, question))
        self._waiting.append(waiting := asyncio.get_running_loop().create_future())
        if (answer := await waiting) is None:
            raise search_ended()
        if answer[0] == wire.Kind.ERROR:
            raise wire.decode_error(answer[1])
        reply: Reply = wire.reply_decoder(type(question)).decode(answer[1])
        return reply

    async def hand_out_answers(self) -> None:
        """Apart from `ask`, so that one who gives up waiting leaves the rest in step."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                size, kind = wire.HEADER.unpack(await self._answers.readexactly(wire.HEADER.size))
                body = await self._answers.readexactly(size)
                if not (waiting := self._waiting.popleft()).done():
                    waiting.set_result((kind, body))
        self._ended = True
        for waiting in self._waiting:
            if not waiting.done():
                waiting.set_result(None)


@asynccontextmanager
async def search_process() -> AsyncIterator[SearchProcess]:
    """It is killed on the way out, whatever it is doing."""
    command = (sys.executable, "-P", "-m", "runwatch.core.log.search", str(os.getpid()))
    ours, theirs = socket.socketpair()
    with theirs:
        answers, questions = await asyncio.open_unix_connection(sock=ours, limit=1 << 20)
        with closing(questions):
            end = theirs.fileno()
            process = await asyncio.create_subprocess_exec(*command, stdin=end, stdout=end)
            theirs.close()
            search = SearchProcess(answers, questions)
            answering = asyncio.create_task(search.hand_out_answers())
            try:
                yield search
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await asyncio.gather(answering, process.wait())
