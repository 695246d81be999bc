"""Requests about files. Every path here is the target's; a relative one starts at its working directory."""

from msgspec import Struct

from runwatch.core.model.files import FileKind, Folder, Piece
from runwatch.core.model.requests.base import Call, Feed


class Location(Struct, frozen=True, omit_defaults=True):
    target: str
    path: str
    service: str | None = None
    user: str | None = None


class ListFolder(Call[Folder], frozen=True):
    location: Location


class Opened(Struct, frozen=True, tag=True):
    """The first reply of a copy."""

    target: str
    path: str
    kind: FileKind
    total: int | None = None  # of a download, where it is known; files may yet change
    upload: str = ""  # for WriteUpload
    has_pipe: bool = False  # named as the upload, in Paths.pipes_dir


class Download(Feed[Opened | list[Piece]], frozen=True):
    """A file or a folder. It is whole only if the feed ends without an error."""

    repeatable = False
    location: Location
    measure: bool = False  # finds a folder's total first
    only_file: bool = False
    head: int | None = None  # stops a file after so many bytes


class Upload(Feed[Opened], frozen=True):
    """Lasts until the copy is in place. If the feed is left before the last piece, nothing is changed."""

    repeatable = False
    location: Location
    kind: FileKind | None = None  # None: a folder's contents where the path is a folder, else a file
    name: str | None = None  # what it is called, should the path be a folder to put it in
    wants_pipe: bool = False


class WriteUpload(Call[bool], frozen=True):
    """False if the upload has failed, and its feed says why. No repeat can arrive: it dies with its feed."""

    upload: str
    pieces: list[Piece]
    end: bool = False
    piped: int = 0  # after the pieces, so many bytes of contents come through the pipe, unless it is closed
