"""Reads a tar archive as it arrives."""

import io
import tarfile
from collections.abc import AsyncGenerator

from runwatch.core.files.reader import LONGEST_FIELD, Ended, Reader
from runwatch.core.model.files import Piece
from runwatch.core.model.tar import BLOCK, ENCODING, ERRORS, member_of

# Headers that only say more about the next one.
_PREFIXES = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE)
MOST_PREFIXES = 4


async def untar(reader: Reader) -> AsyncGenerator[Piece]:
    """The first entry is taken for the top of the copy."""
    top = None
    while info := await read_header(reader):
        top = info.name.encode(ENCODING, ERRORS) if top is None else top
        member = member_of(info, top)
        yield member
        if member.size:
            async for data in reader.pieces(member.size):
                yield memoryview(data)
            await reader.exactly(-member.size % BLOCK)


async def read_header(reader: Reader) -> tarfile.TarInfo | None:
    """Return the next entry's header. tarfile can't wait for input, so it is given just those blocks."""
    blocks = b""
    try:
        for _ in range(MOST_PREFIXES + 1):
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
    raise Ended
