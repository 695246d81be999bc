"""The runs that a query finds in the whole history, asked for again as runs come and end."""

import asyncio
import time
from collections.abc import Callable

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import Run
from runwatch.tui.runs.book import PAGE, latest
from runwatch.tui.runs.query import Query

TYPING_SECONDS = 0.08
LEAST_PAUSE = 0.25
PAUSE_FACTOR = 4


async def pause_after(began: float) -> None:
    """Before a request is repeated: longer for one that was slow."""
    await asyncio.sleep(max(LEAST_PAUSE, PAUSE_FACTOR * (time.monotonic() - began)))


class Found:
    def __init__(self, client: AsyncClient, query: Query, changed: Callable[["Found"], None]) -> None:
        self.runs: dict[str, Run] = {}  # in order
        self.more = False
        self.error: RunwatchError | None = None
        self._client = client
        self._query = query
        self._changed = changed
        self._limit = PAGE
        self._stale = asyncio.Event()
        self._meanwhile: dict[str, Run] = {}

    async def keep_fresh(self) -> None:
        await asyncio.sleep(TYPING_SECONDS)
        while True:
            self._stale.clear()
            began = time.monotonic()
            await self._load()
            self._changed(self)
            await pause_after(began)
            await self._stale.wait()

    def update(self, runs: list[Run], *, reordered: bool) -> None:
        for run in runs:
            self._meanwhile[run.id] = run
            if run.id in self.runs:
                self.runs[run.id] = run
        if reordered:
            self._stale.set()

    def want_more(self) -> None:
        if self.more and len(self.runs) == self._limit:
            self._limit += PAGE
            self._stale.set()

    async def _load(self) -> None:
        self._meanwhile, limit = {}, self._limit
        try:
            runs, self.error = await self._client.call(self._query.request(limit + 1)), None
        except RunwatchError as error:
            runs, self.error = [], error
        self.more = len(runs) > limit
        self.runs = {run.id: latest(run, self._meanwhile.get(run.id, run)) for run in runs[:limit]}
