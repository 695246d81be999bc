"""Lists, reads, writes and copies the files of a target. A relative path starts at its working directory.

A copy that fails or is interrupted changes nothing. To stop one, raise from its `progress`. This is the
exchange with the supervisor; `local_files.py` reads and writes this machine's side.
"""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import BinaryIO

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.local_files import (
    LocalDestination,
    LocalSource,
    copy_name,
    file_pieces,
    read_archive,
    write_to_stream,
)
from runwatch.core.model.errors import (
    RunwatchError,
    SupervisorUnavailable,
    TooLarge,
)
from runwatch.core.model.files import (
    LARGEST_FILE,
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

Progress = Callable[[int, int | None], object]  # bytes done, and their total where it is known
BATCH_BYTES = 256 << 10  # larger requests cost the supervisor more in fresh memory than they save
MEMBER_BYTES = 512  # what a member counts for in a batch

LocalPath = str | os.PathLike[str]


def list_folder(
    client: SupervisorClient,
    target: str,
    path: str = ".",
    *,
    service: str | None = None,
    user: str | None = None,
) -> Folder:
    """List what is in a folder of a target."""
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
    """Return a file of at most 10 MiB. With `head`, return only so many bytes from the start of any file."""
    limit = LARGEST_FILE + 1 if head is None else min(head, LARGEST_FILE + 1)
    request = Download(Location(target, path, service, user), only_file=True, head=limit)
    contents = io.BytesIO()
    with _downloading(client, request) as transfer:
        if head is None:
            _check_size(transfer.started.total or 0, "download")
        write_to_stream(transfer, FileKind.FILE, contents, b"")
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
    """Write a file of at most 10 MiB; text goes as UTF-8. Without `mode`, an existing file keeps its own."""
    data = content.encode() if isinstance(content, str) else content
    _check_size(len(data), "upload")
    request = Upload(Location(target, path, service, user), FileKind.FILE)
    pieces = file_pieces(io.BytesIO(data), Member(b"", FileKind.FILE, mode))
    return _upload(client, request, lambda _: pieces)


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
    """Copy into a target by the rules of `cp -R`.

    A stream is a file's contents, or a tar archive where `path` is a folder.
    """
    location = Location(target, path, service, user)
    if not isinstance(source, str | os.PathLike):

        def read(kind: FileKind) -> Iterator[Piece]:
            if kind is FileKind.FILE:
                return file_pieces(source, Member(b"", FileKind.FILE))

            return read_archive(source)

        return _upload(client, Upload(location), read, progress)
    local = LocalSource(os.fspath(source))
    total = local.total() if progress else None
    with closing(local.pieces()) as pieces:
        request = Upload(location, local.kind, local.name)
        return _upload(client, request, lambda _: pieces, progress, total, local.path)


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
    """Copy out of a target by the rules of `cp -R`.

    A stream gets a file's contents, or a folder as a tar archive.
    """
    request = Download(Location(target, path, service, user), measure=progress is not None)
    name = copy_name(path)
    with _downloading(client, request, progress) as transfer:
        if not isinstance(destination, str | os.PathLike):
            write_to_stream(transfer, transfer.started.kind, destination, (name or ".").encode())
            return transfer.copied(None)
        local = LocalDestination(os.fspath(destination), name, transfer.started.kind)
        local.write(transfer)
        return transfer.copied(local.path)


def _check_size(size: int, remedy: str) -> None:
    if size > LARGEST_FILE:
        raise TooLarge(
            f"the file is over the limit of {LARGEST_FILE >> 20} MiB for one request;"
            f" {remedy} it, or use `runwatch cp`"
        )


class _Transfer:
    """Validates and counts the pieces of one copy, and reports its progress."""

    def __init__(self, started: CopyStarted, total: int | None, progress: Progress | None) -> None:
        self.started, self._total, self._progress = started, total, progress
        self._validator = CopyValidator(started.kind)

    def admit(self, pieces: list[Piece]) -> list[Piece]:
        admitted = self._validator.admit(pieces)
        self._report()
        return admitted

    def copied(self, local_path: str | None) -> Copied:
        validator = self._validator
        return Copied(
            target=self.started.target,
            path=self.started.path,
            local_path=local_path,
            kind=validator.kind,
            files=validator.files,
            size=validator.size,
            skipped=tuple(validator.skipped),
        )

    def _report(self) -> None:
        if self._progress:
            done = self._validator.size
            self._progress(done, max(self._total, done) if self._total else None)


class _Download(_Transfer):
    """A download under way. Iterating yields validated pieces, and raises unless all of them come."""

    def __init__(self, replies: Iterator[CopyStarted | list[Piece]], progress: Progress | None) -> None:
        started = next(replies)
        assert isinstance(started, CopyStarted)
        super().__init__(started, started.total, progress)
        self._replies = replies

    def __iter__(self) -> Iterator[list[Piece]]:
        return (self.admit(reply) for reply in self._replies if isinstance(reply, list))


@contextmanager
def _downloading(
    client: SupervisorClient, request: Download, progress: Progress | None = None
) -> Iterator[_Download]:
    with closing(client.stream(request)) as replies:
        transfer = _Download(replies, progress)
        try:
            yield transfer
        except SupervisorUnavailable:
            raise _supervisor_stopped() from None


def _upload(
    client: SupervisorClient,
    request: Upload,
    read: Callable[[FileKind], Iterator[Piece]],
    progress: Progress | None = None,
    total: int | None = None,
    local_path: str | None = None,
) -> Copied:
    """Carry out an upload. `read` is told whether the target expects a file or a folder."""
    with closing(client.stream(request)) as replies:
        started = next(replies)
        transfer = _Transfer(started, total, progress)
        try:
            for batch, last in _batches(read(started.kind)):
                if not client.call(WriteUpload(started.upload, transfer.admit(batch), last)):
                    next(replies, None)  # which raises the reason
                    raise RunwatchError("the upload ended early, for no known reason; try again")
        except SupervisorUnavailable:
            raise _supervisor_stopped() from None
        next(replies, None)  # it ends once the copy is in place
    return transfer.copied(local_path)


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
