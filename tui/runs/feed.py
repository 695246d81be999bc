"""The dashboard's one subscription to runs."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import NamedTuple

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import GetRun, ListRuns, Run, Status, WatchRuns
from runwatch.tui import clock
from runwatch.tui.runs.book import DAY, FAILURES, MOST_FAILURES, PAGE, RunBook
from runwatch.tui.tabs import RETRY_SECONDS


class News(NamedTuple):
    runs: list[Run]  # as the book now has them
    reordered: bool  # the list itself changed, not only a run's progress
    ended: list[Run]  # since the dashboard opened
    approved: Sequence[Run] = ()


class RunFeed:
    def __init__(self, client: AsyncClient) -> None:
        self.book = RunBook()
        self.error: RunwatchError | None = None
        self.loaded = False
        self.subscribers: list[Callable[[News], None]] = []
        self._client = client
        self._opened = clock.now()

    async def watch(self) -> None:
        while True:
            try:
                async with aclosing(self._client.stream(WatchRuns(PAGE))) as batches:
                    self.take(await anext(batches), page=True)
                    await self._count_failures()
                    async for batch in batches:
                        self.take(batch)
            except RunwatchError as error:
                self.error = error
                self._tell(News([], True, []))
            await asyncio.sleep(RETRY_SECONDS)

    def take(self, runs: list[Run], *, page: bool = False) -> None:
        """Records from the feed, or from a reply that has outrun it."""
        ended = [run for run in runs if run.status.finished and self._was_unfinished(run)]
        approved = [run for run in runs if run.approved_by and self._was_waiting(run)]
        if page:
            self.error, self.loaded = None, True
            self.book.add_page(runs)
        reordered = page or self.book.update(runs)
        self._tell(News([self.book.runs[run.id] for run in runs], reordered, ended, approved))

    async def load_older(self) -> None:
        if edge := self.book.edge:
            self.take(await self._client.call(ListRuns(limit=PAGE, before=edge.id)), page=True)

    async def recheck(self) -> None:
        """An old run that ends while the supervisor restarts is in no batch."""
        by_age = sorted(self.book.runs.values(), key=lambda run: run.created_at, reverse=True)
        for run in by_age[PAGE:]:
            if run.started_at and not run.status.finished:
                self.take([await self._client.call(GetRun(run.id))])

    async def _count_failures(self) -> None:
        """A busy day has more runs than the first page."""
        since = clock.now() - DAY
        if self.book.edge and self.book.edge.created_at >= since:
            failures = await self._client.call(ListRuns(FAILURES, since=since, limit=MOST_FAILURES))
            self.book.count_failures(failures)
            self._tell(News([], True, []))

    def _was_unfinished(self, run: Run) -> bool:
        if known := self.book.runs.get(run.id):
            return not known.status.finished
        edge = self.book.edge
        return self.loaded and run.created_at >= max(self._opened, edge.created_at if edge else self._opened)

    def _was_waiting(self, run: Run) -> bool:
        return run.id in self.book.runs and self.book.runs[run.id].status is Status.WAITING

    def _tell(self, news: News) -> None:
        for subscriber in list(self.subscribers):
            subscriber(news)
