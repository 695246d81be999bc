"""This machine's side of a copy: reading an upload's source, and writing a download's destination.

Paths are handled as bytes, and not by pathlib, which drops the `/` and `/.` to which `cp` gives a meaning.
"""

import errno
import os
import shutil
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from runwatch.core.model.display import printable
from runwatch.core.model.errors import (
    Conflict,
    InvalidInput,
    NotAllowed,
    NotFound,
    RunwatchError,
)
from runwatch.core.model.files import (
    STAGING_PREFIX,
    FileKind,
    Member,
    Piece,
)

READ_SIZE = 256 << 10  # each read is a request, and the next one is read while the supervisor writes it

Batches = Iterable[list[Piece]]


class LocalFileFailed(RunwatchError):
    """A file of this machine could not be read or written."""

    code = "local_file_failed"


def copy_name(path: str) -> str | None:
    """Return the name that a copy takes in a folder, or None where, as in `dir/.`, it has none."""
    name = path.rstrip("/").rpartition("/")[2]
    return None if name in ("", ".", "..") or path.rstrip("/") == "~" else name


class LocalSource:
    """A file or a folder of this machine, to be uploaded.

    A link is followed where it is the source itself, and copied as a link where it is inside.
    """

    def __init__(self, path: str) -> None:
        with _explain_errors("read", path):
            self._status = os.stat(path)
            self.path = os.path.abspath(path)
        if stat.S_ISSOCK(self._status.st_mode):
            raise InvalidInput(f"{_quoted(path)} is a socket; name a file or a folder")
        self._given = os.fsencode(path)
        self.kind = FileKind.FOLDER if stat.S_ISDIR(self._status.st_mode) else FileKind.FILE
        self.name = copy_name(path)

    def total(self) -> int | None:
        """Return how many bytes of contents the upload will have."""
        if self.kind is FileKind.FILE:
            return self._status.st_size
        return sum(member.size or 0 for member in self._members())

    def pieces(self) -> Generator[Piece, None, None]:
        """Yield each member, with a file's contents after it."""
        for member in self._members():
            if member.kind is FileKind.FILE:
                path = self._path_of(member.path)
                with _explain_errors("read", path), open(path, "rb", buffering=0) as file:
                    yield from file_pieces(file, member)
            else:
                yield member

    def _members(self) -> Iterator[Member]:
        if stat.S_IFMT(self._status.st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            yield Member(b"", self.kind, self._status.st_mode & 0o777, int(self._status.st_mtime))
        else:  # a pipe, as from <(command)
            yield Member(b"", self.kind)
        # Depth first, since GNU tar sets a folder's time when it leaves it.
        pending = self._children(b"") if self.kind is FileKind.FOLDER else []
        while pending:
            yield (member := self._member(pending.pop()))
            if member.kind is FileKind.FOLDER:
                pending += self._children(member.path)

    def _children(self, folder: bytes) -> list[bytes]:
        with _explain_errors("read", self._path_of(folder)):
            names = sorted(os.listdir(self._path_of(folder)), reverse=True)
        # The source may be mounted in the target, and so hold this very upload's hidden folder.
        return [os.path.join(folder, name) for name in names if not name.startswith(STAGING_PREFIX.encode())]

    def _member(self, inner: bytes) -> Member:
        with _explain_errors("read", path := self._path_of(inner)):
            status = os.lstat(path)
            kind = FileKind.of_mode(status.st_mode)
            link = os.readlink(path) if kind is FileKind.LINK else b""
        size = status.st_size if kind is FileKind.FILE else None
        return Member(inner, kind, status.st_mode & 0o777, int(status.st_mtime), size, link)

    def _path_of(self, inner: bytes) -> bytes:
        return os.path.join(self._given, inner) if inner else self._given


def file_pieces(stream: BinaryIO, member: Member) -> Generator[Piece, None, None]:
    """Yield a member and then its contents: as many bytes as its size, or without one the whole stream."""
    yield member
    yield from _contents(stream, member.size)


def _contents(stream: BinaryIO, left: int | None) -> Iterator[Piece]:
    while left != 0 and (data := stream.read(READ_SIZE if left is None else min(left, READ_SIZE))):
        left = None if left is None else left - len(data)
        yield memoryview(data)


def read_archive(stream: BinaryIO) -> Iterator[Piece]:
    """Yield the pieces of a tar archive, which may be compressed and may leave its folders out."""
    # Few copies need these, and they are slow to import.
    import tarfile
    import zlib

    from runwatch.core.model.tar import ENCODING, member_of

    known = {b""}
    yield Member(b"", FileKind.FOLDER)
    try:
        with tarfile.open(fileobj=stream, mode="r|*", encoding=ENCODING, bufsize=64 << 10) as archive:
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it would keep them all
                if not (member := member_of(info)).path:
                    continue
                parts = member.path.split(b"/")
                for depth in range(1, len(parts)):
                    if (folder := b"/".join(parts[:depth])) not in known:
                        known.add(folder)
                        yield Member(folder, FileKind.FOLDER)
                known.add(member.path)  # a link too, which must not pass for a missing folder
                yield member
                if member.kind is FileKind.FILE and (contents := archive.extractfile(info)):
                    while data := contents.read(READ_SIZE):
                        yield memoryview(data)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InvalidInput(
            f"the destination is a folder, and the input is no whole tar archive ({error});"
            " to write one file, add its name to the destination"
        ) from None


class LocalDestination:
    """Where a download lands on this machine.

    All of it is first written under a hidden name, and no link that a download could have made is followed.
    """

    def __init__(self, given: str, name: str | None, kind: FileKind) -> None:
        """Resolve the path that the user gave. `name` is the source's own, which it takes in a folder."""
        self._name, self._kind = name, kind
        with _explain_errors("write", given):
            into = os.path.isdir(given) or (kind is FileKind.FILE and given.endswith(("/", "/.")))
            # Only what the user wrote is resolved: a link to a folder, and the folders above.
            folder, last = (given, name or "") if into else os.path.split(given.rstrip("/"))
            self.path = os.path.normpath(os.path.join(os.path.realpath(folder), last))
            self._stream = given if not into and _is_stream(given) else None
        if not self._stream:
            if os.path.islink(self.path):
                raise Conflict(f"{_quoted(self.path)} is a link; remove it, or name what it leads to")
            _check_replaceable(kind, os.fsencode(self.path))

    def write(self, batches: Batches) -> None:
        """Write a download, and move it into place once it is whole."""
        with _explain_errors("write", self.path), ExitStack() as undo:
            if self._stream:
                self.path = self._stream
                write_to_stream(
                    batches,
                    self._kind,
                    undo.enter_context(open(self.path, "wb")),
                    (self._name or ".").encode(),
                )
                return
            base = path = os.fsencode(self.path)
            while not os.path.isdir(base):
                base = os.path.dirname(base)
            item = _hidden_name_in(base)
            undo.callback(_remove, item)
            stage = _stage_file if self._kind is FileKind.FILE else _stage_folder
            stage(batches, item)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            _move_into_place(item, path)


def write_to_stream(batches: Batches, kind: FileKind, stream: BinaryIO, top: bytes) -> None:
    """Write a download to a stream: a file's contents, or a tar archive whose folder is called `top`."""
    if kind is FileKind.FILE:
        _write_file(batches, stream)
    else:
        from runwatch.core.model.tar import TarWriter

        archive = TarWriter(top)
        for pieces in batches:
            stream.write(archive.pack(pieces))
        stream.write(archive.ending())
    stream.flush()


def _is_stream(path: str) -> bool:
    """Return whether a path is like /dev/stdout or >(command), which must be written to and not replaced."""
    with suppress(OSError):
        mode = os.lstat(path).st_mode
        folder = os.path.dirname(os.path.abspath(path))
        if folder in ("/dev/fd", "/proc/self/fd"):  # on macOS they are no links, but look like what is open
            return True
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or (stat.S_ISLNK(mode) and folder == "/dev")
    return False


def _write_file(batches: Batches, file: BinaryIO) -> Member:
    """Write the contents of a download of one file, and return its member."""
    member = Member(b"", FileKind.FILE)
    for pieces in batches:
        for piece in pieces:
            if isinstance(piece, Member):
                member = piece
            else:
                file.write(piece)
    return member


def _stage_file(batches: Batches, item: bytes) -> None:
    """Write a download of one file to the hidden name `item`."""
    unnamed = None
    # A file with no name leaves nothing behind even if this process is killed.
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # not every file system has them
            unnamed = os.open(os.path.dirname(item), os.O_TMPFILE | os.O_WRONLY, 0o600)
    with _create_new(item) if unnamed is None else open(unnamed, "wb") as file:
        _finish(file, _write_file(batches, file))
        if unnamed is not None:
            # Only with a descriptor does Python use linkat(), which can follow the link in /proc.
            os.link(f"/proc/self/fd/{unnamed}", item, src_dir_fd=unnamed, follow_symlinks=True)


def _stage_folder(batches: Batches, item: bytes) -> None:
    """Write a download of a folder to the hidden name `item`.

    Every name is created anew, so one that an earlier link has taken fails, however it is spelled.
    """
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
                _hard_link(os.path.join(item, piece.link), path)
            else:
                file = current.enter_context(_create_new(path))
                current.callback(_finish, file, piece)
    for path, member in reversed(folders):
        _set_mode_and_time(path, member)


def _hard_link(earlier: bytes, path: bytes) -> None:
    if os.path.islink(earlier):  # some systems would link to what it leads to
        os.symlink(os.readlink(earlier), path)
    else:
        os.link(earlier, path)


def _create_new(path: bytes) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def _finish(file: BinaryIO, member: Member) -> None:
    file.flush()
    _set_mode_and_time(file.fileno(), member)


def _set_mode_and_time(what: bytes | int, member: Member) -> None:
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


def _hidden_name_in(folder: bytes) -> bytes:
    return os.path.join(folder, (STAGING_PREFIX + os.urandom(6).hex()).encode())


def _check_replaceable(kind: FileKind, path: bytes) -> None:
    """Raise Conflict unless a folder would merge into a real folder, or a non-folder replace another."""
    existing = _kind_at(path)
    if existing is FileKind.OTHER:
        raise Conflict(f"{_quoted(path)} is a device, a FIFO or a socket; choose another destination")
    if existing and (existing is FileKind.FOLDER) != (kind is FileKind.FOLDER):
        raise Conflict(
            f"{_quoted(path)} is a {existing}, which a {kind} can't replace; move it, or choose another place"
        )


def _move_into_place(item: bytes, path: bytes) -> None:
    """Move a staged download to its path, merging into the folders that are there."""
    for source, place in list(_moves(item, path)):  # so a conflict is found before anything is moved
        with _explain_errors("write", place):
            try:
                os.replace(source, place)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                _move_across(source, place)


def _moves(item: bytes, path: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each rename that a merge takes, as its source and its destination."""
    pending = [(item, path)]
    while pending:
        source, place = pending.pop()
        _check_replaceable(_kind_at(source) or FileKind.FILE, place)
        if _kind_at(place) is FileKind.FOLDER:
            pending += (
                (os.path.join(source, name), os.path.join(place, name)) for name in os.listdir(source)
            )
        else:
            yield source, place


def _move_across(source: bytes, place: bytes) -> None:
    """Move something to another file system, which is mounted inside the destination."""
    os.mkdir(near := _hidden_name_in(os.path.dirname(place)), 0o700)
    try:
        os.replace(shutil.move(os.fsdecode(source), os.fsdecode(near + b"/item")), place)
    finally:
        shutil.rmtree(near, ignore_errors=True)


def _kind_at(path: bytes) -> FileKind | None:
    with _explain_errors("write", path):
        try:
            return FileKind.of_mode(os.lstat(path).st_mode)
        except FileNotFoundError:
            return None


@contextmanager
def _explain_errors(verb: str, path: str | bytes) -> Iterator[None]:
    """Turn an OSError in the block into an error that names the path and says what to do."""
    if "\0" in os.fsdecode(path) or not path:
        raise InvalidInput(f"{_quoted(path)} is not a path; write one, such as . for this folder")
    try:
        yield
    except OSError as error:
        cannot = f"can't {verb} {_quoted(path)}: {(error.strerror or str(error)).lower()}"
        if error.errno == errno.ENOENT and verb == "read":
            raise NotFound(f"there is no {_quoted(path)} on this machine; check the path") from None
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise NotAllowed(f"{cannot}; check its permissions") from None
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise LocalFileFailed(f"{cannot}; {'free some space' if full else 'check the path'}") from None


def _quoted(path: str | bytes) -> str:
    return f"'{printable(os.fsdecode(path))}'"
