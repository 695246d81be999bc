"""The questions before an upload or a download, and the news after it."""

import os
import posixpath
from collections.abc import Awaitable, Callable
from pathlib import Path

from runwatch.core.client import files
from runwatch.core.client.packing import Source
from runwatch.core.client.unpacking import Destination
from runwatch.core.model.display import counted, printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.files import Copied, FileEntry, FileKind, Location
from runwatch.tui.files.asking import Ask
from runwatch.tui.files.copying import CopyBar
from runwatch.tui.files.words import amount, homely
from runwatch.tui.screens.confirm import Confirm
from runwatch.tui.tabs.base import complain
from runwatch.tui.typed import local_path

_EFFECTS = {
    FileKind.FILE: ("Overwrite this file?", "What it holds now will be lost."),
    FileKind.FOLDER: ("Merge into this folder?", "Its files that have the same names will be replaced."),
}


class Transfers:
    """A path that failed is offered again, to be mended."""

    def __init__(self, bar: CopyBar) -> None:
        self._bar = bar
        self._destination = self._source = homely(_working_folder()).rstrip("/") + "/"

    async def download(self, location: Location, entry: FileEntry) -> None:
        kind = FileKind.FOLDER if entry.is_folder else FileKind.FILE

        async def carry_out(typed: str) -> None:
            self._destination, given = typed, local_path(typed)
            place = Path(Destination(given, entry.name, kind).path)
            if place.exists() and not await self._may_replace(kind, place.name, homely(str(place.parent))):
                return
            copied = await self._bar.copy(
                f"Downloading {entry.name}",
                lambda client, progress: files.download(
                    client, location.target, location.path, given, user=location.user, progress=progress
                ),
            )
            self._report("Downloaded", copied, homely(str(place)))
            self._destination = homely(str(place.parent)).rstrip("/") + "/"

        question = Ask(f"Download {entry.name}", "To, on this machine:", self._destination, local=True)
        await self._ask(question, carry_out, "Not downloaded")

    async def upload(self, folder: Location, entries: list[FileEntry], then: Callable[[str], None]) -> None:
        """`then` is given the name that has arrived."""

        async def carry_out(typed: str) -> None:
            self._source, given = typed, local_path(typed)
            source = Source(given)
            taken = source.name is None or any(entry.name == source.name for entry in entries)
            path = posixpath.join(folder.path, source.name or "")
            if taken and not await self._may_replace(source.kind, path, folder.target):
                return
            copied = await self._bar.copy(
                f"Uploading {source.name or typed}",
                lambda client, progress: files.upload(
                    client, given, folder.target, f"{folder.path}/", user=folder.user, progress=progress
                ),
            )
            self._report("Uploaded", copied, f"{folder.target}:{path}")
            self._source = homely(str(Path(source.path).parent)).rstrip("/") + "/"
            then(source.name or "")

        asked = "A file or a folder of this machine:"
        question = Ask(f"Upload into {folder.path}", asked, self._source, local=True)
        await self._ask(question, carry_out, "Not uploaded")

    async def _ask(self, question: Ask, carry_out: Callable[[str], Awaitable[None]], failure: str) -> None:
        async def attempt(typed: str) -> None:
            try:
                await carry_out(typed)
            except RunwatchError as error:
                complain(self._bar, failure, error)

        def answered(typed: str | None) -> None:
            if typed:
                self._bar.run_worker(attempt(typed))

        await self._bar.app.push_screen(question, answered)

    async def _may_replace(self, kind: FileKind, subject: str, where: str) -> bool:
        question, effect = _EFFECTS[kind]
        asking = Confirm(question, subject=subject, target=where, effect=effect, danger=True)
        return await self._bar.app.push_screen_wait(asking)

    def _report(self, verb: str, copied: Copied | None, where: str) -> None:
        if not copied:
            self._bar.notify("Nothing was changed.", title="The copy was cancelled")
            return
        said = printable(where)
        if copied.skipped:
            said += f"\nLeft out: {counted(len(copied.skipped), 'special file')}, such as a device or a FIFO."
        title = f"{verb} {amount(copied)}"
        self._bar.notify(
            said, title=title, severity="warning" if copied.skipped else "information", markup=False
        )


def _working_folder() -> str:
    try:
        return os.getcwd()  # noqa: PTH109
    except OSError:  # it has been removed
        return str(Path.home())
