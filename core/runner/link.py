"""The stream to one runner."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from runwatch.core.hosts.base import Host, Process
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.output import Stream
from runwatch.core.runner import protocol
from runwatch.core.runner.protocol import Frame, Kind, LinkBroken, Output, Parser, Ready

REPLY_SECONDS = 30
MOST_SAID = 4096


class Place(NamedTuple):
    """Where a runner is started, and as whom."""

    host: Host
    target_id: str
    user: str | None = None
    workdir: str | None = None  # only where the target's own has been removed


class RunnerLink:
    ready: Ready

    def __init__(self, place: Place, process: Process) -> None:
        self.place, self.process = place, process
        self.address = ""
        self.incarnation = ""
        self.environment: dict[str, str] | None = None  # the target's own, as a plain exec would have it
        self.relayed = False  # it leads through a second runner
        self.said = b""  # on stderr, by the shell that starts it
        self.on_close: Callable[[], None] | None = None
        self._parser = Parser()
        self._unsent: list[bytes] = []
        self._sender: asyncio.Task[None] | None = None
        self._closed = False

    def send(self, *frames: bytes) -> None:
        """Queues whole frames, so that no cancel can cut one short. A break shows in `receive`."""
        if self._closed:
            return
        self._unsent += frames
        if not self._sender or self._sender.done():
            self._sender = asyncio.create_task(self._send_queued())

    async def receive(self) -> Frame | Output:
        """Returns the next message. It is safe to cancel."""
        while not self._parser.messages:
            await self.read_more()
        return self._parser.messages.popleft()

    async def expect(self, *kinds: Kind) -> Frame:
        """Returns the next frame of one of these kinds, passing over what an earlier run left unread."""
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                while True:
                    message = await self.receive()
                    if isinstance(message, Frame) and message.kind in kinds:
                        return message
        except TimeoutError:
            raise LinkBroken("the runner does not answer") from None

    async def grep(self, path: str, text: str) -> list[str]:
        self.send(protocol.frame(Kind.GREP, protocol.strings([path, text])))
        return protocol.decode((await self.expect(Kind.LINES)).payload).splitlines()

    async def read_more(self) -> None:
        try:
            piece = await self.process.read()
        except HostUnreachable as error:
            raise LinkBroken(error.message) from None
        if piece is None:
            raise LinkBroken("the link to the target ended")
        if piece[0] is Stream.STDOUT:
            self._parser.feed(piece[1])
        else:
            self.said = (self.said + piece[1])[-MOST_SAID:]

    async def wait_closed(self) -> None:
        """Reads until the runner ends the link."""
        with suppress(LinkBroken):
            while True:
                await self.receive()

    def close(self) -> None:
        """Lets go at once. The runner takes that for a break."""
        if not self._closed:
            self._closed = True
            if self._sender:
                self._sender.cancel()
            self.process.close()
            if self.on_close:
                self.on_close()

    async def _send_queued(self) -> None:
        with suppress(HostFailed):
            while self._unsent:
                frames, self._unsent = self._unsent, []
                await self.process.write(b"".join(frames))
