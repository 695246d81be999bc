"""The dashboard's one subscription to runs, and the runs that it knows of."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from datetime import datetime, timedelta
from typing import NamedTuple

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import GetRun, ListRuns, Run, Status, WatchRuns
from runwatch.tui import clock
from runwatch.tui.feeds import HOST_TROUBLE, RETRY_SECONDS, TargetFeed
from runwatch.tui.styled_text import Part, shorten

PAGE = 200
MAX_CACHED = 10 * PAGE
MAX_FAILURES = 1000
DAY = timedelta(days=1)
FAILURES = (Status.FAILED, Status.TIMED_OUT, Status.NOT_STARTED, Status.LOST)


class RunCache:
    """The runs that the dashboard has fetched, in the order in which it lists them."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.order: list[str] = []  # unfinished runs, then finished ones; each newest first
        self.page_end: Run | None = None  # the oldest run fetched, if there may be older ones
        self._failures: dict[str, datetime] = {}  # when each run that failed in the last day was created

    def add_page(self, runs: Sequence[Run]) -> None:
        """Add the newest runs, or those older than `page_end`. Older unfinished runs may be among them."""
        newest = sorted(runs, key=lambda run: run.created_at, reverse=True)
        self.page_end = newest[PAGE - 1] if len(newest) >= PAGE else None
        self.update(runs)

    def update(self, runs: Sequence[Run]) -> bool:
        """Store newer records, and return whether any run is new or has another status."""
        changed = False
        self.count_failures(runs)
        for run in runs:
            known = self.runs.get(run.id)
            if known and newer_record(known, run) is known:
                continue  # a reply that the feed has overtaken
            changed = changed or known is None or known.status is not run.status
            self.runs[run.id] = run
        if changed:
            ordered = sorted(self.runs.values(), key=lambda run: (not run.status.finished, run.created_at))
            self.order = [run.id for run in reversed(ordered)]
        return changed

    def trim(self, selected: str | None) -> None:
        """Drop the oldest finished runs, unless the selected run is that far back."""
        kept = len(self.unfinished()) + MAX_CACHED
        if len(self.order) > kept + PAGE and (selected is None or selected in self.order[: kept - PAGE]):
            self.order = self.order[:kept]
            self.runs = {run_id: self.runs[run_id] for run_id in self.order}
            self.page_end = self.runs[self.order[-1]]

    def unfinished(self) -> list[Run]:
        return [run for run in self.runs.values() if not run.status.finished]

    def count_failures(self, runs: Sequence[Run]) -> None:
        """Note the failures among some runs, which need not be in the list."""
        self._failures.update({run.id: run.created_at for run in runs if run.status in FAILURES})

    def recent_failures(self) -> int:
        """Return how many runs of the last day have failed."""
        since = clock.now() - DAY
        self._failures = {run: created for run, created in self._failures.items() if created >= since}
        return len(self._failures)


def newer_record(known: Run, fresh: Run) -> Run:
    """Return the later of two records of one run, which may have arrived in either order."""
    return known if _progress(known) > _progress(fresh) else fresh


def _progress(run: Run) -> tuple[bool, bool, bool, int]:
    return run.status.finished, run.started_at is not None, run.approved_by is not None, run.last_seq


class RunUpdate(NamedTuple):
    """What the feed tells its subscribers after each change."""

    runs: list[Run]  # those that changed, as the cache now has them
    reordered: bool  # the list itself changed, not only a run's progress
    ended: list[
        Run
    ]  # those that have just ended, which leaves out any that ended before the dashboard opened
    approved: Sequence[Run] = ()


