"""A process's output, between its arrival and its reader."""

import asyncio
from collections import deque
from collections.abc import Callable

from runwatch.core.model.output import Stream

HIGH_WATER = 256 << 10
PIECE_OVERHEAD = 200  # so that a flood of tiny writes is held back too
HEAD_SIZE = 2048


class OutputBuffer:
    def __init__(self, hold: Callable[[bool], None]) -> None:
        """`hold` is told when the source must pause, and when it may go on."""
        self._hold = hold
        self._held = False
        self._pieces: deque[tuple[Stream, bytes | memoryview]] = deque()
        self._size = 0
        self._changed = asyncio.Event()
        self._error: Exception | None = None
        self.ended = False
        # Kept after it is read: if the process never ran, this is the explanation.
        self.opening = b""

    def put(self, stream: Stream, data: bytes | memoryview) -> None:
        if self.ended:
            return
        if len(self.opening) < HEAD_SIZE:
            self.opening += data[:HEAD_SIZE]
        self._pieces.append((stream, data))
        self._size += len(data) + PIECE_OVERHEAD
        self._changed.set()
        if self._size >= HIGH_WATER and not self._held:
            self._held = True
            self._hold(True)

    def end(self, error: Exception | None = None) -> None:
        if not self.ended:
            self.ended, self._error = True, error
            self._changed.set()

    def discard(self) -> None:
        self._pieces.clear()
        self.end()

    async def take(self) -> tuple[Stream, bytes] | None:
        """Everything that one stream wrote before the other spoke."""
        while not self._pieces:
            if self._error:
                raise self._error
            if self.ended:
                return None
            await self._change()
        stream, pieces = self._pieces[0][0], []
        while self._pieces and self._pieces[0][0] is stream:
            pieces.append(self._pieces.popleft()[1])
        data = b"".join(pieces)
        self._size -= len(data) + PIECE_OVERHEAD * len(pieces)
        if self._held and self._size < HIGH_WATER and not self.ended:
            self._held = False
            self._hold(False)
        return stream, data

    def put_back(self, stream: Stream, data: bytes) -> None:
        self._pieces.appendleft((stream, data))
        self._size += len(data) + PIECE_OVERHEAD

    async def first_words(self) -> str:
        """Waits for output or its end, and takes nothing."""
        while not self.opening and not self.ended:
            await self._change()
        return self.opening.decode(errors="replace")

    async def wait_ended(self) -> None:
        while not self.ended:
            await self._change()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
