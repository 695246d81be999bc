"""Writes a file or a folder in a target, as a command there would.

stage.sh makes a hidden folder, and receive.sh fills it. To receive.sh a break looks like the end of its
input, so only a line to stage.sh puts the copy in place.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import cast

from runwatch.core.files.engine_upload import EngineUpload, stage_by_engine
from runwatch.core.files.reader import UnexpectedEnd
from runwatch.core.files.scripts import CannotRunScripts, Script, TargetPath, run_scripts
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

LATEST_TOUCH_TIME = 253_402_300_799  # `touch` takes four digits for a year


@asynccontextmanager
async def stage_upload(
    location: TargetPath, request: Upload, state_dir: Path
) -> AsyncIterator["ScriptUpload | EngineUpload"]:
    """Begin an upload, by scripts or else by the engine. Unless the block commits it, nothing is changed."""
    async with AsyncExitStack() as stack:
        staged: ScriptUpload | EngineUpload
        try:
            staged = await stack.enter_async_context(_stage_by_script(location, request))
        except CannotRunScripts as why:
            staged = await stack.enter_async_context(stage_by_engine(location, request, why, state_dir))
        yield staged


@asynccontextmanager
async def _stage_by_script(location: TargetPath, request: Upload) -> AsyncIterator["ScriptUpload"]:
    arguments = (location.path, request.kind or "", request.name or "", STAGING_PREFIX + secrets.token_hex(6))
    # Both start at once, since a start is most of what a small upload takes.
    async with run_scripts(location, ("place stage", *arguments), ("receive", "")) as (stager, receiver):
        kind, path, has_tar = [await stager.reader.text() for _ in range(3)]
        stager.location = receiver.location = location.at(path)
        folder = await stager.reader.field()
        try:
            yield ScriptUpload(
                stager, receiver, FileKind.FILE if kind == "file" else FileKind.FOLDER, folder, bool(has_tar)
            )
        except Exception:
            receiver.process.close()
            await stager.finish()
            raise


class ScriptUpload:
    """An upload into a hidden folder of the target: `fill` it, and then `commit` it."""

    def __init__(
        self, stager: Script, receiver: Script, kind: FileKind, folder: bytes, has_tar: bool
    ) -> None:
        self.location, self.validator = stager.location, CopyValidator(kind)
        self._stager, self._receiver, self._folder = stager, receiver, folder
        self._all_sent = False
        self._encoder: _Encoder = (
            _FileEncoder() if kind is FileKind.FILE else TarWriter(b"item") if has_tar else _WalkEncoder()
        )

    async def fill(self, writes: AsyncGenerator[WriteUpload]) -> None:
        """Send the client's pieces to receive.sh, and return once it has them all."""
        sending = asyncio.create_task(self._send(writes))
        answer = asyncio.create_task(self._receiver.expect("received"))
        try:
            await asyncio.wait([sending, answer], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
            await answer
        except UnexpectedEnd:
            await self._receiver.process.confirm_started()
            raise
        finally:
            sending.cancel()
            answer.cancel()
            await asyncio.gather(sending, answer, return_exceptions=True)
        if not self._all_sent:
            raise UnexpectedEnd

    async def commit(self) -> None:
        """Have stage.sh check the size, set a single file's mode and time, and move the copy into place."""
        top = self._encoder.member if isinstance(self._encoder, _FileEncoder) else None
        mode = "-" if top is None or top.mode is None else f"{top.permissions:o}"
        time = "-" if top is None or top.modified is None else _touch_time(top.modified)
        await self._stager.process.write(f"{self.validator.size} {mode} {time}\n".encode())
        await self._stager.expect("placed")

    async def _send(self, writes: AsyncGenerator[WriteUpload]) -> None:
        receiver = self._receiver
        with suppress(HostUnreachable):  # the receiver has ended, and its answer says why
            await receiver.process.write(_first_line(self._encoder, self._folder))
            async for write in writes:
                admitted = self.validator.admit(write.pieces)
                # Most batches of a large file are one piece, which every host can send without a copy.
                alone = len(admitted) == 1 and isinstance(admitted[0], memoryview)
                if data := cast(bytes, admitted[0]) if alone else self._encoder.pack(admitted):
                    await receiver.process.write(data)
            self.validator.check_whole()
            self._all_sent = True
            if ending := self._encoder.ending():
                await receiver.process.write(ending)
            await receiver.process.close_stdin()


class _FileEncoder:
    """Encodes one file for receive.sh, as its bare contents."""

    member: Member | None = None

    def pack(self, pieces: list[Piece]) -> bytes:
        self.member = next((piece for piece in pieces if isinstance(piece, Member)), self.member)
        return b"".join(piece for piece in pieces if not isinstance(piece, Member))

    def ending(self) -> bytes:
        return b""


class _WalkEncoder:
    """Encodes a folder for an image with no tar: a line for each member, and then a file's contents."""

    def pack(self, pieces: list[Piece]) -> bytes:
        return b"".join(_walk_line(piece) if isinstance(piece, Member) else piece for piece in pieces)

    def ending(self) -> bytes:
        return b""


_Encoder = _FileEncoder | TarWriter | _WalkEncoder


def _first_line(encoder: _Encoder, folder: bytes) -> bytes:
    """Return the line that tells receive.sh the encoding and the hidden folder."""
    name = {_FileEncoder: "file", TarWriter: "archive", _WalkEncoder: "walk"}[type(encoder)]
    return f"{name} {_escaped(folder)}\n".encode()


def _walk_line(member: Member) -> bytes:
    link = b"item/" + member.link if member.kind is FileKind.HARD_LINK else member.link
    names = map(_escaped, (b"item/" + member.path, link))
    modified = _touch_time(time.time() if member.modified is None else member.modified)
    return f"{member.kind} {member.permissions:o} {modified} {member.size or 0} {' '.join(names)}\n".encode()


def _touch_time(seconds: float) -> str:
    """Format a time for `touch -t`, in UTC."""
    return time.strftime("%Y%m%d%H%M.%S", time.gmtime(min(max(seconds, 0), LATEST_TOUCH_TIME)))


def _escaped(name: bytes) -> str:
    """Escape every byte of a name for `printf %b`."""
    return "".join(f"\\0{byte:03o}" for byte in name)
