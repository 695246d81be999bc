"""Files in a target, the pieces in which a copy travels, and the requests that list and copy them.

Every path in a request is the target's. A relative one starts at the target's working directory.
"""

import stat
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.request import Call, Feed

LARGEST_FILE = 10 << 20  # the limit on a file that is read or written in one piece
STAGING_PREFIX = ".runwatch-cp-"  # what is copied waits under such a name until all of it has arrived


class FileKind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"
    HARD_LINK = "hard_link"  # in a copy, a further name for an earlier file
    OTHER = "other"  # a device, a FIFO or a socket

    @classmethod
    def of_mode(cls, mode: int) -> "FileKind":
        """Return the kind of file that has this `st_mode`."""
        kinds = {stat.S_IFREG: cls.FILE, stat.S_IFDIR: cls.FOLDER, stat.S_IFLNK: cls.LINK}
        return kinds.get(stat.S_IFMT(mode), cls.OTHER)


class FileEntry(Struct, frozen=True, kw_only=True):
    """One name in a folder."""

    name: str
    kind: FileKind
    size: int
    mode: int  # the permission bits
    modified_at: datetime
    link: str | None = None  # the path that a symbolic link holds
    is_folder: bool = False  # it is a folder, or a link that leads to one


class Folder(Struct, frozen=True, kw_only=True):
    """The listing of a folder in a target."""

    target: str
    path: str  # absolute
    entries: list[FileEntry]  # folders first, then by name
    truncated: bool = False


class Copied(Struct, frozen=True, kw_only=True):
    """What an upload or a download copied."""

    target: str
    path: str  # in the target, absolute
    local_path: str | None  # None for a stream
    kind: FileKind
    files: int
    size: int  # of their contents, in bytes
    skipped: tuple[str, ...] = ()  # devices, FIFOs and sockets


class Member(Struct, frozen=True, array_like=True):
    """One file, folder or link of a copy. The pieces with a file's contents follow it."""

    path: bytes  # relative to the top of the copy; empty for the top itself
    kind: FileKind
    mode: int | None = None
    modified: int | None = None
    size: int | None = None  # unknown only for a file that is the whole copy
    link: bytes = b""  # what a symbolic link holds, or the `path` that a hard link is another name for

    @property
    def permissions(self) -> int:
        """The mode to create it with, which is never set-id.

        A folder stays open to its owner, or it could not be filled or moved into place.
        """
        if self.kind is FileKind.FOLDER:
            return 0o755 if self.mode is None else self.mode & 0o777 | 0o700
        return 0o644 if self.mode is None else self.mode & 0o777


Piece = Member | memoryview  # a view, so that decoding copies nothing


class Location(Struct, frozen=True, omit_defaults=True):
    """A path in a target, and the user as whom it is read or written."""

    target: str
    path: str
    service: str | None = None
    user: str | None = None


class ListFolder(Call[Folder], frozen=True):
    """List a folder."""

    location: Location


class CopyStarted(Struct, frozen=True, tag=True):
    """The first reply to an upload or a download."""

    target: str
    path: str
    kind: FileKind
    total: int | None = None  # a download's size, if known; it may be wrong if files change
    upload: str = ""  # the id to give in WriteUpload


class Download(Feed[CopyStarted | list[Piece]], frozen=True):
    """Get a file or a folder in pieces. It is whole only if the feed ends without an error."""

    repeatable = False
    location: Location
    measure: bool = False  # finds a folder's total first
    only_file: bool = False
    head: int | None = None  # stops a file after so many bytes


class Upload(Feed[CopyStarted], frozen=True):
    """Begin an upload, whose pieces are sent with WriteUpload. The feed lasts until the copy is in place.

    If the feed is left before the last piece, nothing in the target is changed.
    """

    repeatable = False
    location: Location
    kind: FileKind | None = None  # None: a folder's contents where the path is a folder, else a file
    name: str | None = None  # what it is called, should the path be a folder to put it in


class WriteUpload(Call[bool], frozen=True):
    """Send the next pieces of an upload. The reply is false if it has failed, and its feed says why.

    Sending this again after a restart is harmless, since an upload ends with its feed.
    """

    upload: str
    pieces: list[Piece]
    end: bool = False


class CopyValidator:
    """Checks and counts the pieces of a copy, whose sender is not trusted.

    What it admits stays inside the copy: each name lies directly in an earlier folder, and never in a link.
    """

    def __init__(self, kind: FileKind) -> None:
        self.kind = kind
        self.files = self.size = 0
        self.skipped: list[str] = []
        self._folders: set[bytes] = set()
        self._last: Member | None = None
        self._last_offset = 0

    def admit(self, pieces: list[Piece]) -> list[Piece]:
        """Check the next pieces, and return those to be written. Devices and the like are skipped."""
        admitted = []
        for piece in pieces:
            if isinstance(piece, Member):
                self._admit_member(piece)
                if piece.kind is FileKind.OTHER:
                    self.skipped.append(piece.path.decode(errors="replace"))
                    continue
            else:
                self._admit_contents(len(piece))
            admitted.append(piece)
        return admitted

    def _admit_contents(self, size: int) -> None:
        if not (last := self._last) or last.kind is not FileKind.FILE:
            raise InvalidInput("the copy has contents that belong to no file, so nothing was copied")
        if last.size is not None and self.size + size - self._last_offset > last.size:
            raise _resized(last)
        self.size += size

    def check_whole(self) -> None:
        """Refuse a copy that is empty, or whose last file is not the size that it claimed."""
        if not (last := self._last):
            raise InvalidInput("the copy is empty, so nothing was copied; try again")
        if last.kind is FileKind.FILE and last.size not in (None, self.size - self._last_offset):
            raise _resized(last)

    def _admit_member(self, member: Member) -> None:
        if self._last:
            self.check_whole()
            known_size = member.kind is not FileKind.FILE or (member.size is not None and member.size >= 0)
            if not (self._is_inside(member.path) and known_size and b"\0" not in member.link):
                raise _refusal(member, "would land outside the copy")
            if member.kind is FileKind.HARD_LINK and not self._is_inside(member.link):
                raise _refusal(member, "is a hard link to a file outside the copy")
            if member.kind is not FileKind.FOLDER and member.path in self._folders:
                raise _refusal(member, "would replace a folder of the same copy")
        elif member.path or member.kind is not self.kind:
            raise _refusal(member, f"is not the {self.kind} that was asked for")
        if member.kind is FileKind.FOLDER:
            self._folders.add(member.path)
        self.files += member.kind in (FileKind.FILE, FileKind.HARD_LINK)
        self._last, self._last_offset = member, self.size

    def _is_inside(self, path: bytes) -> bool:
        folder, _, name = path.rpartition(b"/")
        plain = name not in (b"", b".", b"..") and b"\0" not in name and not path.startswith(b"/")
        return plain and folder in self._folders


def _resized(member: Member) -> InvalidInput:
    return _refusal(member, "changed its size while it was read", "try again")


def _refusal(member: Member, fault: str, advice: str = "check where it came from") -> InvalidInput:
    name = printable(member.path.decode(errors="replace"))[:200] or "."
    return InvalidInput(f"'{name}' {fault}, so nothing was copied; {advice}")
