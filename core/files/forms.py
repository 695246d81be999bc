"""What receive.sh reads, for each of its forms."""

import time

from runwatch.core.model.files import FileKind, Member, Piece
from runwatch.core.model.tar import TarWriter

LATEST_STAMP = 253_402_300_799  # `touch` takes four digits for a year


class OneFile:
    member: Member | None = None

    def pack(self, pieces: list[Piece]) -> bytes:
        self.member = next((piece for piece in pieces if isinstance(piece, Member)), self.member)
        return b"".join(piece for piece in pieces if not isinstance(piece, Member))

    def ending(self) -> bytes:
        return b""


class Walk:
    def pack(self, pieces: list[Piece]) -> bytes:
        return b"".join(_line(piece) if isinstance(piece, Member) else piece for piece in pieces)

    def ending(self) -> bytes:
        return b""


Form = OneFile | TarWriter | Walk


def opening(form: Form, folder: bytes) -> bytes:
    name = {OneFile: "file", TarWriter: "archive", Walk: "walk"}[type(form)]
    return f"{name} {_escaped(folder)}\n".encode()


def stamp(seconds: float) -> str:
    """For `touch -t`, in UTC."""
    return time.strftime("%Y%m%d%H%M.%S", time.gmtime(min(max(seconds, 0), LATEST_STAMP)))


def _line(member: Member) -> bytes:
    link = b"item/" + member.link if member.kind is FileKind.HARD_LINK else member.link
    names = map(_escaped, (b"item/" + member.path, link))
    modified = stamp(time.time() if member.modified is None else member.modified)
    return f"{member.kind} {member.permissions:o} {modified} {member.size or 0} {' '.join(names)}\n".encode()


def _escaped(name: bytes) -> str:
    """For `printf %b`."""
    return "".join(f"\\0{byte:03o}" for byte in name)