class RunFeed:
    """Keeps the cache of runs up to date, and tells its subscribers of each change."""

    def __init__(self, client: AsyncSupervisorClient) -> None:
        self.cache = RunCache()
        self.error: RunwatchError | None = None
        self.loaded = False
        self.subscribers: list[Callable[[RunUpdate], None]] = []
        self._client = client
        self._opened_at = clock.now()

    async def watch(self) -> None:
        """Follow the supervisor's runs, and subscribe again after each failure, until it is cancelled."""
        while True:
            try:
                async with aclosing(self._client.stream(WatchRuns(PAGE))) as batches:
                    self.apply(await anext(batches), page=True)
                    await self._count_failures()
                    async for batch in batches:
                        self.apply(batch)
            except RunwatchError as error:
                self.error = error
                self._publish(RunUpdate([], True, []))
            await asyncio.sleep(RETRY_SECONDS)

    def apply(self, runs: list[Run], *, page: bool = False) -> None:
        """Take in records from the subscription, or from a reply that came sooner, and publish the change."""
        ended = [run for run in runs if run.status.finished and self._was_unfinished(run)]
        approved = [run for run in runs if run.approved_by and self._was_waiting(run)]
        if page:
            self.error, self.loaded = None, True
            self.cache.add_page(runs)
        reordered = page or self.cache.update(runs)
        self._publish(RunUpdate([self.cache.runs[run.id] for run in runs], reordered, ended, approved))

    async def load_older(self) -> None:
        """Fetch the next page of older runs."""
        if page_end := self.cache.page_end:
            self.apply(await self._client.call(ListRuns(limit=PAGE, before=page_end.id)), page=True)

    async def recheck(self) -> None:
        """Read old unfinished runs again, since the feed misses one that ends while the
        supervisor restarts.
        """
        by_age = sorted(self.cache.runs.values(), key=lambda run: run.created_at, reverse=True)
        for run in by_age[PAGE:]:
            if run.started_at and not run.status.finished:
                self.apply([await self._client.call(GetRun(run.id))])

    async def _count_failures(self) -> None:
        """Fetch the last day's failures, if the day has more runs than the first page."""
        since = clock.now() - DAY
        if self.cache.page_end and self.cache.page_end.created_at >= since:
            failures = await self._client.call(ListRuns(FAILURES, since=since, limit=MAX_FAILURES))
            self.cache.count_failures(failures)
            self._publish(RunUpdate([], True, []))

    def _was_unfinished(self, run: Run) -> bool:
        if known := self.cache.runs.get(run.id):
            return not known.status.finished
        page_end = self.cache.page_end
        return self.loaded and run.created_at >= max(
            self._opened_at, page_end.created_at if page_end else self._opened_at
        )

    def _was_waiting(self, run: Run) -> bool:
        return run.id in self.cache.runs and self.cache.runs[run.id].status is Status.WAITING

    def _publish(self, update: RunUpdate) -> None:
        for subscriber in list(self.subscribers):
            subscriber(update)


def counters(runs: RunFeed, targets: TargetFeed) -> list[Part]:
    """Return the top bar's counts of runs, followed by any trouble with hosts."""
    if runs.error:
        return [("! runs are not updating", "bold error")]
    unfinished = runs.cache.unfinished()
    running = sum(run.status is Status.RUNNING for run in unfinished)
    waiting = sum(run.status is Status.WAITING for run in unfinished)
    failed = runs.cache.recent_failures()
    counts = [
        ("● {:,} running", running, "primary"),
        ("○ {:,} queued", len(unfinished) - running - waiting, "muted"),
        ("? {:,} waiting", waiting, "warning"),
        ("✗ {:,}+ failed" if failed >= MAX_FAILURES else "✗ {:,} failed", failed, "error"),
    ]
    parts = [(text.format(count), role) for text, count, role in counts if count]
    troubled = [listing.host for listing in targets.listings.values() if listing.host.state in HOST_TROUBLE]
    if len(troubled) == 1:
        name = shorten(printable(troubled[0].name), 16)
        parts.append((f"{name} {HOST_TROUBLE[troubled[0].state]}", "warning"))
    elif troubled:
        parts.append((f"{len(troubled)} hosts offline", "warning"))
    return parts
