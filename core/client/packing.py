"""From this machine's files to the pieces of an upload."""

import os
import stat
from collections.abc import Generator, Iterator
from typing import BinaryIO

from runwatch.core.client.local_errors import explained, shown
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.files import STAGING_PREFIX, FileKind, Member, Piece

READ_SIZE = 2 << 20  # each read is a request; a larger one would not fit the socket's buffer


def name_of(path: str) -> str | None:
    """What a copy of it is called in a folder. None for `dir/.` and its like, which mean the contents."""
    name = path.rstrip("/").rpartition("/")[2]
    return None if name in ("", ".", "..") or path.rstrip("/") == "~" else name


def one_file(stream: BinaryIO, member: Member) -> Generator[Piece, None, None]:
    """To its end, unless the member has a size."""
    yield member
    yield from _contents(stream, member.size)


def _contents(stream: BinaryIO, left: int | None) -> Iterator[Piece]:
    while left != 0 and (data := stream.read(READ_SIZE if left is None else min(left, READ_SIZE))):
        left = None if left is None else left - len(data)
        yield memoryview(data)


class Source:
    """A link is followed where it is the source itself, and copied as a link where it is inside."""

    def __init__(self, path: str) -> None:
        with explained("read", path):
            self._status = os.stat(path)
            self.path = os.path.abspath(path)
        if stat.S_ISSOCK(self._status.st_mode):
            raise InvalidInput(f"{shown(path)} is a socket; name a file or a folder")
        self._given = os.fsencode(path)
        self.kind = FileKind.FOLDER if stat.S_ISDIR(self._status.st_mode) else FileKind.FILE
        self.name = name_of(path)

    def total(self) -> int | None:
        if self.kind is FileKind.FILE:
            return self._status.st_size
        return sum(member.size or 0 for member in self._members())

    def pieces(self) -> Generator[Piece, None, None]:
        for member in self._members():
            if member.kind is FileKind.FILE:
                path = self._path_of(member.path)
                with explained("read", path), open(path, "rb", buffering=0) as file:
                    yield from one_file(file, member)
            else:
                yield member

    def _members(self) -> Iterator[Member]:
        if stat.S_IFMT(self._status.st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            yield Member(b"", self.kind, self._status.st_mode & 0o777, int(self._status.st_mtime))
        else:  # a pipe, as from <(command)
            yield Member(b"", self.kind)
        # Depth first, since GNU tar sets a folder's time when it leaves it.
        waiting = self._inside(b"") if self.kind is FileKind.FOLDER else []
        while waiting:
            yield (member := self._member(waiting.pop()))
            if member.kind is FileKind.FOLDER:
                waiting += self._inside(member.path)

    def _inside(self, folder: bytes) -> list[bytes]:
        with explained("read", self._path_of(folder)):
            names = sorted(os.listdir(self._path_of(folder)), reverse=True)
        # The source may be mounted in the target, and so hold this very upload's hidden folder.
        return [os.path.join(folder, name) for name in names if not name.startswith(STAGING_PREFIX.encode())]

    def _member(self, inner: bytes) -> Member:
        with explained("read", path := self._path_of(inner)):
            status = os.lstat(path)
            kind = FileKind.of_mode(status.st_mode)
            link = os.readlink(path) if kind is FileKind.LINK else b""
        size = status.st_size if kind is FileKind.FILE else None
        return Member(inner, kind, status.st_mode & 0o777, int(status.st_mtime), size, link)

    def _path_of(self, inner: bytes) -> bytes:
        return os.path.join(self._given, inner) if inner else self._given
