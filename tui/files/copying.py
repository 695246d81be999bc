"""The copy under way, and the row that shows it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future

from runwatch.core.client.aio import AsyncClient
from runwatch.core.client.blocking import Client
from runwatch.core.client.transfer import Progress
from runwatch.core.model.display import printable
from runwatch.core.model.files import Copied
from runwatch.core.model.units import format_size
from runwatch.tui.parts import Part, progress_bar, shorten, width_of
from runwatch.tui.widgets.bars import Bar, Item

BAR_CELLS = 16
REDRAW_SECONDS = 0.1
LEAVING_SECONDS = 2

Work = Callable[[Client, Progress], Copied]


class _Stopped(Exception):
    pass


class CopyBar(Bar):
    DEFAULT_CSS = "CopyBar { display: none; }"

    def __init__(self, client: AsyncClient) -> None:
        super().__init__()
        self._client = client
        self.label: str | None = None
        self._done: tuple[int, int | None] = (0, None)
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    async def copy(self, label: str, work: Work) -> Copied | None:
        """None if it was stopped."""
        self.label, self._done, self.display = label, (0, None), True
        self._stopping.clear()
        outcome: Future[Copied] = Future()
        outcome.set_running_or_notify_cancel()
        # A daemon, so that a silent link can't keep the dashboard from quitting.
        self._thread = threading.Thread(target=self._work, args=(work, outcome), name="copy", daemon=True)
        self._thread.start()
        redrawing = self.set_interval(REDRAW_SECONDS, self.refresh)
        self.refresh_bindings()
        try:
            return await asyncio.wrap_future(outcome)
        except _Stopped:
            return None
        finally:
            redrawing.stop()
            self.stop()
            self.label, self.display = None, False
            if self.is_attached:
                self.refresh_bindings()

    def stop(self) -> None:
        self._stopping.set()

    async def on_unmount(self) -> None:
        self.stop()
        if self._thread:  # it has hidden files to remove
            await asyncio.to_thread(self._thread.join, LEAVING_SECONDS)

    def items(self) -> list[Item]:
        done, total = self._done
        figures: list[Part] = [(f"  {format_size(done)}", "foreground")]
        if self._stopping.is_set():
            figures = [("  stopping…", "warning")]
        elif total:
            bar = progress_bar(done * BAR_CELLS // total, BAR_CELLS)
            share = f" {done * 100 // total}% · {format_size(done)} of {format_size(total)}"
            figures = [("  ", ""), *bar, (share, "foreground")]
        label = shorten(printable(self.label or ""), self.size.width - width_of(figures) - 2)
        return [Item([(f" {label}", "bold foreground"), *figures])]

    def _work(self, work: Work, outcome: Future[Copied]) -> None:
        try:
            with self._client.blocking() as client:
                outcome.set_result(work(client, self._note))
        except Exception as error:
            outcome.set_exception(error)

    def _note(self, done: int, total: int | None) -> None:
        if self._stopping.is_set():
            raise _Stopped
        self._done = done, total
