"""The stream to one runner, and the connections for previews and the bridge that it carries."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from runwatch.core.hosts.base import Duplex, Host, Process
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.output import Stream
from runwatch.core.runner import protocol
from runwatch.core.runner.protocol import (
    CHANNEL_WINDOW,
    MOST_CHANNELS,
    NUMBER,
    Errno,
    Frame,
    Kind,
    LinkBroken,
    Output,
    Parser,
    Ready,
)

REPLY_SECONDS = 30
MAX_STDERR_BYTES = 4096

CHANNEL_KINDS = frozenset([Kind.OPENED, Kind.DATA, Kind.SHUT, Kind.CLOSE, Kind.CREDIT])
RECEIVE_WINDOW = 2 << 20  # the runner's window is smaller, as it costs the container's memory
NO_ADDRESS = bytes(2)  # a struct sockaddr of no family
LINK_BROKEN_MESSAGE = "the link to the target broke, or the target stopped"


class ExecTarget(NamedTuple):
    """Where an exec is started, and as whom."""

    host: Host
    target_id: str
    user: str | None = None
    workdir: str | None = None  # given only if the target's default directory has been removed


class RunnerLink:
    """The stdin and stdout of a runner's exec, as a stream of messages."""

    ready: Ready  # the runner's description of itself, from the handshake

    def __init__(self, target: ExecTarget, process: Process) -> None:
        self.target, self.process = target, process
        self.address = ""  # the name of the abstract socket at which a later runner can reach this one
        self.incarnation = ""  # which start of the target the runner is in
        self.environment: dict[str, str] | None = None  # the target's own, as a plain exec would have it
        self.relayed = False  # it leads through a second runner
        self.stderr = b""  # the end of what boot.sh has reported
        self.on_close: Callable[[], None] | None = None
        self._parser = Parser()
        self._unsent: list[bytes] = []
        self._sender: asyncio.Task[None] | None = None
        self._closed = False

    def send(self, *frames: bytes) -> None:
        """Queue whole frames, so that no cancel can cut one short. A break shows in `receive`, not here."""
        if self._closed:
            return
        self._unsent += frames
        if not self._sender or self._sender.done():
            self._sender = asyncio.create_task(self._send_queued())

    async def receive(self) -> Frame | Output:
        """Return the next message, or raise LinkBroken. This is safe to cancel."""
        while not self._parser.messages:
            await self.read_more()
        return self._parser.messages.popleft()

    async def expect(self, *kinds: Kind) -> Frame:
        """Return the next frame of one of these kinds, skipping what an earlier run left unread."""
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                while True:
                    message = await self.receive()
                    if isinstance(message, Frame) and message.kind in kinds:
                        return message
        except TimeoutError:
            raise LinkBroken("the runner does not answer") from None

    async def grep(self, path: str, text: str) -> list[str]:
        """Return the lines of a file in the target that contain a text."""
        self.send(protocol.frame(Kind.GREP, protocol.strings([path, text])))
        return protocol.decode((await self.expect(Kind.LINES)).payload).splitlines()

    async def read_more(self) -> None:
        """Read one piece from the exec, into the parser or into `stderr`."""
        try:
            piece = await self.process.read()
        except HostUnreachable as error:
            raise LinkBroken(error.message) from None
        if piece is None:
            raise LinkBroken("the link to the target ended")
        if piece[0] is Stream.STDOUT:
            self._parser.feed(piece[1])
        else:
            self.stderr = (self.stderr + piece[1])[-MAX_STDERR_BYTES:]

    async def wait_closed(self) -> None:
        """Discard messages until the runner ends the link."""
        with suppress(LinkBroken):
            while True:
                await self.receive()

    def close(self) -> None:
        """Drop the link at once. The runner takes that for a break, and waits to be found again."""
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


class ConnectionBroke(HostFailed):
    """A connection failed inside the target, though the link to that is well."""


