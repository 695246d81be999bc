"""The client's end of a copy's exchange with the supervisor."""

# RECUT Lists, reads, writes and copies the files of a target. A relative path starts at its working directory.
# RECUT A copy that fails or is interrupted changes nothing. To stop one, raise from its `progress`.
# RECUT From the pieces of a download to this machine's files.
# RECUT All of it is first written under a hidden name. No link that a download could have made is ever followed.

import errno
import io
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import BinaryIO

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import (
    Conflict,
    InvalidInput,
    NotAllowed,
    NotFound,
    RunwatchError,
    SupervisorUnavailable,
    TooLarge,
)
from runwatch.core.model.files import (
    LARGEST_FILE,
    STAGING_PREFIX,
    Copied,
    CopyStarted,
    CopyValidator,
    Download,
    FileKind,
    Folder,
    ListFolder,
    Location,
    Member,
    Piece,
    Upload,
    WriteUpload,
)
from runwatch.core.model.tar import ENCODING, member_of

Progress = Callable[[int, int | None], object]  # bytes done, and their total where it is known
BATCH_BYTES = 1 << 20
MEMBER_BYTES = 512  # what a member counts for in a batch


class Transfer:
    def __init__(self, opened: CopyStarted, total: int | None, progress: Progress | None) -> None:
        self.opened, self._total, self._progress = opened, total, progress
        self._tree = CopyValidator(opened.kind)

    def admit(self, pieces: list[Piece]) -> list[Piece]:
        admitted = self._tree.admit(pieces)
        self._report()
        return admitted

    def copied(self, local_path: str | None) -> Copied:
        tree = self._tree
        return Copied(
            target=self.opened.target,
            path=self.opened.path,
            local_path=local_path,
            kind=tree.kind,
            files=tree.files,
            size=tree.size,
            skipped=tuple(tree.skipped),
        )

    def _report(self) -> None:
        if self._progress:
            done = self._tree.size
            self._progress(done, max(self._total, done) if self._total else None)


class Incoming(Transfer):
    """Iterating gives checked pieces, and ends without an error only if the download is whole."""

    def __init__(self, replies: Iterator[CopyStarted | list[Piece]], progress: Progress | None) -> None:
        opened = next(replies)
        assert isinstance(opened, CopyStarted)
        super().__init__(opened, opened.total, progress)
        self._replies = replies

    def __iter__(self) -> Iterator[list[Piece]]:
        return (self.admit(reply) for reply in self._replies if isinstance(reply, list))


@contextmanager
def receiving(
    client: SupervisorClient, request: Download, progress: Progress | None = None
) -> Iterator[Incoming]:
    with closing(client.stream(request)) as replies:
        incoming = Incoming(replies, progress)
        try:
            yield incoming
        except SupervisorUnavailable:
            raise _supervisor_stopped() from None


def send(
    client: SupervisorClient,
    request: Upload,
    read: Callable[[FileKind], Iterator[Piece]],
    progress: Progress | None = None,
    total: int | None = None,
    local_path: str | None = None,
) -> Copied:
    with closing(client.stream(request)) as replies:
        opened = next(replies)
        outgoing = Transfer(opened, total, progress)
        try:
            for batch, last in _batches(read(opened.kind)):
                if not client.call(WriteUpload(opened.upload, outgoing.admit(batch), last)):
                    next(replies, None)  # which raises the reason
                    raise RunwatchError("the upload ended early, for no known reason; try again")
        except SupervisorUnavailable:
            raise _supervisor_stopped() from None
        next(replies, None)  # it ends once the copy is in place
    return outgoing.copied(local_path)


def _batches(pieces: Iterator[Piece]) -> Iterator[tuple[list[Piece], bool]]:
    """Group pieces into requests, and yield each with whether it is the last."""
    batch: list[Piece] = []
    weight = 0
    for piece in pieces:
        batch.append(piece)
        weight += MEMBER_BYTES if isinstance(piece, Member) else len(piece)
        if weight >= BATCH_BYTES:
            yield batch, False
            batch, weight = [], 0
    yield batch, True


def _supervisor_stopped() -> SupervisorUnavailable:
    return SupervisorUnavailable("the supervisor stopped, so the copy was not finished; try again")


LocalPath = str | os.PathLike[str]


def list_folder(
    client: SupervisorClient,
    target: str,
    path: str = ".",
    *,
    service: str | None = None,
    user: str | None = None,
) -> Folder:
    return client.call(ListFolder(Location(target, path, service, user)))


def read_file(
    client: SupervisorClient,
    target: str,
    path: str,
    *,
    service: str | None = None,
    user: str | None = None,
    head: int | None = None,
) -> bytes:
    """Of at most 10 MiB. With `head`, only so many bytes from the start of a file of any size."""
    most = LARGEST_FILE + 1 if head is None else min(head, LARGEST_FILE + 1)
    request = Download(Location(target, path, service, user), only_file=True, head=most)
    contents = io.BytesIO()
    with receiving(client, request) as incoming:
        if head is None:
            _check_size(incoming.opened.total or 0, "download")
        as_stream(incoming, contents, b"")
    _check_size(contents.tell(), "download")
    return contents.getvalue()


