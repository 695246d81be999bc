"""Parses what a target sends as it arrives: the fields of a script's answer, and tar archives."""

import io
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator

from runwatch.core.model.files import Piece
from runwatch.core.model.tar import BLOCK, ENCODING, ERRORS, member_of

LONGEST_FIELD = 1 << 20
# Headers that only say more about the next one.
_PREFIXES = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE)
MAX_PREFIXES = 4


class UnexpectedEnd(Exception):
    """The stream ended, or stopped making sense, before what was expected of it."""


class ByteReader:
    """Reads sizes, marks and fields from a stream of chunks, and holds little of it."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._data = b""
        self._at = 0

    async def at_end(self) -> bool:
        """Wait for more bytes, and return true if there will be none."""
        while self._at == len(self._data):
            if (chunk := await anext(self._chunks, None)) is None:
                return True
            self._data, self._at = chunk, 0
        return False

    async def pieces(self, size: int) -> AsyncGenerator[bytes]:
        """Yield the next `size` bytes, in the pieces in which they arrive."""
        while size > 0:
            if await self.at_end():
                raise UnexpectedEnd
            piece = self._take(min(self._at + size, len(self._data)))
            size -= len(piece)
            yield piece

    async def exactly(self, size: int) -> bytes:
        return b"".join([piece async for piece in self.pieces(size)])

    async def until(self, mark: bytes) -> AsyncGenerator[bytes]:
        """Yield what comes before `mark`, and skip the mark. Its first byte must occur in it only once."""
        while (found := self._data.find(mark, self._at)) < 0:
            last = self._data.rfind(mark[:1], max(len(self._data) - len(mark), self._at))
            may_begin = last >= 0 and mark.startswith(self._data[last:])
            if piece := self._take(last if may_begin else len(self._data)):
                yield piece
            if (chunk := await anext(self._chunks, None)) is None:
                raise UnexpectedEnd
            self._data, self._at = self._data[self._at :] + chunk, 0
        piece = self._take(found)
        self._at += len(mark)
        if piece:
            yield piece

    async def field(self) -> bytes:
        """Return the bytes up to the next NUL."""
        field = b""
        async for piece in self.until(b"\0"):
            if len(field := field + piece) > LONGEST_FIELD:
                raise UnexpectedEnd
        return field

    async def text(self) -> str:
        """Return the next field as text."""
        return (await self.field()).decode(errors="replace")

    def _take(self, end: int) -> bytes:
        piece, self._at = self._data[self._at : end], end
        return piece


async def untar(reader: ByteReader) -> AsyncGenerator[Piece]:
    """Yield the members and contents of a tar archive. Its first entry is taken for the top of the copy."""
    top = None
    while info := await read_header(reader):
        top = info.name.encode(ENCODING, ERRORS) if top is None else top
        member = member_of(info, top)
        yield member
        if member.size:
            async for data in reader.pieces(member.size):
                yield memoryview(data)
            await reader.exactly(-member.size % BLOCK)


async def read_header(reader: ByteReader) -> tarfile.TarInfo | None:
    """Return the next entry's header, or None at the archive's end.

    tarfile can't wait for input, so it is given just the header's blocks.
    """
    blocks = b""
    try:
        for _ in range(MAX_PREFIXES + 1):
            if not any(block := await reader.exactly(BLOCK)):
                return None
            info: tarfile.TarInfo | None = tarfile.TarInfo.frombuf(block, ENCODING, ERRORS)
            if info and info.type in _PREFIXES and 0 <= info.size <= LONGEST_FIELD:
                blocks += block + await reader.exactly(info.size + -info.size % BLOCK)
                continue
            if blocks:
                info = tarfile.TarFile(fileobj=io.BytesIO(blocks + block), encoding=ENCODING).next()
            if info and info.type not in (*_PREFIXES, tarfile.GNUTYPE_SPARSE) and not info.issparse():
                return info
            break
    except (tarfile.TarError, ValueError):
        pass
    raise UnexpectedEnd