class Channel(Duplex):
    """One connection that a runner carries. Each side sends only what the other has given credit for."""

    def __init__(self, link: RunnerLink, number: int) -> None:
        self._link, self._number = link, NUMBER.pack(number)
        self._unread: deque[bytes] = deque()
        self._credit = self._peer_credit = CHANNEL_WINDOW  # what we may send, and what the runner may
        self._to_credit = RECEIVE_WINDOW - CHANNEL_WINDOW  # so that the first read widens the window
        self._opened = self._peer_finished = self._closed = False
        self._error: Exception | None = None
        self._changed = asyncio.Event()

    async def wait_opened(self) -> None:
        await self._until(lambda: self._opened)
        if not self._opened and self._error:
            raise self._error

    async def read(self) -> bytes:
        if self._to_credit >= RECEIVE_WINDOW // 8:
            self._send(Kind.CREDIT, NUMBER.pack(self._to_credit))
            self._peer_credit, self._to_credit = self._peer_credit + self._to_credit, 0
        await self._until(lambda: self._unread or self._peer_finished)
        if not self._unread and not self._peer_finished and self._error:
            raise self._error
        data = b"".join(self._unread)
        self._unread.clear()
        self._to_credit += len(data)
        return data

    async def write(self, data: bytes) -> None:
        """Send data, or drop it if the channel has ended. `read` reports that, after all that arrived."""
        rest = memoryview(data)
        while rest and not self._closed:
            piece, rest = rest[: self._credit], rest[self._credit :]
            if piece:
                self._credit -= len(piece)
                self._send(Kind.DATA, piece)
            if rest:
                await self._until(lambda: self._credit)

    async def write_eof(self) -> None:
        self._send(Kind.SHUT)

    async def wait_done(self) -> None:
        await self._until(lambda: False)
        if self._error:
            raise self._error

    async def close(self) -> None:
        self._send(Kind.CLOSE, NUMBER.pack(0))
        self.end(HostFailed("the connection was closed"))

    def handle_frame(self, kind: Kind, body: bytes) -> None:
        if kind is Kind.DATA:
            self._peer_credit -= len(body)
            if self._peer_credit < 0:
                raise LinkBroken("the runner sent more than its window")
            self._unread.append(body)
        elif kind is Kind.CREDIT:
            self._credit += protocol.number_in(body)
        elif kind is Kind.CLOSE:
            self.end(_error_for(protocol.number_in(body)))
        self._opened |= kind is Kind.OPENED
        self._peer_finished |= kind is Kind.SHUT
        self._changed.set()

    def end(self, error: Exception | None) -> None:
        """Mark the channel as ended, with the error that its reader is to get."""
        if not self._closed:
            self._closed, self._error = True, error
            self._changed.set()

    def _send(self, kind: Kind, body: bytes | memoryview = b"") -> None:
        if not self._closed:
            self._link.send(protocol.frame(kind, self._number, body))

    async def _until(self, condition: Callable[[], object]) -> None:
        while not self._closed and not condition():
            self._changed.clear()
            await self._changed.wait()


class Channels:
    """The channels of one link. Whoever reads the link passes their frames to `handle_frame`."""

    def __init__(self, link: RunnerLink, on_accept: Callable[[Channel], None] | None = None) -> None:
        self._link, self._on_accept = link, on_accept
        self._open: dict[int, Channel] = {}
        self._freed = asyncio.Event()
        self._ended = False

    def claim_runner(self) -> None:
        """Make the runner exit when its link ends, as one that has dialled does, and not wait for a run."""
        self._send_dial(NO_ADDRESS)

    async def dial(self, socket_address: bytes) -> Channel:
        """Connect to a server in the target. Raise ConnectionRefusedError if none listens there."""
        while len(self._open) == MOST_CHANNELS:
            self._freed.clear()
            await self._freed.wait()
        if self._ended:
            raise HostUnreachable(LINK_BROKEN_MESSAGE)
        channel = self._send_dial(socket_address)
        try:
            await channel.wait_opened()
        except BaseException:
            await channel.close()
            raise
        return channel

    def handle_frame(self, frame: Frame) -> None:
        """Pass a frame to its channel. A connection that the runner has accepted gets a new one."""
        number = protocol.number_in(frame.payload)
        is_new = frame.kind is Kind.OPENED and number < MOST_CHANNELS and number not in self._open
        if is_new and self._on_accept:
            self._open[number] = Channel(self._link, number)
            self._on_accept(self._open[number])
        if channel := self._open.get(number):
            channel.handle_frame(frame.kind, frame.payload[NUMBER.size :])
            if frame.kind is Kind.CLOSE:
                del self._open[number]
                self._freed.set()

    def end(self) -> None:
        """Fail every channel, as the link has ended."""
        self._ended = True
        while self._open:
            self._open.popitem()[1].end(HostUnreachable(LINK_BROKEN_MESSAGE))
        self._freed.set()

    def _send_dial(self, socket_address: bytes) -> Channel:
        number = next(number for number in range(MOST_CHANNELS) if number not in self._open)
        self._open[number] = Channel(self._link, number)
        self._link.send(protocol.frame(Kind.DIAL, NUMBER.pack(number), socket_address))
        return self._open[number]


def _error_for(number: int) -> Exception | None:
    """Return the exception for the errno with which the runner closed a channel."""
    if number == Errno.ECONNREFUSED:
        return ConnectionRefusedError()
    if number:
        return ConnectionBroke(f"the connection to the server broke (error {number} in the target)")
    return None
