"""Keeps the runs and the targets up to date, and calls back when they change."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import HostListing
from runwatch.core.model.requests.hosts import ListHosts
from runwatch.core.model.requests.runs import GetRun, ListRuns, WatchRuns
from runwatch.core.model.requests.targets import ListTargets
from runwatch.core.model.runs import Run
from runwatch.tui.run_book import PAGE, RunBook
from runwatch.tui.tabs.base import REFRESH_SECONDS

RETRY_SECONDS = 2


class RunFeed:
    def __init__(self, client: AsyncClient, changed: Callable[[bool], None]) -> None:
        """`changed` is told whether the list itself changed, or only a run's progress."""
        self.book = RunBook()
        self.error: RunwatchError | None = None
        self._client = client
        self._changed = changed

    async def watch(self) -> None:
        while True:
            try:
                async with aclosing(self._client.stream(WatchRuns(PAGE))) as batches:
                    first = True
                    async for batch in batches:
                        self._take(batch, first=first)
                        first = False
            except RunwatchError as error:
                self.error = error
                self._changed(True)
            await asyncio.sleep(RETRY_SECONDS)

    async def load_older(self) -> None:
        if edge := self.book.edge:
            self.book.add_page(await self._client.call(ListRuns(limit=PAGE, before=edge.id)))
            self._changed(True)

    async def recheck(self) -> None:
        """An old run that ends while the supervisor restarts is in no batch."""
        by_age = sorted(self.book.runs.values(), key=lambda run: run.created_at, reverse=True)
        for run in by_age[PAGE:]:
            if not run.status.finished and self.book.update([await self._client.call(GetRun(run.id))]):
                self._changed(True)

    def _take(self, batch: list[Run], *, first: bool) -> None:
        self.error = None
        if first:
            self.book.add_page(batch)
        self._changed(self.book.update(batch) or first)


class TargetFeed:
    def __init__(self, client: AsyncClient, changed: Callable[[], None]) -> None:
        self.listings: dict[str, HostListing] = {}
        self.error: RunwatchError | None = None
        self._client = client
        self._changed = changed

    async def watch(self) -> None:
        while True:
            try:
                await self._load()
            except RunwatchError as error:
                self.listings, self.error = {}, error
                self._changed()
            await asyncio.sleep(REFRESH_SECONDS)

    async def _load(self) -> None:
        # Every host is shown at once, and keeps its place however slowly it answers.
        hosts = await self._client.call(ListHosts())
        self.error = None
        self._set({host.name: self.listings.get(host.name) or HostListing(host, []) for host in hosts})
        answered = set()
        async with aclosing(self._client.stream(ListTargets())) as listings:
            async for listing in listings:
                answered.add(listing.host.name)
                self._set(self.listings | {listing.host.name: listing})
        self._set({name: listing for name, listing in self.listings.items() if name in answered})

    def _set(self, listings: dict[str, HostListing]) -> None:
        if listings != self.listings:
            self.listings = listings
            self._changed()
