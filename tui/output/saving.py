"""Saves a pane's log to a file that the user names."""

import re
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from msgspec.structs import replace

from runwatch.core.model.display import printable
from runwatch.core.model.errors import Conflict, RunwatchError
from runwatch.core.model.logs import SaveLog
from runwatch.core.model.output import Stream
from runwatch.core.model.units import format_size
from runwatch.tui.output.bar import Question
from runwatch.tui.output.framed import FramedLog
from runwatch.tui.output.subject import Subject
from runwatch.tui.parts import Part
from runwatch.tui.screens.dialogs import Confirm
from runwatch.tui.typed import local_path


class Saver:
    def __init__(self, pane: FramedLog, say: Callable[[list[Part]], None]) -> None:
        self._pane, self._say = pane, say
        self._refused: dict[str, str] = {}  # by log: the name to offer again, to be mended

    def ask(self, subject: Subject) -> None:
        stream = self._pane.stream
        stem = subject.run.id if subject.run else re.sub(r"[^\w.-]+", "-", subject.target)
        offer = self._refused.pop(subject.log, f"{stem}.{stream}.log" if stream else f"{stem}.log")

        def answered(name: str | None) -> None:
            self._say([])
            if name and name.strip():
                # The screen owns the work, so that it goes on if this pane is unpinned.
                self._pane.screen.run_worker(self._save(subject, name.strip()))

        self._pane.bar.ask(Question(f"Save {stream or 'all output'} to", answered, text=offer))

    async def _save(self, subject: Subject, name: str) -> None:
        app = self._pane.app
        try:
            request = SaveLog(subject.log, _full_path(name), self._pane.stream)
            try:
                size = await self._write(request)
            except Conflict:
                path = Path(request.path)
                effect = "What it holds now will be lost."
                question = Confirm(
                    "Overwrite this file?",
                    subject=path.name,
                    target=str(path.parent),
                    effect=effect,
                    danger=True,
                )
                if not await app.push_screen_wait(question):
                    self._refused = {subject.log: name}
                    return
                size = await self._write(replace(request, overwrite=True))
        except (RunwatchError, OSError) as error:
            self._refused = {subject.log: name}
            app.notify(printable(str(error)), title="Not saved", severity="error", timeout=10, markup=False)
            return
        finally:
            self._say([])
        said = printable(request.path)
        if subject.incomplete:
            said += "\nThe log lacks some of the output, and so does the file."
        masked = bool(subject.run and subject.run.stdout_masks and request.stream is not Stream.STDERR)
        if masked:
            said += "\nSecrets are masked in the log, and so in the file."
        title = f"Saved {format_size(size)}" + (", the output so far" if subject.live else "")
        app.notify(
            said,
            title=title,
            severity="warning" if subject.incomplete or masked else "information",
            markup=False,
        )

    async def _write(self, request: SaveLog) -> int:
        size = 0
        async with aclosing(self._pane.client.stream(request)) as steps:
            async for saved in steps:
                size = saved.bytes
                self._say([(f"Saving… {saved.share:.0%}", "bold primary")])
        return size


def _full_path(name: str) -> str:
    path = local_path(name)
    return str(Path(path).absolute()) + "/" * path.endswith("/")
