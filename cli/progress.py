"""A progress bar for bytes, which Rich draws on stderr. Without a terminal it shows nothing."""

import io
import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self, TextIO, cast

from runwatch.cli import console
from runwatch.core.model.display import printable
from runwatch.core.model.units import format_size

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 0.2  # what ends sooner needs no bar, and never loads Rich
REDRAW_SECONDS = 0.1
WIDE_COLUMNS = 70  # a narrower terminal has no room for the speed and the time left


class ProgressBar:
    """A bar to use as `with ProgressBar("name") as bar: bar.update(done, total)`. Leaving erases it."""

    def __init__(self, label: str) -> None:
        self.visible = os.isatty(console.STDERR) and not console.is_dumb_terminal()
        self._label = printable(label)
        self._next_draw = time.monotonic() + QUIET_SECONDS
        self._progress: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def update(self, done: int, total: int | None = None) -> None:
        """Show how many bytes are done. The total may grow, or be unknown. Call it as often as you like."""
        if not self.visible or (now := time.monotonic()) < self._next_draw:
            return
        self._next_draw = now + REDRAW_SECONDS
        if self._progress is None:
            self._progress = _new_display(self._label, done)
            self._progress.start()
            self._progress.console.show_cursor()  # or Ctrl-Z or a kill would leave it hidden
        total = max(total, done) if total else None
        amount = f"{format_size(done)} of {format_size(total)}" if total else format_size(done)
        [task] = self._progress.task_ids
        self._progress.update(task, completed=done, total=total, amount=amount, refresh=True)

    def clear(self) -> None:
        """Erase the bar, to make way for a message. The next update draws it again."""
        if self._progress is not None:
            self._progress.stop()
            self._progress = None


def _new_display(label: str, done: int) -> "Progress":
    """Return Rich's display of one bar, which draws only when told to and erases itself when stopped."""
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    screen = Console(
        file=cast(TextIO, _Stderr()),
        force_terminal=True,
        force_interactive=True,
        width=console.terminal_width(console.STDERR),
    )
    longest = max(screen.width // 4, 4)
    if len(label) > longest:  # the end tells most, in a path or an image's name
        label = f"...{label[3 - longest :]}"
    columns = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=None, table_column=Column(ratio=1)),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[amount]}", markup=False),
    ]
    if screen.width >= WIDE_COLUMNS:
        columns += [progress.TransferSpeedColumn(), progress.TimeRemainingColumn(compact=True)]
    display = progress.Progress(
        *columns,
        console=screen,
        expand=True,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    display.add_task(label, total=None, completed=done, amount="")
    return display


class _Stderr(io.TextIOBase):
    """Stderr for Rich to draw on. If the terminal is gone, the work goes on without a bar."""

    encoding = sys.getfilesystemencoding()

    def write(self, text: str) -> int:
        with suppress(OSError):
            console.write_all(console.STDERR, console.encoded(text))
        return len(text)
