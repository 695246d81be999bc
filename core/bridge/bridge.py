"""One run's bridge, from before its command starts until that has ended, through any number of breaks."""

import asyncio
import struct
from collections import OrderedDict
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from runwatch.core.bridge.protocol import Server
from runwatch.core.bridge.toolbox import Outside, Toolbox
from runwatch.core.model.errors import HostFailed
from runwatch.core.runner.link import Channel
from runwatch.core.runner.protocol import Frame, Kind, LinkBroken, Parser, frame
from runwatch.core.runs.context import RunContext
from runwatch.core.tasks import background_tasks

MOST_UNANSWERED = 64
KEPT_ANSWERS, KEPT_BYTES = 256, 16 << 20  # to give again, should a break have swallowed them
MESSAGE_ID = struct.Struct("<QI")  # its number, and its client's process id


@asynccontextmanager
async def bridged(outside: Outside, context: RunContext) -> AsyncIterator[None]:
    """Answers the clients that the run's runner accepts, for as long as the block lasts."""
    bridge = _Bridge(context, Server(Toolbox(context, outside)))
    context.on_bridge_client = bridge.accept
    try:
        async with background_tasks(bridge.abort_when_stopped()):
            yield
    finally:
        await bridge.close()


class _Client:
    """One connection of a client, which after a break makes another and sends its messages again."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._writing = asyncio.Lock()

    async def answer(self, message_id: bytes, text: bytes) -> None:
        async with self._writing:
            await self.channel.write(frame(Kind.MESSAGE, message_id, text))


class _Bridge:
    def __init__(self, context: RunContext, server: Server) -> None:
        self._live, self._server = context.live, server
        self._tasks: set[asyncio.Task[None]] = set()
        self._askers: dict[bytes, _Client] = {}  # of each message that is being worked on
        self._answers: OrderedDict[bytes, bytes] = OrderedDict()
        self._room = asyncio.Semaphore(MOST_UNANSWERED)

    def accept(self, channel: Channel) -> None:
        self._spawn(self._serve(_Client(channel)))

    async def abort_when_stopped(self) -> None:
        await self._live.until(lambda: self._live.run.stopping)
        self._server.abort_calls()

    async def close(self) -> None:
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, client: _Client) -> None:
        parser = Parser()
        with suppress(HostFailed, LinkBroken):  # the client connects again, if it is still there
            while data := await client.channel.read():
                parser.feed(data)
                while parser.messages:
                    message = parser.messages.popleft()
                    if isinstance(message, Frame) and len(payload := message.payload) >= MESSAGE_ID.size:
                        await self._take(client, payload[: MESSAGE_ID.size], payload[MESSAGE_ID.size :])
        await client.channel.close()

    async def _take(self, client: _Client, message_id: bytes, text: bytes) -> None:
        await self._room.acquire()
        if message_id not in self._askers and message_id not in self._answers:
            self._askers[message_id] = client
            self._spawn(self._work(message_id, text))
            return
        self._room.release()
        if message_id in self._askers:
            self._askers[message_id] = client
        else:
            await client.answer(message_id, self._answers[message_id])

    async def _work(self, message_id: bytes, text: bytes) -> None:
        number, pid = MESSAGE_ID.unpack(message_id)
        try:
            answer = self._answers[message_id] = await self._server.answer(f"{pid}.{number}", text)
            while len(self._answers) > KEPT_ANSWERS or sum(map(len, self._answers.values())) > KEPT_BYTES:
                self._answers.popitem(last=False)
            await self._askers.pop(message_id).answer(message_id, answer)
        finally:
            self._room.release()
