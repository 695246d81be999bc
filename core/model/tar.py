"""Converts between the pieces of a copy and a tar archive. It is apart because tarfile is slow to import."""

import tarfile
import time

from runwatch.core.model.files import FileKind, Member, Piece

BLOCK = tarfile.BLOCKSIZE
ENCODING, ERRORS = "utf-8", "surrogateescape"  # so that any name passes unchanged
_TYPES = {
    FileKind.FILE: tarfile.REGTYPE,
    FileKind.FOLDER: tarfile.DIRTYPE,
    FileKind.LINK: tarfile.SYMTYPE,
    FileKind.HARD_LINK: tarfile.LNKTYPE,
}


def member_of(info: tarfile.TarInfo, top: bytes = b".") -> Member:
    """Return the member for a tar header. `top` is the archive's name for the top of the copy.

    Names are not checked here: `CopyValidator` does that.
    """
    kinds = (kind for kind, code in _TYPES.items() if code == info.type)
    kind = FileKind.FILE if info.isreg() else next(kinds, FileKind.OTHER)
    path, link = (name.encode(ENCODING, ERRORS) for name in (info.name, info.linkname))
    return Member(
        b"" if path == top else path.removeprefix(top + b"/"),
        kind,
        info.mode & 0o777,
        int(info.mtime),
        info.size if kind is FileKind.FILE else None,
        link.removeprefix(top + b"/") if kind is FileKind.HARD_LINK else link,
    )


class TarWriter:
    """Writes pieces that a `CopyValidator` has admitted as a tar archive, under the name `top`."""

    def __init__(self, top: bytes) -> None:
        self._top = top
        self._padding = 0

    def header(self, member: Member, owner: tuple[int, int] = (0, 0)) -> bytes:
        """Return the padding that ends the previous file, and then this member's header."""
        info = tarfile.TarInfo(self._name(member.path))
        info.type, info.mode = _TYPES[member.kind], member.permissions
        info.uid, info.gid = owner
        info.mtime = int(time.time()) if member.modified is None else max(member.modified, 0)
        if member.kind is FileKind.FILE:
            info.size = member.size or 0
        elif member.kind is FileKind.HARD_LINK:
            info.linkname = self._name(member.link)
        else:
            info.linkname = member.link.decode(ENCODING, ERRORS)
        padding, self._padding = bytes(self._padding), -info.size % BLOCK
        # Of the formats with long names and large files, this is the one that every tar reads.
        return padding + info.tobuf(tarfile.GNU_FORMAT, ENCODING, ERRORS)

    def pack(self, pieces: list[Piece]) -> bytes:
        """Return the archive's bytes for the next pieces."""
        return b"".join(self.header(piece) if isinstance(piece, Member) else piece for piece in pieces)

    def ending(self) -> bytes:
        """Return the bytes that end the archive."""
        return bytes(self._padding + 2 * BLOCK)

    def _name(self, path: bytes) -> str:
        return (self._top + b"/" + path if path else self._top).decode(ENCODING, ERRORS)
