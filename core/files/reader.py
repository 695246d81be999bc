"""Takes a stream of bytes apart, holding little of it."""

from collections.abc import AsyncGenerator, AsyncIterator

LONGEST_FIELD = 1 << 20


class Ended(Exception):
    """The stream ended, or stopped making sense, before what was expected of it."""


class Reader:
    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._data = b""
        self._at = 0

    async def at_end(self) -> bool:
        while self._at == len(self._data):
            if (chunk := await anext(self._chunks, None)) is None:
                return True
            self._data, self._at = chunk, 0
        return False

    async def pieces(self, size: int) -> AsyncGenerator[bytes]:
        while size > 0:
            if await self.at_end():
                raise Ended
            piece = self._take(min(self._at + size, len(self._data)))
            size -= len(piece)
            yield piece

    async def exactly(self, size: int) -> bytes:
        return b"".join([piece async for piece in self.pieces(size)])

    async def until(self, mark: bytes) -> AsyncGenerator[bytes]:
        """What comes before the mark, whose first byte must not occur in it again."""
        while (found := self._data.find(mark, self._at)) < 0:
            last = self._data.rfind(mark[:1], max(len(self._data) - len(mark), self._at))
            may_begin = last >= 0 and mark.startswith(self._data[last:])
            if piece := self._take(last if may_begin else len(self._data)):
                yield piece
            if (chunk := await anext(self._chunks, None)) is None:
                raise Ended
            self._data, self._at = self._data[self._at :] + chunk, 0
        piece = self._take(found)
        self._at += len(mark)
        if piece:
            yield piece

    async def field(self) -> bytes:
        """Up to a NUL."""
        field = b""
        async for piece in self.until(b"\0"):
            if len(field := field + piece) > LONGEST_FIELD:
                raise Ended
        return field

    async def text(self) -> str:
        return (await self.field()).decode(errors="replace")

    def _take(self, end: int) -> bytes:
        piece, self._at = self._data[self._at : end], end
        return piece
