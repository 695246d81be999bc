"""From the pieces of a download to this machine's files.

All of it is first written under a hidden name. No link that a download could have made is ever followed.
"""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import BinaryIO

from runwatch.core.client.local_errors import explained, shown
from runwatch.core.client.placing import check_fits, hidden_in, move_in
from runwatch.core.client.transfer import Incoming
from runwatch.core.model.errors import Conflict
from runwatch.core.model.files import FileKind, Member, Piece


def as_stream(incoming: Incoming, stream: BinaryIO, top: bytes) -> None:
    """A file's contents, or a tar archive in which a folder is called `top`."""
    if incoming.opened.kind is FileKind.FILE:
        _write_file(incoming, stream)
    else:
        from runwatch.core.model.tar import TarWriter

        archive = TarWriter(top)
        for pieces in incoming:
            stream.write(archive.pack(pieces))
        stream.write(archive.ending())
    stream.flush()


class Destination:
    def __init__(self, given: str, name: str | None, kind: FileKind) -> None:
        """`name` is the source's own, which it takes inside a folder."""
        self._name = name
        with explained("write", given):
            into = os.path.isdir(given) or (kind is FileKind.FILE and given.endswith(("/", "/.")))
            # Only what the user wrote is resolved: a link to a folder, and the folders above.
            folder, last = (given, name or "") if into else os.path.split(given.rstrip("/"))
            self.path = os.path.normpath(os.path.join(os.path.realpath(folder), last))
            self._stream = given if not into and _is_stream(given) else None
        if not self._stream:
            if os.path.islink(self.path):
                raise Conflict(f"{shown(self.path)} is a link; remove it, or name what it leads to")
            check_fits(kind, os.fsencode(self.path))

    def write(self, incoming: Incoming) -> None:
        with explained("write", self.path), ExitStack() as undo:
            if self._stream:
                self.path = self._stream
                as_stream(incoming, undo.enter_context(open(self.path, "wb")), (self._name or ".").encode())
                return
            base = path = os.fsencode(self.path)
            while not os.path.isdir(base):
                base = os.path.dirname(base)
            item = hidden_in(base)
            undo.callback(_remove, item)
            (_stage_file if incoming.opened.kind is FileKind.FILE else _stage_folder)(incoming, item)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            move_in(item, path)


def _is_stream(path: str) -> bool:
    """As /dev/stdout, /dev/null or >(command), which must be written to and not replaced."""
    with suppress(OSError):
        mode = os.lstat(path).st_mode
        folder = os.path.dirname(os.path.abspath(path))
        if folder in ("/dev/fd", "/proc/self/fd"):  # on macOS they are no links, but look like what is open
            return True
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or (stat.S_ISLNK(mode) and folder == "/dev")
    return False


def _write_file(batches: Iterable[list[Piece]], file: BinaryIO) -> Member:
    member = Member(b"", FileKind.FILE)
    for pieces in batches:
        for piece in pieces:
            if isinstance(piece, Member):
                member = piece
            else:
                file.write(piece)
    return member


def _stage_file(batches: Iterable[list[Piece]], item: bytes) -> None:
    nameless = None
    # A file with no name leaves nothing behind even if this process is killed.
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # not every file system has them
            nameless = os.open(os.path.dirname(item), os.O_TMPFILE | os.O_WRONLY, 0o600)
    with _create(item) if nameless is None else open(nameless, "wb") as file:
        _finish(file, _write_file(batches, file))
        if nameless is not None:
            # Only with a descriptor does Python use linkat(), which can follow the link in /proc.
            os.link(f"/proc/self/fd/{nameless}", item, src_dir_fd=nameless, follow_symlinks=True)


def _stage_folder(batches: Iterable[list[Piece]], item: bytes) -> None:
    """Every name is made anew, so one that an earlier link has taken fails, in any spelling."""
    folders: list[tuple[bytes, Member]] = []
    file: BinaryIO | None = None
    with ExitStack() as current:
        for piece in (piece for pieces in batches for piece in pieces):
            if not isinstance(piece, Member):
                assert file
                file.write(piece)
                continue
            current.close()
            path = os.path.join(item, piece.path)
            if piece.kind is FileKind.FOLDER:
                os.mkdir(path, 0o700)
                folders.append((path, piece))
            elif piece.kind is FileKind.LINK:
                os.symlink(piece.link, path)
            elif piece.kind is FileKind.HARD_LINK:
                _link(os.path.join(item, piece.link), path)
            else:
                file = current.enter_context(_create(path))
                current.callback(_finish, file, piece)
    for path, member in reversed(folders):
        _set_facts(path, member)


def _link(earlier: bytes, path: bytes) -> None:
    if os.path.islink(earlier):  # some systems would link to what it leads to
        os.symlink(os.readlink(earlier), path)
    else:
        os.link(earlier, path)


def _create(path: bytes) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def _finish(file: BinaryIO, member: Member) -> None:
    file.flush()
    _set_facts(file.fileno(), member)


def _set_facts(what: bytes | int, member: Member) -> None:
    with suppress(PermissionError):  # as on a memory stick
        os.chmod(what, member.permissions)
    if member.modified is not None:
        with suppress(PermissionError, OverflowError):
            os.utime(what, (member.modified, member.modified))


def _remove(item: bytes) -> None:
    if os.path.isdir(item):
        shutil.rmtree(item, ignore_errors=True)
    else:
        with suppress(OSError):  # it is in place, or was never made
            os.unlink(item)
