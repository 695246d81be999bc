"""The runs that the dashboard knows of, in the order it lists them."""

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
from runwatch.tui.feeds import HOST_TROUBLE, TargetFeed
from runwatch.tui.styled_text import Part, shorten
from runwatch.tui.tabs import RETRY_SECONDS

PAGE = 200
MAX_CACHED = 10 * PAGE
MOST_FAILURES = 1000
DAY = timedelta(days=1)
FAILURES = (Status.FAILED, Status.TIMED_OUT, Status.NOT_STARTED, Status.LOST)


class RunCache:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.order: list[str] = []  # unfinished runs, then finished ones; each newest first
        self.edge: Run | None = None  # older runs than this one are still to be fetched
        self._failures: dict[str, datetime] = {}  # of the last day, listed or not

    def add_page(self, runs: Sequence[Run]) -> None:
        """The newest runs, or those after `edge`. Unfinished runs from further back may be among them."""
        newest = sorted(runs, key=lambda run: run.created_at, reverse=True)
        self.edge = newest[PAGE - 1] if len(newest) >= PAGE else None
        self.update(runs)

    def update(self, runs: Sequence[Run]) -> bool:
        """True if a run is new, or has another status."""
        changed = False
        self.count_failures(runs)
        for run in runs:
            known = self.runs.get(run.id)
            if known and latest(known, run) is known:
                continue  # a reply that the feed has overtaken
            changed = changed or known is None or known.status is not run.status
            self.runs[run.id] = run
        if changed:
            ordered = sorted(self.runs.values(), key=lambda run: (not run.status.finished, run.created_at))
            self.order = [run.id for run in reversed(ordered)]
        return changed

    def trim(self, selected: str | None) -> None:
        """Forgets the oldest finished runs, unless someone is reading that far back."""
        kept = len(self.unfinished()) + MAX_CACHED
        if len(self.order) > kept + PAGE and (selected is None or selected in self.order[: kept - PAGE]):
            self.order = self.order[:kept]
            self.runs = {run_id: self.runs[run_id] for run_id in self.order}
            self.edge = self.runs[self.order[-1]]

    def unfinished(self) -> list[Run]:
        return [run for run in self.runs.values() if not run.status.finished]

    def count_failures(self, runs: Sequence[Run]) -> None:
        self._failures.update({run.id: run.created_at for run in runs if run.status in FAILURES})

    def recent_failures(self) -> int:
        since = clock.now() - DAY
        self._failures = {run: created for run, created in self._failures.items() if created >= since}
        return len(self._failures)


def latest(known: Run, fresh: Run) -> Run:
    """Of two records of one run, which may have come in either order."""
    return known if _progress(known) > _progress(fresh) else fresh


def _progress(run: Run) -> tuple[bool, bool, bool, int]:
    return run.status.finished, run.started_at is not None, run.approved_by is not None, run.last_seq


class RunUpdate(NamedTuple):
    runs: list[Run]  # as the book now has them
    reordered: bool  # the list itself changed, not only a run's progress
    ended: list[Run]  # since the dashboard opened
    approved: Sequence[Run] = ()


class RunFeed:
    def __init__(self, client: AsyncSupervisorClient) -> None:
        self.book = RunCache()
        self.error: RunwatchError | None = None
        self.loaded = False
        self.subscribers: list[Callable[[RunUpdate], None]] = []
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
                self._tell(RunUpdate([], True, []))
            await asyncio.sleep(RETRY_SECONDS)

    def take(self, runs: list[Run], *, page: bool = False) -> None:
        """Records from the feed, or from a reply that has outrun it."""
        ended = [run for run in runs if run.status.finished and self._was_unfinished(run)]
        approved = [run for run in runs if run.approved_by and self._was_waiting(run)]
        if page:
            self.error, self.loaded = None, True
            self.book.add_page(runs)
        reordered = page or self.book.update(runs)
        self._tell(RunUpdate([self.book.runs[run.id] for run in runs], reordered, ended, approved))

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
            self._tell(RunUpdate([], True, []))

    def _was_unfinished(self, run: Run) -> bool:
        if known := self.book.runs.get(run.id):
            return not known.status.finished
        edge = self.book.edge
        return self.loaded and run.created_at >= max(self._opened, edge.created_at if edge else self._opened)

    def _was_waiting(self, run: Run) -> bool:
        return run.id in self.book.runs and self.book.runs[run.id].status is Status.WAITING

    def _tell(self, news: RunUpdate) -> None:
        for subscriber in list(self.subscribers):
            subscriber(news)


def counters(runs: RunFeed, targets: TargetFeed) -> list[Part]:
    if runs.error:
        return [("! runs are not updating", "bold error")]
    unfinished = runs.book.unfinished()
    running = sum(run.status is Status.RUNNING for run in unfinished)
    waiting = sum(run.status is Status.WAITING for run in unfinished)
    failed = runs.book.recent_failures()
    counts = [
        ("● {:,} running", running, "primary"),
        ("○ {:,} queued", len(unfinished) - running - waiting, "muted"),
        ("? {:,} waiting", waiting, "warning"),
        ("✗ {:,}+ failed" if failed >= MOST_FAILURES else "✗ {:,} failed", failed, "error"),
    ]
    parts = [(text.format(count), role) for text, count, role in counts if count]
    troubled = [listing.host for listing in targets.listings.values() if listing.host.state in HOST_TROUBLE]
    if len(troubled) == 1:
        name = shorten(printable(troubled[0].name), 16)
        parts.append((f"{name} {HOST_TROUBLE[troubled[0].state]}", "warning"))
    elif troubled:
        parts.append((f"{len(troubled)} hosts offline", "warning"))
    return parts
