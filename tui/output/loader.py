"""Fetches the lines that a pane wants."""

import asyncio
import time

from textual.worker import Worker

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError
from runwatch.tui.output.listing import Listing
from runwatch.tui.output.view import OutputView

LEAST_PAUSE = 0.04
LONGEST_PAUSE = 0.5


class LineLoader:
    """One request at a time, so a run that prints faster only makes the pane skip further."""

    def __init__(self, client: AsyncClient, view: OutputView) -> None:
        self.listing: Listing | None = None
        self.fold = True
        self.loaded = False
        self._client, self._view = client, view
        self._stale = self._failed = False
        self._worker: Worker[None] | None = None
        self._urgent = asyncio.Event()

    def use(self, listing: Listing | None) -> None:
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
