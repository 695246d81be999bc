"""The client's end of a copy's exchange with the supervisor."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from runwatch.core.client.blocking import Client
from runwatch.core.client.piping import Bulk, Spout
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

    def admit_contents(self, size: int) -> None:
        self._tree.admit_contents(size)
        self._report()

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
    read: Callable[[FileKind], Iterator[Piece | Bulk]],
    progress: Progress | None = None,
    total: int | None = None,
    local_path: str | None = None,
) -> Copied:
    with closing(client.stream(request)) as replies:
        opened = next(replies)
        outgoing = Transfer(opened, total, progress)
        spout = Spout(client.paths.pipes_dir / opened.upload if opened.has_pipe else None)
        try:
            for batch, bulk, last in _batches(read(opened.kind), spout):
                write = WriteUpload(opened.upload, outgoing.admit(batch), last, bulk.size if bulk else 0)
                if not client.call(write):
                    next(replies, None)  # which raises the reason
                    raise RunwatchError("the upload ended early, for no known reason; try again")
                for size in spout.pour(bulk) if bulk else ():
                    outgoing.admit_contents(size)
        except SupervisorUnavailable:
            raise _supervisor_stopped() from None
        finally:
            spout.close()
        next(replies, None)  # it ends once the copy is in place
    return outgoing.copied(local_path)


def _batches(pieces: Iterator[Piece | Bulk], spout: Spout) -> Iterator[tuple[list[Piece], Bulk | None, bool]]:
    """Each with what follows it through the pipe, and whether it is the last."""
    batch: list[Piece] = []
    weight = 0
    for piece in pieces:
        bulk = None
        if not isinstance(piece, Bulk):
            batch.append(piece)
            weight += MEMBER_BYTES if isinstance(piece, Member) else len(piece)
        elif spout.ready():
            bulk = piece
        if bulk or weight >= BATCH_BYTES:
            yield batch, bulk, False
            batch, weight = [], 0
    yield batch, None, True


def _supervisor_stopped() -> SupervisorUnavailable:
    return SupervisorUnavailable("the supervisor stopped, so the copy was not finished; try again")
