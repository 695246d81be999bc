"""Writes a file or a folder in a target, as a command there would.

One script guards a hidden folder, and another fills it. To the second a break looks like the end of its
input, so only a line to the first puts the copy in place.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import cast

from runwatch.core.files.forms import Form, OneFile, Walk, opening, stamp
from runwatch.core.files.outside_upload import StagedHere, staging_here
from runwatch.core.files.place import Place
from runwatch.core.files.reader import Ended
from runwatch.core.files.script import CannotRun, Script, running
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.files import STAGING_PREFIX, CopyValidator, FileKind, Upload, WriteUpload
from runwatch.core.model.tar import TarWriter


class Staged:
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
        except Ended:
            await self._receiver.process.confirm_started()
            raise
        finally:
            feeding.cancel()
            answer.cancel()
            await asyncio.gather(feeding, answer, return_exceptions=True)
        if not self._all_sent:
            raise Ended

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
async def staging(place: Place, request: Upload, state_dir: Path) -> AsyncIterator[Staged | StagedHere]:
    """Unless the block commits it, the target is left as it was."""
    async with AsyncExitStack() as stack:
        staged: Staged | StagedHere
        try:
            staged = await stack.enter_async_context(_staging_inside(place, request))
        except CannotRun as why:
            staged = await stack.enter_async_context(staging_here(place, request, why, state_dir))
        yield staged


@asynccontextmanager
async def _staging_inside(place: Place, request: Upload) -> AsyncIterator[Staged]:
    arguments = (place.path, request.kind or "", request.name or "", STAGING_PREFIX + secrets.token_hex(6))
    # Both start at once, since a start is most of what a small upload takes.
    async with running(place, ("place stage", *arguments), ("receive", "")) as (guard, receiver):
        kind, path, has_tar = [await guard.reader.text() for _ in range(3)]
        guard.place = receiver.place = place.at(path)
        folder = await guard.reader.field()
        try:
            yield Staged(
                guard, receiver, FileKind.FILE if kind == "file" else FileKind.FOLDER, folder, bool(has_tar)
            )
        except Exception:
            receiver.process.close()
            await guard.leave()
            raise