def write_file(
    client: SupervisorClient,
    target: str,
    path: str,
    content: bytes | str,
    *,
    service: str | None = None,
    user: str | None = None,
    mode: int | None = None,
) -> Copied:
    """Of at most 10 MiB; text is written as UTF-8. Without `mode`, a file that exists keeps its own."""
    data = content.encode() if isinstance(content, str) else content
    _check_size(len(data), "upload")
    request = Upload(Location(target, path, service, user), FileKind.FILE)
    pieces = one_file(io.BytesIO(data), Member(b"", FileKind.FILE, mode))
    return send(client, request, lambda _: pieces)


def upload(
    client: SupervisorClient,
    source: LocalPath | BinaryIO,
    target: str,
    path: str,
    *,
    service: str | None = None,
    user: str | None = None,
    progress: Progress | None = None,
) -> Copied:
    """By the rules of `cp -R`. A stream is a file's contents, or a tar archive where `path` is a folder."""
    location = Location(target, path, service, user)
    if not isinstance(source, str | os.PathLike):

        def read(kind: FileKind) -> Iterator[Piece]:
            if kind is FileKind.FILE:
                return one_file(source, Member(b"", FileKind.FILE))
            pass  # RECUT

            return read_archive(source)

        return send(client, Upload(location), read, progress)
    local = LocalSource(os.fspath(source))
    total = local.total() if progress else None
    with closing(local.pieces()) as pieces:
        request = Upload(location, local.kind, local.name)
        return send(client, request, lambda _: pieces, progress, total, local.path)


def download(
    client: SupervisorClient,
    target: str,
    path: str,
    destination: LocalPath | BinaryIO,
    *,
    service: str | None = None,
    user: str | None = None,
    progress: Progress | None = None,
) -> Copied:
    """By the rules of `cp -R`. A stream gets a file's contents, or a folder as a tar archive."""
    request = Download(Location(target, path, service, user), measure=progress is not None)
    name = name_of(path)
    with receiving(client, request, progress) as incoming:
        if not isinstance(destination, str | os.PathLike):
            as_stream(incoming, destination, (name or ".").encode())
            return incoming.copied(None)
        local = LocalDestination(os.fspath(destination), name, incoming.opened.kind)
        local.write(incoming)
        return incoming.copied(local.path)


def _check_size(size: int, remedy: str) -> None:
    if size > LARGEST_FILE:
        raise TooLarge(
            f"the file is over the limit of {LARGEST_FILE >> 20} MiB for one request;"
            f" {remedy} it, or use `runwatch cp`"
        )


class LocalFileFailed(RunwatchError):
    code = "local_file_failed"


def shown(path: str | bytes) -> str:
    return f"'{printable(os.fsdecode(path))}'"


@contextmanager
def explained(verb: str, path: str | bytes) -> Iterator[None]:
    if "\0" in os.fsdecode(path) or not path:
        raise InvalidInput(f"{shown(path)} is not a path; write one, such as . for this folder")
    try:
        yield
    except OSError as error:
        cannot = f"can't {verb} {shown(path)}: {(error.strerror or str(error)).lower()}"
        if error.errno == errno.ENOENT and verb == "read":
            raise NotFound(f"there is no {shown(path)} on this machine; check the path") from None
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise NotAllowed(f"{cannot}; check its permissions") from None
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise LocalFileFailed(f"{cannot}; {'free some space' if full else 'check the path'}") from None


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


class LocalSource:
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


def hidden_in(folder: bytes) -> bytes:
    return os.path.join(folder, (STAGING_PREFIX + os.urandom(6).hex()).encode())


def check_fits(kind: FileKind, path: bytes) -> None:
    """A folder merges into a real folder. Anything else replaces a file or a link."""
    there = _kind(path)
    if there is FileKind.OTHER:
        raise Conflict(f"{shown(path)} is a device, a FIFO or a socket; choose another destination")
    if there and (there is FileKind.FOLDER) != (kind is FileKind.FOLDER):
        raise Conflict(
            f"{shown(path)} is a {there}, which a {kind} can't replace; move it, or choose another place"
        )


def move_in(item: bytes, path: bytes) -> None:
    for source, place in list(_moves(item, path)):  # so a conflict is found before anything is moved
        with explained("write", place):
            try:
                os.replace(source, place)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                _move_across(source, place)


def _moves(item: bytes, path: bytes) -> Iterator[tuple[bytes, bytes]]:
    waiting = [(item, path)]
    while waiting:
        source, place = waiting.pop()
        check_fits(_kind(source) or FileKind.FILE, place)
        if _kind(place) is FileKind.FOLDER:
            waiting += (
                (os.path.join(source, name), os.path.join(place, name)) for name in os.listdir(source)
            )
        else:
            yield source, place


def _move_across(source: bytes, place: bytes) -> None:
    """To another file system, mounted inside the destination."""
    os.mkdir(near := hidden_in(os.path.dirname(place)), 0o700)
    try:
        os.replace(shutil.move(os.fsdecode(source), os.fsdecode(near + b"/item")), place)
    finally:
        shutil.rmtree(near, ignore_errors=True)


def _kind(path: bytes) -> FileKind | None:
    with explained("write", path):
        try:
            return FileKind.of_mode(os.lstat(path).st_mode)
        except FileNotFoundError:
            return None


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


class LocalDestination:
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


def read_archive(stream: BinaryIO) -> Iterator[Piece]:
    """It may be compressed, and may leave its folders out."""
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
