"""The client's end of a copy's exchange with the supervisor."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from runwatch.core.client.blocking import Client
from runwatch.core.model.errors import RunwatchError, SupervisorUnavailable
from runwatch.core.model.files import (
    Copied,
    CopyStarted,
    CopyValidator,
    Download,
    FileKind,
    Member,
    Piece,
    Upload,
    WriteUpload,
)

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
def receiving(client: Client, request: Download, progress: Progress | None = None) -> Iterator[Incoming]:
    with closing(client.stream(request)) as replies:
        incoming = Incoming(replies, progress)
        try:
            yield incoming
        except SupervisorUnavailable:
            raise _supervisor_stopped() from None


def send(
    client: Client,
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
