"""An exec's stream: frames of one stream byte, three spare, a four-byte length, and the output."""

from runwatch.core.hosts.inbox import Inbox
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.output import Stream

HEADER_SIZE = 8
# 3 carries the engine's own errors.
STREAMS = (Stream.STDOUT, Stream.STDOUT, Stream.STDERR, Stream.STDERR)


class Unframed:
    """A terminal's stream, or any other that is taken as it comes."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def feed(self, data: bytes) -> None:
        if data:
            self._inbox.put(Stream.STDOUT, data)

    def end(self, error: HostFailed | None) -> None:
        self._inbox.end(error)


class Frames:
    """Passes output on as it comes, without copying it or waiting for the rest of its frame."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._header = b""
        self._stream = Stream.STDOUT
        self._left = 0

    def feed(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not self._inbox.ended:
            if self._left:
                piece, rest = rest[: self._left], rest[self._left :]
                self._left -= len(piece)
                self._inbox.put(self._stream, piece)
                continue
            wanted = HEADER_SIZE - len(self._header)
            self._header += rest[:wanted]
            rest = rest[wanted:]
            if len(self._header) == HEADER_SIZE:
                self._begin_frame()

    def end(self, error: HostFailed | None) -> None:
        if not error and (self._left or self._header):
            error = HostUnreachable("the link to the engine broke in the middle of the output; try again")
        self._inbox.end(error)

    def _begin_frame(self) -> None:
        header, self._header = self._header, b""
        if header[0] < len(STREAMS) and header[1:4] == b"\0\0\0":
            self._stream, self._left = STREAMS[header[0]], int.from_bytes(header[4:])
        else:
            self._inbox.end(HostUnreachable("the engine's output is garbled; check any proxy in front of it"))
