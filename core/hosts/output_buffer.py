"""The buffer that holds a process's output between its arrival and its reader."""

import asyncio
from collections import deque
from collections.abc import Callable

from runwatch.core.model.output import Stream

HIGH_WATER = 256 << 10
PIECE_OVERHEAD = 200  # counted for each piece, so that a flood of tiny writes fills the buffer too
HEAD_SIZE = 2048


class OutputBuffer:
    """A queue of output that pauses its source when it is full."""

    def __init__(self, set_paused: Callable[[bool], None]) -> None:
        """`set_paused` is called with True when the source must pause, and with False when it may go on."""
        self._set_paused = set_paused
        self._paused = False
        self._pieces: deque[tuple[Stream, bytes | memoryview]] = deque()
        self._size = 0
        self._changed = asyncio.Event()
        self._error: Exception | None = None
        self.ended = False
        # The start of the output, kept even after it is read: if the process never ran, this says why.
        self.head = b""

    def put(self, stream: Stream, data: bytes | memoryview) -> None:
        """Add output. Anything that comes after the end is dropped."""
        if self.ended:
            return
        if len(self.head) < HEAD_SIZE:
            self.head += data[:HEAD_SIZE]
        self._pieces.append((stream, data))
        self._size += len(data) + PIECE_OVERHEAD
        self._changed.set()
        if self._size >= HIGH_WATER and not self._paused:
            self._paused = True
            self._set_paused(True)

    def end(self, error: Exception | None = None) -> None:
        """Mark the end of the output. `take` raises the error, if any, once the rest has been read."""
        if not self.ended:
            self.ended, self._error = True, error
            self._changed.set()

    def discard(self) -> None:
        """End the output, and drop what has not been read."""
        self._pieces.clear()
        self.end()

    async def take(self) -> tuple[Stream, bytes] | None:
        """Wait for output, and return all that one stream wrote before the other did; None at the end."""
        while not self._pieces:
            if self._error:
                raise self._error
            if self.ended:
                return None
            await self._wait_for_change()
        stream, pieces = self._pieces[0][0], []
        while self._pieces and self._pieces[0][0] is stream:
            pieces.append(self._pieces.popleft()[1])
        data = b"".join(pieces)
        self._size -= len(data) + PIECE_OVERHEAD * len(pieces)
        if self._paused and self._size < HIGH_WATER and not self.ended:
            self._paused = False
            self._set_paused(False)
        return stream, data

    def put_back(self, stream: Stream, data: bytes) -> None:
        """Return output to the front of the queue."""
        self._pieces.appendleft((stream, data))
        self._size += len(data) + PIECE_OVERHEAD

    async def wait_head(self) -> str:
        """Wait for any output or for the end, and return the start of the output without consuming it."""
        while not self.head and not self.ended:
            await self._wait_for_change()
        return self.head.decode(errors="replace")

    async def wait_ended(self) -> None:
        while not self.ended:
            await self._wait_for_change()

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
