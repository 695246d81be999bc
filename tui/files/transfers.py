"""Uploads and downloads in the file browser: the questions before one, its progress, and its report."""

import asyncio
import os
import posixpath
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from runwatch.core.client import files
from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.files import Progress
from runwatch.core.client.local_files import LocalDestination, LocalSource
from runwatch.core.model.display import counted, printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.files import Copied, FileEntry, FileKind, Location
from runwatch.core.model.units import format_size
from runwatch.tui.actions import PATH
from runwatch.tui.form_input import local_path
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import drain_queues
from runwatch.tui.screens.dialogs import Confirm, Dialog
from runwatch.tui.styled_text import Part, as_content, progress_bar, shorten, width_of
from runwatch.tui.tabs import notify_error
from runwatch.tui.widgets.bars import Bar, BarItem, KeyBar
from runwatch.tui.widgets.fields import LineField

BAR_CELLS = 16
REDRAW_SECONDS = 0.1
CLEANUP_SECONDS = 2
_REPLACE_QUESTIONS = {
    FileKind.FILE: ("Overwrite this file?", "What it holds now will be lost."),
    FileKind.FOLDER: ("Merge into this folder?", "Its files that have the same names will be replaced."),
}
CopyFunction = Callable[[SupervisorClient, Progress], Copied]


class _Cancelled(Exception):
    """Raised from the progress callback, to end the copy in its thread."""


