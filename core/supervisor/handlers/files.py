"""Lists folders, and passes on the pieces of copies. Only the client touches its own machine's files."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing

from runwatch.core.files import listing
from runwatch.core.files.download import download
from runwatch.core.files.upload import staging
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.files import (
    CopyStarted,
    CopyValidator,
    Download,
    FileKind,
    Folder,
    ListFolder,
    Member,
    Piece,
    Upload,
    WriteUpload,
)
from runwatch.core.supervisor.copies import audited, find_place
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session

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
        async with staging(place, request, paths.state_dir) as staged:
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
