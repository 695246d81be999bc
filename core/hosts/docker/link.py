"""One byte stream to an engine, over a socket, TLS or an SSH channel, and the decoders of its output.

The `docker` SDK does not carry these streams. It blocks, so each run would hold a thread that can't be
cancelled; it drops output that arrives along with a response's head; and it can't end stdin over TLS.
"""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from runwatch.core.hosts.base import Duplex
from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.output_buffer import OutputBuffer
from runwatch.core.model.errors import HostFailed, HostUnreachable, Unsupported
from runwatch.core.model.output import Stream

LARGE_WRITE_BYTES, SEND_BUFFER_BYTES = 128 << 10, 2 << 20

HEADER_SIZE = 8
# The stream for each value of a frame's first byte. 3 carries the engine's own errors.
STREAMS = (Stream.STDOUT, Stream.STDOUT, Stream.STDERR, Stream.STDERR)


class Transport(Protocol):
    """The methods that asyncio's transports and asyncssh's channels have in common."""

    def write(self, data: bytes, /) -> None: ...
    def write_eof(self) -> None: ...
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...
    def set_write_buffer_limits(self, high: int, low: int, /) -> None: ...
    def abort(self) -> None: ...


class Sink(Protocol):
    """Takes over what arrives on a link, once an HTTP response's head has been read."""

    def feed(self, data: bytes) -> None: ...
    def end(self, error: HostFailed | None) -> None: ...


class Link(asyncio.Protocol):
    """A connection to an engine. It buffers what arrives for `read`, until a sink takes over."""

    _transport: Transport

    def __init__(self, host: str) -> None:
        self._host = host
        self._buffer = bytearray()
        self._sink: Sink | None = None
        self._arrived = asyncio.Event()
        self._drained = asyncio.Event()
        self._drained.set()
        self._error: HostFailed | None = None
        self._sent_eof = False
        self.received = 0
        self.closed = False

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        # Nothing waits in our buffer once `send` returns, so closing then loses nothing.
        self._transport.set_write_buffer_limits(0, 0)

    def data_received(self, data: bytes) -> None:
        self.received += len(data)
        if self._sink:
            self._sink.feed(data)
        else:
            self._buffer += data
            self._arrived.set()

    def eof_received(self) -> bool:
        self.close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(exc if exc is None or isinstance(exc, HostFailed) else link_broken(self._host, cause(exc)))

    def pause_writing(self) -> None:
        self._drained.clear()

    def resume_writing(self) -> None:
        self._drained.set()

    def close(self, error: HostFailed | None = None) -> None:
        """Close the link at once. Readers and writers get the error, if there is one."""
        if self.closed:
            return
        self.closed, self._error = True, error
        self._transport.abort()
        self._arrived.set()
        self._drained.set()
        if self._sink:
            self._sink.end(error)

    def set_paused(self, paused: bool) -> None:
        """Stop or resume reading from the engine."""
        if self.closed:
            return
        if paused:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def set_sink(self, sink: Sink) -> None:
        """Pass all further input to a sink, starting with whatever came in behind the HTTP head."""
        self._sink = sink
        sink.feed(self._take())
        if self.closed:
            sink.end(self._error)

    async def send(self, data: bytes) -> None:
        """Write bytes, and wait until the transport has taken them all."""
        if self.closed or self._sent_eof:
            raise self.failure()
        try:
            self._transport.write(data)
        except OSError as error:
            raise link_broken(self._host, cause(error)) from None
        if not self._drained.is_set():
            await self._drained.wait()
            if self.closed:
                raise self.failure()

    def send_eof(self) -> None:
        """End the sending direction, and go on reading."""
        if not self.closed and not self._sent_eof:
            self._sent_eof = True
            try:
                self._transport.write_eof()
            except OSError:
                return  # the engine has hung up, which ends the input too; a read reports any failure

    async def read(self) -> bytes:
        """Wait for input and return all that has arrived, or b"" once the link has closed."""
        while not self._buffer and not self.closed:
            self._arrived.clear()
            await self._arrived.wait()
        return self._take()

    def unread(self, data: bytes) -> None:
        """Put bytes back, for the next read."""
        self._buffer[:0] = data

    def _take(self) -> bytes:
        data = bytes(self._buffer)
        self._buffer.clear()
        return data

    def failure(self) -> HostFailed:
        """Return the error to raise for using the link after it has closed."""
        return self._error or link_broken(self._host, "it was closed")


