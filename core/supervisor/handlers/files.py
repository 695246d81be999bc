"""Copies under way, and their entries in the audit trail: paths and sizes, never contents."""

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


async def find_place(session: Session, location: Location) -> TargetPath:
    for what, text in (("the path", location.path), ("--user", location.user or "")):
        if "\0" in text or len(text) > LONGEST_PATH:
            raise InvalidInput(f"{what} has a NUL or over {LONGEST_PATH:,} characters; correct it")
    return TargetPath(
        *await session.find_target(location.target, location.service), location.path, location.user
    )


class _CopyAudit:
    """A copy is refused, or it is accepted before a byte moves and later done, failed or cancelled."""

    def __init__(self, session: Session, action: str, location: Location) -> None:
        self._session, self._location = session, location
        self._event = session.caller.event(action, "accepted", target=location.target[:LONGEST_PATH])
        self._path = location.path[:LONGEST_PATH]
        self._tree: CopyValidator | None = None
        self.done = False

    async def find_place(self) -> TargetPath:
        place = await find_place(self._session, self._location)
        self._event = replace(self._event, target=place.target.target)
        return place

    async def accept(self, path: str, tree: CopyValidator) -> None:
        self._path = path[:LONGEST_PATH]
        await record(self._session.services.database, replace(self._event, detail=self._subject()))
        self._tree = tree

    async def end(self, error: BaseException | None) -> None:
        reason = f": {error.message}" if isinstance(error, RunwatchError) else ""
        if not (tree := self._tree):
            if not reason:
                return
            outcome, amount = "refused", ""
            if isinstance(error, RunwatchError):
                error.audited = True
        else:
            outcome = "done" if self.done else "failed" if isinstance(error, Exception) else "cancelled"
            amount = f", {'' if self.done else 'after '}{tree.size} bytes"
            if tree.kind is FileKind.FOLDER:
                amount += f" in {tree.files} file{'s' * (tree.files != 1)}"
        event = replace(self._event, outcome=outcome, detail=self._subject() + amount + reason)
        await record_if_possible(self._session.services.database, event, urgent=bool(tree))

    def _subject(self) -> str:
        return (self._path or ".") + (f" as {self._location.user[:256]}" if self._location.user else "")


@asynccontextmanager
async def audited(session: Session, action: str, location: Location) -> AsyncIterator[_CopyAudit]:
    copy = _CopyAudit(session, action, location)
    try:
        yield copy
    except BaseException as error:
        await copy.end(error)
        raise
    await copy.end(None)


BATCH_BYTES = 256 << 10
MEMBER_BYTES = 512  # what a member counts for in a batch


class _Inlet:
    """Holds one request, so that a client reads its next piece while the last is written."""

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


_inlets: dict[tuple[str, str], _Inlet] = {}  # by principal and name


@handles(ListFolder)
async def list_folder(session: Session, request: ListFolder) -> Folder:
    return await listing.list_folder(await find_place(session, request.location))


@handles(Download)
async def send(session: Session, request: Download) -> AsyncGenerator[CopyStarted | list[Piece], None]:
    async with (
        audited(session, "file.download", request.location) as copy,
        aclosing(download(await copy.find_place(), request)) as source,
    ):
        opened = await anext(source)
        assert isinstance(opened, CopyStarted)
        tree = CopyValidator(opened.kind)
        await copy.accept(opened.path, tree)
        yield opened
        batch: list[Piece] = []
        weight = 0
        left = request.head if opened.kind is FileKind.FILE else None
        async for piece in source:
            assert not isinstance(piece, CopyStarted)
            if left is not None and isinstance(piece, memoryview):
                piece = piece[: max(left, 0)]
                left -= len(piece)
            tree.admit([piece])
            batch.append(piece)
            weight += MEMBER_BYTES if isinstance(piece, Member) else len(piece)
            if left is not None and left <= 0:
                break
            if weight >= BATCH_BYTES:
                yield batch
                batch, weight = [], 0
        else:
            tree.check_whole()
        yield batch
        copy.done = True


@handles(Upload)
async def receive(session: Session, request: Upload) -> AsyncGenerator[CopyStarted, None]:
    paths, name = session.services.paths, secrets.token_hex(8)
    key, inlet = (session.caller.principal, name), _Inlet()
    async with audited(session, "file.upload", request.location) as copy:
        place = await copy.find_place()
        await session.services.hosts.require_writable(place.host)
        _check(request)
        async with stage_upload(place, request, paths.state_dir) as staged:
            await copy.accept(staged.place.path, staged.tree)
            _inlets[key] = inlet
            try:
                yield CopyStarted(place.target.target, staged.place.path, staged.tree.kind, upload=name)
                await staged.fill(inlet.writes())
            finally:
                _inlets.pop(key).close()
            # The target carries on from here whoever leaves, so the trail must wait for the outcome.
            committing = asyncio.create_task(staged.commit())
            try:
                await asyncio.shield(committing)
            finally:
                await asyncio.wait([committing], timeout=5 if session.services.shutdown.is_set() else None)
                copy.done = not committing.cancel() and not committing.exception()


@handles(WriteUpload, needs_settings=False)
async def write_upload(session: Session, request: WriteUpload) -> bool:
    if inlet := _inlets.get((session.caller.principal, request.upload)):
        await inlet.requests.put(request)
    return inlet is not None


def _check(request: Upload) -> None:
    if request.kind not in (None, FileKind.FILE, FileKind.FOLDER):
        raise InvalidInput(f"a {request.kind} can't be uploaded; send a file or a folder")
    name = request.name
    if name is not None and (name in ("", ".", "..") or "/" in name or "\0" in name or len(name) > 255):
        raise InvalidInput("that is not the name of a file; give one without a folder")