class CopyBar(Bar):
    """Runs one copy at a time in a thread, and shows its progress. It is hidden between copies."""

    DEFAULT_CSS = "CopyBar { display: none; }"

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__()
        self._client = client
        self.label: str | None = None  # set while a copy is under way
        self._progress: tuple[int, int | None] = (0, None)
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    async def copy(self, label: str, work: CopyFunction) -> Copied | None:
        """Run `work`, and return its result, or None if it was stopped."""
        self.label, self._progress, self.display = label, (0, None), True
        self._stopping.clear()
        outcome: Future[Copied] = Future()
        outcome.set_running_or_notify_cancel()
        # A daemon, so that a silent link can't keep the dashboard from quitting.
        self._thread = threading.Thread(
            target=self._run_in_thread, args=(work, outcome), name="copy", daemon=True
        )
        self._thread.start()
        redrawing = self.set_interval(REDRAW_SECONDS, self.refresh)
        self.refresh_bindings()
        try:
            return await asyncio.wrap_future(outcome)
        except _Cancelled:
            return None
        finally:
            redrawing.stop()
            self.stop()
            self.label, self.display = None, False
            if self.is_attached:
                self.refresh_bindings()

    def stop(self) -> None:
        """Ask the copy to end. It does so when it next reports progress."""
        self._stopping.set()

    async def on_unmount(self) -> None:
        self.stop()
        if self._thread:  # the copy has hidden files to remove
            await asyncio.to_thread(self._thread.join, CLEANUP_SECONDS)

    def items(self) -> list[BarItem]:
        done, total = self._progress
        figures: list[Part] = [(f"  {format_size(done)}", "foreground")]
        if self._stopping.is_set():
            figures = [("  stopping…", "warning")]
        elif total:
            bar = progress_bar(done * BAR_CELLS // total, BAR_CELLS)
            share = f" {done * 100 // total}% · {format_size(done)} of {format_size(total)}"
            figures = [("  ", ""), *bar, (share, "foreground")]
        label = shorten(printable(self.label or ""), self.size.width - width_of(figures) - 2)
        return [BarItem([(f" {label}", "bold foreground"), *figures])]

    def _run_in_thread(self, work: CopyFunction, outcome: Future[Copied]) -> None:
        try:
            with self._client.blocking() as client:
                outcome.set_result(work(client, self._on_progress))
        except Exception as error:
            outcome.set_exception(error)

    def _on_progress(self, done: int, total: int | None) -> None:
        if self._stopping.is_set():
            raise _Cancelled
        self._progress = done, total


class PathPrompt(Dialog[str | None]):
    """Asks for a path or a user's name. Closes with the text, or with None."""

    BINDINGS = bindings(PATH)
    DEFAULT_CSS = """
    PathPrompt .field { margin-top: 1; }
    PathPrompt #names { height: 2; color: $muted; display: none; }
    """

    def __init__(self, title: str, question: str, text: str, *, local: bool = False) -> None:
        """With `local`, the text is a path on this machine, and can be completed."""
        super().__init__()
        self._title, self._question, self._local = title, question, local
        self._field = LineField(text=text, selects=not local)
        self._names = Static(id="names")

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = as_content([(printable(self._title), "")])
            yield Static(as_content([(shorten(printable(self._question), 200), "muted")]))
            yield from (self._field, self._names, KeyBar())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "complete" or self._local

    async def action_accept(self) -> None:
        await drain_queues(self._field)
        self.dismiss(self._field.value.strip())

    async def action_complete(self) -> None:
        await drain_queues(self._field)
        folder, slash, start = self._field.value.rpartition("/")
        names = _names_in(local_path(folder + slash) or ".", start)
        if names:
            self._field.put(folder + slash + os.path.commonprefix(names))  # noqa: RUF071
        text = "  ".join(names[:40]) if names else "No name there starts with that."
        self._names.update(as_content([(printable(text), "")]))
        self._names.display = len(names) != 1


def _names_in(folder: str, start: str) -> list[str]:
    """Return the names in a local folder that begin with `start`. A hidden one needs its dot typed."""
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return sorted(
            entry.name + "/" * entry.is_dir()
            for entry in entries
            if entry.name.startswith(start) and entry.name.isprintable() and (start or entry.name[0] != ".")
        )
    return []


class Transfers:
    """Leads the user through an upload or a download. A path that failed is offered again, to correct."""

    def __init__(self, bar: CopyBar) -> None:
        self._bar = bar
        self._destination = self._source = _with_tilde(_working_folder()).rstrip("/") + "/"

    async def download(self, location: Location, entry: FileEntry) -> None:
        """Ask where on this machine `entry` should go, and copy it there."""
        kind = FileKind.FOLDER if entry.is_folder else FileKind.FILE

        async def transfer(typed: str) -> None:
            self._destination, local = typed, local_path(typed)
            destination = Path(LocalDestination(local, entry.name, kind).path)
            if destination.exists() and not await self._may_replace(
                kind, destination.name, _with_tilde(str(destination.parent))
            ):
                return
            copied = await self._bar.copy(
                f"Downloading {entry.name}",
                lambda client, progress: files.download(
                    client, location.target, location.path, local, user=location.user, progress=progress
                ),
            )
            self._report("Downloaded", copied, _with_tilde(str(destination)))
            self._destination = _with_tilde(str(destination.parent)).rstrip("/") + "/"

        question = PathPrompt(f"Download {entry.name}", "To, on this machine:", self._destination, local=True)
        await self._ask(question, transfer, "Not downloaded")

    async def upload(
        self, folder: Location, entries: list[FileEntry], arrived: Callable[[str], None]
    ) -> None:
        """Ask for a file or folder of this machine, copy it into `folder`, and call `arrived` with its name.

        `entries` is what the folder holds now, by which the user is asked before anything is replaced.
        """

        async def transfer(typed: str) -> None:
            self._source, local = typed, local_path(typed)
            source = LocalSource(local)
            exists = source.name is None or any(entry.name == source.name for entry in entries)
            path = posixpath.join(folder.path, source.name or "")
            if exists and not await self._may_replace(source.kind, path, folder.target):
                return
            copied = await self._bar.copy(
                f"Uploading {source.name or typed}",
                lambda client, progress: files.upload(
                    client, local, folder.target, f"{folder.path}/", user=folder.user, progress=progress
                ),
            )
            self._report("Uploaded", copied, f"{folder.target}:{path}")
            self._source = _with_tilde(str(Path(source.path).parent)).rstrip("/") + "/"
            arrived(source.name or "")

        label = "A file or a folder of this machine:"
        question = PathPrompt(f"Upload into {folder.path}", label, self._source, local=True)
        await self._ask(question, transfer, "Not uploaded")

    async def _ask(
        self, question: PathPrompt, transfer: Callable[[str], Awaitable[None]], failure: str
    ) -> None:
        async def attempt(typed: str) -> None:
            try:
                await transfer(typed)
            except RunwatchError as error:
                notify_error(self._bar, failure, error)

        def answered(typed: str | None) -> None:
            if typed:
                self._bar.run_worker(attempt(typed))

        await self._bar.app.push_screen(question, answered)

    async def _may_replace(self, kind: FileKind, subject: str, where: str) -> bool:
        question, effect = _REPLACE_QUESTIONS[kind]
        confirm = Confirm(question, subject=subject, target=where, effect=effect, danger=True)
        return await self._bar.app.push_screen_wait(confirm)

    def _report(self, verb: str, copied: Copied | None, where: str) -> None:
        if not copied:
            self._bar.notify("Nothing was changed.", title="The copy was cancelled")
            return
        text = printable(where)
        if copied.skipped:
            text += f"\nLeft out: {counted(len(copied.skipped), 'special file')}, such as a device or a FIFO."
        title = f"{verb} {_amount(copied)}"
        self._bar.notify(
            text, title=title, severity="warning" if copied.skipped else "information", markup=False
        )


def _amount(copied: Copied) -> str:
    files = f"{counted(copied.files, 'file')}, " if copied.kind is FileKind.FOLDER else ""
    return files + format_size(copied.size)


def _working_folder() -> str:
    try:
        return os.getcwd()  # noqa: PTH109
    except OSError:  # it has been removed
        return str(Path.home())


def _with_tilde(path: str) -> str:
    """Write the home folder at the start of a path as `~`."""
    home = str(Path.home())
    return "~" + path[len(home) :] if home != "/" and f"{path}/".startswith(f"{home}/") else path
