"""Lists folders, relays the pieces of copies, and audits each copy's path and size, never its contents.

Only the client touches its own machine's files.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from msgspec.structs import replace

from runwatch.core.access import record, record_if_possible
from runwatch.core.files import listing
from runwatch.core.files.download import download
from runwatch.core.files.scripts import TargetPath
from runwatch.core.files.upload import stage_upload
from runwatch.core.model.errors import InvalidInput, RunwatchError
from runwatch.core.model.files import (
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
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session

LONGEST_PATH = 4096

BATCH_BYTES = 256 << 10
MEMBER_BYTES = 512  # what a member counts for in a batch


@handles(ListFolder)
async def list_folder(session: Session, request: ListFolder) -> Folder:
    return await listing.list_folder(await _find_path(session, request.location))


@handles(Download)
async def download_files(
    session: Session, request: Download
) -> AsyncGenerator[CopyStarted | list[Piece], None]:
    """Yield what is being copied, and then its pieces in batches."""
    async with (
        _audit_copy(session, "file.download", request.location) as audit,
        aclosing(download(await audit.find_path(), request)) as source,
    ):
        started = await anext(source)
        assert isinstance(started, CopyStarted)
        validator = CopyValidator(started.kind)
        await audit.accept(started.path, validator)
        yield started
        batch: list[Piece] = []
        weight = 0
        left = request.head if started.kind is FileKind.FILE else None
        async for piece in source:
            assert not isinstance(piece, CopyStarted)
            if left is not None and isinstance(piece, memoryview):
                piece = piece[: max(left, 0)]
                left -= len(piece)
            validator.admit([piece])
            batch.append(piece)
            weight += MEMBER_BYTES if isinstance(piece, Member) else len(piece)
            if left is not None and left <= 0:
                break
            if weight >= BATCH_BYTES:
                yield batch
                batch, weight = [], 0
        else:
            validator.check_whole()
        yield batch
        audit.done = True


@handles(Upload)
async def upload_files(session: Session, request: Upload) -> AsyncGenerator[CopyStarted, None]:
    """Yield the id that WriteUpload takes, and end once the copy is in place."""
    paths, name = session.services.paths, secrets.token_hex(8)
    key, queue = (session.caller.principal, name), _WriteQueue()
    async with _audit_copy(session, "file.upload", request.location) as audit:
        target_path = await audit.find_path()
        await session.services.hosts.require_writable(target_path.host)
        _check_upload(request)
        async with stage_upload(target_path, request, paths.state_dir) as staged:
            await audit.accept(staged.location.path, staged.validator)
            _write_queues[key] = queue
            try:
                yield CopyStarted(
                    target_path.target.target, staged.location.path, staged.validator.kind, upload=name
                )
                await staged.fill(queue.writes())
            finally:
                _write_queues.pop(key).close()
            # The target carries on from here whoever leaves, so the trail must wait for the outcome.
            committing = asyncio.create_task(staged.commit())
            try:
                await asyncio.shield(committing)
            finally:
                await asyncio.wait([committing], timeout=5 if session.services.shutdown.is_set() else None)
                audit.done = not committing.cancel() and not committing.exception()


@handles(WriteUpload, needs_settings=False)
async def write_upload(session: Session, request: WriteUpload) -> bool:
    """Queue the next pieces of an upload. Return false if it has ended, in which case its feed says why."""
    if queue := _write_queues.get((session.caller.principal, request.upload)):
        await queue.requests.put(request)
    return queue is not None


async def _find_path(session: Session, location: Location) -> TargetPath:
    """Check a location's text, and look its target up."""
    for what, text in (("the path", location.path), ("--user", location.user or "")):
        if "\0" in text or len(text) > LONGEST_PATH:
            raise InvalidInput(f"{what} has a NUL or over {LONGEST_PATH:,} characters; correct it")
    return TargetPath(
        *await session.find_target(location.target, location.service), location.path, location.user
    )


def _check_upload(request: Upload) -> None:
    if request.kind not in (None, FileKind.FILE, FileKind.FOLDER):
        raise InvalidInput(f"a {request.kind} can't be uploaded; send a file or a folder")
    name = request.name
    if name is not None and (name in ("", ".", "..") or "/" in name or "\0" in name or len(name) > 255):
        raise InvalidInput("that is not the name of a file; give one without a folder")


class _WriteQueue:
    """Passes an upload its WriteUpload requests. It holds one, so the client reads on during a write."""

    def __init__(self) -> None:
        self.requests: asyncio.Queue[WriteUpload] = asyncio.Queue(1)

    async def writes(self) -> AsyncGenerator[WriteUpload]:
        while True:
            request = await self.requests.get()
            yield request
            if request.end:
                return

    def close(self) -> None:
        if self.requests.full():  # a writer may be waiting for room
            self.requests.get_nowait()


_write_queues: dict[tuple[str, str], _WriteQueue] = {}  # by principal and upload id


class _CopyAudit:
    """The audit entries of one copy.

    A copy is refused, or it is accepted before a byte moves and later is done, failed or cancelled.
    """

    def __init__(self, session: Session, action: str, location: Location) -> None:
        self._session, self._location = session, location
        self._event = session.caller.event(action, "accepted", target=location.target[:LONGEST_PATH])
        self._path = location.path[:LONGEST_PATH]
        self._validator: CopyValidator | None = None
        self.done = False

    async def find_path(self) -> TargetPath:
        target_path = await _find_path(self._session, self._location)
        self._event = replace(self._event, target=target_path.target.target)
        return target_path

    async def accept(self, path: str, validator: CopyValidator) -> None:
        """Record that the copy begins. If that can't be recorded this raises, and nothing is copied."""
        self._path = path[:LONGEST_PATH]
        await record(self._session.services.database, replace(self._event, detail=self._subject()))
        self._validator = validator

    async def end(self, error: BaseException | None) -> None:
        """Record how the copy ended."""
        reason = f": {error.message}" if isinstance(error, RunwatchError) else ""
        if not (validator := self._validator):
            if not reason:
                return
            outcome, amount = "refused", ""
            if isinstance(error, RunwatchError):
                error.audited = True
        else:
            outcome = "done" if self.done else "failed" if isinstance(error, Exception) else "cancelled"
            amount = f", {'' if self.done else 'after '}{validator.size} bytes"
            if validator.kind is FileKind.FOLDER:
                amount += f" in {validator.files} file{'s' * (validator.files != 1)}"
        event = replace(self._event, outcome=outcome, detail=self._subject() + amount + reason)
        await record_if_possible(self._session.services.database, event, urgent=bool(validator))

    def _subject(self) -> str:
        return (self._path or ".") + (f" as {self._location.user[:256]}" if self._location.user else "")


@asynccontextmanager
async def _audit_copy(session: Session, action: str, location: Location) -> AsyncIterator[_CopyAudit]:
    audit = _CopyAudit(session, action, location)
    try:
        yield audit
    except BaseException as error:
        await audit.end(error)
        raise
    await audit.end(None)
