"""What a pane lists, and how to read it: a log's lines, or those that a search matches."""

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
    log: str
    stream: Stream | None = None
    search: str | None = None

    async def read(self, client: AsyncSupervisorClient, start: int, count: int) -> tuple[int, LinePage]:
        """The first line's key, and the lines. A page of very long ones comes back short, so ask on."""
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


LEAST_PAUSE = 0.04
LONGEST_PAUSE = 0.5


class LineLoader:
    """One request at a time, so a run that prints faster only makes the pane skip further."""

    def __init__(self, client: AsyncSupervisorClient, view: OutputView) -> None:
        self.listing: LineQuery | None = None
        self.fold = True
        self.loaded = False
        self._client, self._view = client, view
        self._stale = self._failed = False
        self._worker: Worker[None] | None = None
        self._urgent = asyncio.Event()

    def use(self, listing: LineQuery | None) -> None:
        if self._worker:
            self._worker.cancel()
        self.listing, self._worker, self.loaded = listing, None, False
        self.reload()

    def reload(self) -> None:
        self._stale, self._failed = True, False
        self.serve()

    def serve(self) -> None:
        view = self._view
        if not self.listing or self._failed or not view.is_attached or not view.size:
            return
        if view.port.wanted(stale=False):
            self._urgent.set()  # the user has moved, and is waiting
        if (not self._worker or self._worker.is_finished) and view.port.wanted(stale=self._stale):
            self._worker = view.run_worker(self._fetch)

    async def _fetch(self) -> None:
        view, port = self._view, self._view.port
        while (listing := self.listing) and view.size and (wanted := port.wanted(stale=self._stale)):
            self._stale, began = False, time.monotonic()
            try:
                start, page = await listing.read(self._client, *wanted)
            except RunwatchError as error:
                self._failed, self.loaded = True, False
                view.reset()
                view.set_failure("The output can't be read", error)
                break
            self._urgent.clear()
            filtered = listing.search is not None
            keep = None if port.following else view.painter.current
            port.window.replace(start, page, filtered=filtered, fold=self.fold, keep=keep)
            port.received()
            self.loaded = True
            view.update()
            # Resting as long as the work took leaves time for keys, however heavy the lines are.
            await self._rest(min(max(time.monotonic() - began, LEAST_PAUSE), LONGEST_PAUSE))
        self._worker = None

    async def _rest(self, seconds: float) -> None:
        timer = asyncio.get_running_loop().call_later(seconds, self._urgent.set)
        try:
            await self._urgent.wait()
        finally:
            timer.cancel()
