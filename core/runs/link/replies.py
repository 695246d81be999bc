"""Parses what a runner's shell writes: lines, and frames of output that carry their own length."""

from collections import deque
from typing import NamedTuple

LONGEST_LINE = 4 << 20
LARGEST_FRAME = 4 << 20


class LinkBroken(Exception):
    """A shell is of no more use. The run is not affected, and another shell can take it up."""


class Frame(NamedTuple):
    stream: str
    offset: int
    data: bytes


class ReplyParser:
    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._start = 0  # in the first chunk
        self._size = 0
        self._header: tuple[str, int, int] | None = None
        self._payload: bytes | None = None

    def feed(self, data: bytes) -> None:
        self._chunks.append(data)
        self._size += len(data)

    def next(self) -> str | Frame | None:
        """A frame counts only once the line after it says that it was read whole."""
        while True:
            if self._header and self._payload is None:
                if self._size < self._header[2]:
                    return None
                self._payload = self._take(self._header[2])
            line = self._line()
            if line is None:
                return None
            if self._header and self._payload is not None:
                frame = Frame(*self._header[:2], self._payload)
                self._header = self._payload = None
                if line == "ok":
                    return frame
                if line != "void":
                    raise LinkBroken("a frame of output did not end where it should")
            elif line.startswith("data "):
                self._header = _parse_header(line)
            else:
                return line

    def _line(self) -> str | None:
        length, start = 0, self._start
        for chunk in self._chunks:
            if (end := chunk.find(b"\n", start)) >= 0:
                return self._take(length + end - start + 1)[:-1].decode(errors="surrogateescape")
            length, start = length + len(chunk) - start, 0
        if length > LONGEST_LINE:
            raise LinkBroken("a reply has no end")
        return None

    def _take(self, size: int) -> bytes:
        parts = []
        self._size -= size
        while size:
            part = memoryview(self._chunks[0])[self._start : self._start + size]
            parts.append(part)
            size -= len(part)
            self._start += len(part)
            if self._start == len(self._chunks[0]):
                self._chunks.popleft()
                self._start = 0
        return b"".join(parts)


def _parse_header(line: str) -> tuple[str, int, int]:
    match line.split():
        case [_, "o" | "e" as stream, offset, size] if (offset + size).isdecimal() and int(
            size
        ) <= LARGEST_FRAME:
            return stream, int(offset), int(size)
    raise LinkBroken("a frame of output has no proper start")