def link_broken(host: str, why: str) -> HostUnreachable:
    """Return the error for a link or a connection that has broken."""
    return HostUnreachable(f"the link to '{host}' broke: {why}; see `runwatch host check {host}`")


class SocketLink(Link):
    """A link over a plain socket, from which the last output can be recovered after a failed write."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._socket = transport.get_extra_info("socket")

    async def send(self, data: bytes) -> None:
        self._make_room(len(data))
        await super().send(data)

    def _make_room(self, size: int) -> None:
        """Enlarge a Unix socket's buffer for a large write, to save wake-ups. TCP sizes its own."""
        if size >= LARGE_WRITE_BYTES and self._socket.family == socket.AF_UNIX:
            with suppress(OSError):
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        if isinstance(exc, ConnectionError):
            read_remaining(self._socket, self.data_received)
            if self._socket.family == socket.AF_UNIX:
                exc = None  # on a Unix socket, a reset only means that some input was left unread
        super().connection_lost(exc)


def read_remaining(failed: socket.socket, receive: Callable[[bytes], None]) -> None:
    """Pass on what a failed socket still holds.

    When a write fails, asyncio drops the unread input, which is the last output of a process that has ended.
    """
    with suppress(OSError), failed.dup() as copy:
        while data := copy.recv(1 << 18, socket.MSG_DONTWAIT):
            receive(data)


class Dialer(ABC):
    """Opens links to one engine. There is a kind for a Unix socket, for TCP and for SSH."""

    async def connect(self) -> None:  # noqa: B027
        """Sign in, if need be. That may wait for a person, so a request's time limit begins after it."""

    def needs_heartbeat(self) -> bool:
        """Return whether the engine must be pinged while streams are open, to notice a silent link."""
        return False

    @abstractmethod
    async def dial(self) -> Link:
        """Open a new link, or raise HostFailed with the cause and the remedy."""

    async def dial_container(self, address: str, port: int, gateway: str) -> Duplex:
        """Connect from the engine's machine to a container's address. Raises as `Host.dial` does."""
        raise Unsupported("its address can't be reached through a tcp:// engine")

    def warnings(self) -> tuple[str, ...]:
        """Return what the user should know about this way of connecting."""
        return ()

    def forget_refusals(self) -> None:  # noqa: B027
        """Let the next link retry a sign-in that was refused recently."""

    async def close(self) -> None:  # noqa: B027
        """Close anything that the dialer keeps open between links."""


class RawDecoder:
    """A sink for a stream that has no frames, such as a terminal's. Everything counts as stdout."""

    def __init__(self, output: OutputBuffer) -> None:
        self._output = output

    def feed(self, data: bytes) -> None:
        if data:
            self._output.put(Stream.STDOUT, data)

    def end(self, error: HostFailed | None) -> None:
        self._output.end(error)


class FrameDecoder:
    """A sink that splits an exec's stream into stdout and stderr.

    A frame is one byte for the stream, three zeros, a four-byte length, and the output. Output is passed on
    as it comes, without being copied and without waiting for the rest of its frame.
    """

    def __init__(self, output: OutputBuffer) -> None:
        self._output = output
        self._header = b""
        self._stream = Stream.STDOUT
        self._left = 0

    def feed(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not self._output.ended:
            if self._left:
                piece, rest = rest[: self._left], rest[self._left :]
                self._left -= len(piece)
                self._output.put(self._stream, piece)
                continue
            wanted = HEADER_SIZE - len(self._header)
            self._header += rest[:wanted]
            rest = rest[wanted:]
            if len(self._header) == HEADER_SIZE:
                self._begin_frame()

    def end(self, error: HostFailed | None) -> None:
        if not error and (self._left or self._header):
            error = HostUnreachable("the link to the engine broke in the middle of the output; try again")
        self._output.end(error)

    def _begin_frame(self) -> None:
        header, self._header = self._header, b""
        if header[0] < len(STREAMS) and header[1:4] == b"\0\0\0":
            self._stream, self._left = STREAMS[header[0]], int.from_bytes(header[4:])
        else:
            self._output.end(
                HostUnreachable("the engine's output is garbled; check any proxy in front of it")
            )
