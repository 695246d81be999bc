"""A progress bar for bytes, on stderr. Without a terminal it shows nothing."""

import os
import sys
import time
from contextlib import suppress
from typing import Self

from runwatch.cli import console, tables
from runwatch.core.model.display import printable
from runwatch.core.model.units import format_duration, format_size

QUIET_SECONDS = 0.2  # what ends sooner needs no bar
REDRAW_SECONDS = 0.1
WIDEST_BAR, NARROWEST_BAR, NARROWEST_LABEL = 24, 8, 12
ERASE = "\r\x1b[K"


class ProgressBar:
    """`with ProgressBar("name") as bar: bar.update(done, total)`. Leaving the block erases it."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.visible = os.isatty(console.STDERR) and os.environ.get("TERM") != "dumb"
        self._began = time.monotonic()
        self._due = self._began + QUIET_SECONDS
        self._drawn = False

    def update(self, done: int, total: int | None = None) -> None:
        """`total` may grow, or be unknown. Cheap enough to call for every block."""
        if self.visible and (now := time.monotonic()) >= self._due:
            self._due, self._drawn = now + REDRAW_SECONDS, True
            with suppress(OSError):  # the terminal is gone, and the work goes on
                # The last column is left free, as writing to it wraps some terminals.
                width = (os.get_terminal_size(console.STDERR).columns or 80) - 1
                line = progress_line(self.label, done, total, now - self._began, width)
                console.write_all(console.STDERR, console.encoded(f"\r{line}\x1b[K"))

    def clear(self) -> None:
        """Makes way for a message. The next update draws the bar again."""
        if self._drawn:
            self._drawn = False
            with suppress(OSError):
                console.write_all(console.STDERR, ERASE.encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()


def progress_line(label: str, done: int, total: int | None, seconds: float, width: int) -> str:
    """At most `width` cells. The speed gives way first, then the bar, then the label."""
    rate = done / seconds if seconds else 0
    amount, pace = f"{format_size(done):>8}", f"{format_size(int(rate)):>8}/s"
    if total:
        total = max(total, done)
        amount = f"{done * 100 // total:3}% {amount} of {format_size(total)}"
        left = format_duration((int((total - done) / rate) + 1) * 1000) if rate else "?"
        pace += f" {left:>6} left"
    label = printable(label)
    least = min(tables.width(label), NARROWEST_LABEL) + (NARROWEST_BAR + 2 if total else 0)
    figures = f"{amount}  {pace}" if least + len(amount) + len(pace) + 4 <= width else amount
    room = width - len(figures) - 2
    size = min(WIDEST_BAR, max(room - tables.width(label) - 2, NARROWEST_BAR))
    if total and room >= least:
        full, empty = "█░" if sys.getfilesystemencoding() == "utf-8" else "#-"
        figures = f"{(full * (size * done // total)).ljust(size, empty)}  {figures}"
        room -= size + 2
    return f"{_shortened(label, room)}  {figures}" if room > 3 else figures.strip()[:width]


def _shortened(text: str, width: int) -> str:
    """Keeps the end, which tells most in a path or an image's name."""
    if tables.width(text) <= width:
        return text
    text = text[-width:]
    while tables.width(text) > width - 3:
        text = text[1:]
    return f"...{text}"
