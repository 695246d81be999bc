"""Fetches the lines that a pane needs from the supervisor."""

import asyncio
import time
from typing import NamedTuple

from textual.worker import Worker

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.logs import ReadLines, ReadMatches
from runwatch.core.model.output import LinePage, Stream
from runwatch.tui.output.view import OutputView


class LineQuery(NamedTuple):
    """Which lines a pane lists: those of a log, of one of its streams, or those that a search matches."""

    log: str
    stream: Stream | None = None
    search: str | None = None

    async def read(self, client: AsyncSupervisorClient, start: int, count: int) -> tuple[int, LinePage]:
        """Return the first line's key and `count` lines, asking again if long ones cut a page short."""
        first = page = await self.page(client, start, count)
        start = max(page.total + start, 0) if start < 0 else start
        lines = page.lines
        while page.lines and len(lines) < count and start + len(lines) < first.total:
            page = await self.page(client, start + len(lines), count - len(lines))
            lines = lines + page.lines
        return start, LinePage(max(first.total, start + len(lines) if lines else 0), lines, first.colors)

    async def page(self, client: AsyncSupervisorClient, start: int, count: int) -> LinePage:
        if self.search:
            return await client.call(ReadMatches(self.search, start, count))
        return await client.call(ReadLines(self.log, start, count, self.stream))


MIN_PAUSE = 0.04
MAX_PAUSE = 0.5


class LineLoader:
    """Keeps a view supplied with lines.

    It has one request out at a time, so a run that prints faster only makes the pane skip further.
    """

    def __init__(self, client: AsyncSupervisorClient, view: OutputView) -> None:
        self.line_query: LineQuery | None = None
        self.fold = True  # a display that redraws itself shows only its last frame
        self.loaded = False
        self._client, self._view = client, view
        self._stale = self._failed = False
        self._worker: Worker[None] | None = None
        self._urgent = asyncio.Event()

    def set_query(self, line_query: LineQuery | None) -> None:
        """List other lines from now on, or none."""
        if self._worker:
            self._worker.cancel()
        self.line_query, self._worker, self.loaded = line_query, None, False
        self.reload()

    def reload(self) -> None:
        """Fetch the lines again, since the log has grown or the last try failed."""
        self._stale, self._failed = True, False
        self.fetch_if_needed()

    def fetch_if_needed(self) -> None:
        """Start fetching if the view lacks lines, or if its lines are stale."""
        view = self._view
        if not self.line_query or self._failed or not view.is_attached or not view.size:
            return
        if view.viewport.wanted(stale=False):
            self._urgent.set()  # the user has moved, and is waiting
        if (not self._worker or self._worker.is_finished) and view.viewport.wanted(stale=self._stale):
            self._worker = view.run_worker(self._fetch)

    async def _fetch(self) -> None:
        view, viewport = self._view, self._view.viewport
        while (
            (line_query := self.line_query) and view.size and (wanted := viewport.wanted(stale=self._stale))
        ):
            self._stale, began = False, time.monotonic()
            try:
                start, page = await line_query.read(self._client, *wanted)
            except RunwatchError as error:
                self._failed, self.loaded = True, False
                view.reset()
                view.set_failure("The output can't be read", error)
                break
            self._urgent.clear()
            filtered = line_query.search is not None
            keep = None if viewport.following else view.painter.current
            viewport.cache.replace(start, page, filtered=filtered, fold=self.fold, keep=keep)
            viewport.received()
            self.loaded = True
            view.update()
            # Pausing for as long as the work took leaves time for keys, however heavy the lines are.
            await self._pause(min(max(time.monotonic() - began, MIN_PAUSE), MAX_PAUSE))
        self._worker = None

    async def _pause(self, seconds: float) -> None:
        """Wait that long, or until the user moves to lines that are not held."""
        timer = asyncio.get_running_loop().call_later(seconds, self._urgent.set)
        try:
            await self._urgent.wait()
        finally:
            timer.cancel()
