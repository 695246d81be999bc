"""Files in a target, and the pieces in which they travel."""

import stat
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

LARGEST_FILE = 10 << 20  # of one that is read or written whole
STAGING_PREFIX = ".runwatch-cp-"  # what is copied waits under such a name until all of it has arrived


class FileKind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"
    HARD_LINK = "hard_link"  # in a copy, a further name for an earlier file
    OTHER = "other"  # a device, a FIFO or a socket

    @classmethod
    def of_mode(cls, mode: int) -> "FileKind":
        kinds = {stat.S_IFREG: cls.FILE, stat.S_IFDIR: cls.FOLDER, stat.S_IFLNK: cls.LINK}
        return kinds.get(stat.S_IFMT(mode), cls.OTHER)


class FileEntry(Struct, frozen=True, kw_only=True):
    name: str
    kind: FileKind
    size: int
    mode: int  # the permission bits
    modified_at: datetime
    link: str | None = None  # what a link says
    is_folder: bool = False  # it is one, or a link that leads to one


class Folder(Struct, frozen=True, kw_only=True):
    target: str
    path: str  # absolute
    entries: list[FileEntry]  # folders first, then by name
    truncated: bool = False


class Copied(Struct, frozen=True, kw_only=True):
    target: str
    path: str  # in the target, absolute
    local_path: str | None  # None for a stream
    kind: FileKind
    files: int
    size: int  # of their contents, in bytes
    skipped: tuple[str, ...] = ()  # devices, FIFOs and sockets


class Member(Struct, frozen=True, array_like=True):
    """One file, folder or link of a copy. A file's contents follow it."""

    path: bytes  # from the top of the copy, whose own is empty
    kind: FileKind
    mode: int | None = None
    modified: int | None = None
    size: int | None = None  # unknown only for a file that is the whole copy
    link: bytes = b""  # a hard link's is a path as above

    @property
    def permissions(self) -> int:
        """Never set-id. A folder stays open to its owner, or it could not be filled or moved into place."""
        if self.kind is FileKind.FOLDER:
            return 0o755 if self.mode is None else self.mode & 0o777 | 0o700
        return 0o644 if self.mode is None else self.mode & 0o777


Piece = Member | memoryview  # a view, so that decoding copies nothing
