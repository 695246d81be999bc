"""What receive.sh reads, for each of its forms."""

# RECUT Writes a file or a folder in a target, as a command there would.
# RECUT One script guards a hidden folder, and another fills it. To the second a break looks like the end of its
# RECUT input, so only a line to the first puts the copy in place.

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import cast

from runwatch.core.files.engine_upload import EngineUpload, stage_by_engine
from runwatch.core.files.reader import UnexpectedEnd
from runwatch.core.files.scripts import CannotRun, Script, TargetPath, run_scripts
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.files import (
    STAGING_PREFIX,
    CopyValidator,
    FileKind,
    Member,
    Piece,
    Upload,
    WriteUpload,
)
from runwatch.core.model.tar import TarWriter

LATEST_STAMP = 253_402_300_799  # `touch` takes four digits for a year


class OneFile:
    member: Member | None = None

    def pack(self, pieces: list[Piece]) -> bytes:
        self.member = next((piece for piece in pieces if isinstance(piece, Member)), self.member)
        return b"".join(piece for piece in pieces if not isinstance(piece, Member))

    def ending(self) -> bytes:
        return b""


class Walk:
    def pack(self, pieces: list[Piece]) -> bytes:
        return b"".join(_line(piece) if isinstance(piece, Member) else piece for piece in pieces)

    def ending(self) -> bytes:
        return b""


Form = OneFile | TarWriter | Walk


def opening(form: Form, folder: bytes) -> bytes:
    name = {OneFile: "file", TarWriter: "archive", Walk: "walk"}[type(form)]
    return f"{name} {_escaped(folder)}\n".encode()


def stamp(seconds: float) -> str:
    """For `touch -t`, in UTC."""
    return time.strftime("%Y%m%d%H%M.%S", time.gmtime(min(max(seconds, 0), LATEST_STAMP)))


def _line(member: Member) -> bytes:
    link = b"item/" + member.link if member.kind is FileKind.HARD_LINK else member.link
    names = map(_escaped, (b"item/" + member.path, link))
    modified = stamp(time.time() if member.modified is None else member.modified)
    return f"{member.kind} {member.permissions:o} {modified} {member.size or 0} {' '.join(names)}\n".encode()


def _escaped(name: bytes) -> str:
    """For `printf %b`."""
    return "".join(f"\\0{byte:03o}" for byte in name)


class ScriptUpload:
    def __init__(self, guard: Script, receiver: Script, kind: FileKind, folder: bytes, has_tar: bool) -> None:
        self.place, self.tree = guard.place, CopyValidator(kind)
        self._guard, self._receiver, self._folder = guard, receiver, folder
        self._all_sent = False
        self._form: Form = OneFile() if kind is FileKind.FILE else TarWriter(b"item") if has_tar else Walk()

    async def fill(self, writes: AsyncGenerator[WriteUpload]) -> None:
        feeding = asyncio.create_task(self._feed(writes))
        answer = asyncio.create_task(self._receiver.expect("received"))
        try:
            await asyncio.wait([feeding, answer], return_when=asyncio.FIRST_COMPLETED)
            if feeding.done():
                feeding.result()
            await answer
        except UnexpectedEnd:
            await self._receiver.process.confirm_started()
            raise
        finally:
            feeding.cancel()
            answer.cancel()
            await asyncio.gather(feeding, answer, return_exceptions=True)
        if not self._all_sent:
            raise UnexpectedEnd

    async def commit(self) -> None:
        top = self._form.member if isinstance(self._form, OneFile) else None
        mode = "-" if top is None or top.mode is None else f"{top.permissions:o}"
        time = "-" if top is None or top.modified is None else stamp(top.modified)
        await self._guard.process.write(f"{self.tree.size} {mode} {time}\n".encode())
        await self._guard.expect("placed")

    async def _feed(self, writes: AsyncGenerator[WriteUpload]) -> None:
        receiver = self._receiver
        with suppress(HostUnreachable):  # the receiver has ended, and its answer says why
            await receiver.process.write(opening(self._form, self._folder))
            async for write in writes:
                admitted = self.tree.admit(write.pieces)
                # Most batches of a large file are one piece, which every host can send without a copy.
                alone = len(admitted) == 1 and isinstance(admitted[0], memoryview)
                if data := cast(bytes, admitted[0]) if alone else self._form.pack(admitted):
                    await receiver.process.write(data)
            self.tree.check_whole()
            self._all_sent = True
            if ending := self._form.ending():
                await receiver.process.write(ending)
            await receiver.process.close_stdin()


@asynccontextmanager
async def stage_upload(
    place: TargetPath, request: Upload, state_dir: Path
) -> AsyncIterator[ScriptUpload | EngineUpload]:
    """Unless the block commits it, the target is left as it was."""
    async with AsyncExitStack() as stack:
        staged: ScriptUpload | EngineUpload
        try:
            staged = await stack.enter_async_context(_stage_by_script(place, request))
        except CannotRun as why:
            staged = await stack.enter_async_context(stage_by_engine(place, request, why, state_dir))
        yield staged


@asynccontextmanager
async def _stage_by_script(place: TargetPath, request: Upload) -> AsyncIterator[ScriptUpload]:
    arguments = (place.path, request.kind or "", request.name or "", STAGING_PREFIX + secrets.token_hex(6))
    # Both start at once, since a start is most of what a small upload takes.
    async with run_scripts(place, ("place stage", *arguments), ("receive", "")) as (guard, receiver):
        kind, path, has_tar = [await guard.reader.text() for _ in range(3)]
        guard.place = receiver.place = place.at(path)
        folder = await guard.reader.field()
        try:
            yield ScriptUpload(
                guard, receiver, FileKind.FILE if kind == "file" else FileKind.FOLDER, folder, bool(has_tar)
            )
        except Exception:
            receiver.process.close()
            await guard.leave()
            raise
