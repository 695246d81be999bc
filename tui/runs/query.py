"""Which runs to list and in what order, and the results of asking for them.

The filter is text, so that a key and typing make the same thing.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import InvalidInput, RunwatchError
from runwatch.core.model.runs import ListRuns, Run, RunOrder, Status
from runwatch.core.model.units import parse_duration
from runwatch.tui import clock
from runwatch.tui.runs.feed import FAILURES, PAGE, newer_record

TERMS = ("status", "host", "by", "since")
HINT = "words, or status:failed host:prod by:ci since:16h"
STATUSES: dict[str, tuple[Status, ...]] = {status.value: (status,) for status in Status} | {
    "failed": FAILURES,
    "unfinished": tuple(status for status in Status if not status.finished),
}
_ORDERS = {  # the label of each order, and of its reverse
    RunOrder.NEWEST: ("", "oldest first"),
    RunOrder.LONGEST: ("longest first", "shortest first"),
    RunOrder.STATUS: ("by status", "by status, reversed"),
    RunOrder.TARGET: ("by target", "by target, reversed"),
    RunOrder.COMMAND: ("by command", "by command, reversed"),
}

DEBOUNCE_SECONDS = 0.08
MIN_PAUSE = 0.25
PAUSE_FACTOR = 4


class RunQuery(NamedTuple):
    """A filter's text, with an order."""

    text: str = ""
    order: RunOrder = RunOrder.NEWEST
    reverse: bool = False

    @property
    def is_default(self) -> bool:
        """Whether it lists all runs, newest first, as the feed's cache does."""
        return self._replace(text=self.text.strip()) == RunQuery()

    @property
    def order_label(self) -> str:
        return _ORDERS[self.order][self.reverse]

    def next_order(self) -> "RunQuery":
        orders = list(RunOrder)
        return RunQuery(self.text, orders[(orders.index(self.order) + 1) % len(orders)])

    def cycle_term(self, term: str, values: Sequence[str]) -> "RunQuery":
        """Return the query with a term set to its next value, or without the term after the last value."""
        current = self._split()[0].get(term)
        following = values[values.index(current) + 1 :] if current in values else values
        words = [word for word in self.text.split() if not word.lower().startswith(f"{term}:")]
        return self._replace(text=" ".join(words + [f"{term}:{value}" for value in following[:1]]))

    def request(self, limit: int) -> ListRuns:
        """Return the request for it, or raise InvalidInput if a term can't be read."""
        terms, words = self._split()
        host, since = terms.get("host"), terms.get("since")
        return ListRuns(
            statuses=_statuses(terms.get("status", "")),
            target=f"{host}/*" if host else None,
            principal=terms.get("by") or None,
            since=clock.now() - timedelta(milliseconds=parse_duration(since)) if since else None,
            text=" ".join(words) or None,
            order=self.order,
            reverse=self.reverse,
            limit=limit,
        )

    def _split(self) -> tuple[dict[str, str], list[str]]:
        """Return the filter's `term:value` pairs, and its other words."""
        terms, words = {}, []
        for word in self.text.split():
            term, colon, value = word.partition(":")
            if colon and term.lower() in TERMS:
                terms[term.lower()] = value
            else:
                words.append(word)
        return terms, words


def _statuses(text: str) -> tuple[Status, ...]:
    """Return the statuses that the text names. The start of a name will do, so the list answers as it is
    typed.
    """
    statuses: list[Status] = []
    for start in filter(None, text.lower().replace("-", "_").split(",")):
        if not (found := [name for name in STATUSES if name.startswith(start)]):
            raise InvalidInput(f"there is no status {start[:40]!r}; use one of {', '.join(STATUSES)}")
        statuses += [status for name in found for status in STATUSES[name]]
    return tuple(dict.fromkeys(statuses))


class QueryResults:
    """The runs that a query finds in the whole history. It asks again as runs start and end."""

    def __init__(
        self, client: AsyncSupervisorClient, query: RunQuery, on_change: Callable[["QueryResults"], None]
    ) -> None:
        self.runs: dict[str, Run] = {}  # in order
        self.more = False  # whether the history has more matches than these
        self.error: RunwatchError | None = None
        self._client = client
        self._query = query
        self._on_change = on_change
        self._limit = PAGE
        self._stale = asyncio.Event()
        self._changed_during_load: dict[str, Run] = {}

    async def keep_updated(self) -> None:
        await asyncio.sleep(DEBOUNCE_SECONDS)
        while True:
            self._stale.clear()
            began = time.monotonic()
            await self._load()
            self._on_change(self)
            await pause_after(began)
            await self._stale.wait()

    def update(self, runs: list[Run], *, reordered: bool) -> None:
        """Take in records from the feed. If the list of runs has changed, ask again soon."""
        for run in runs:
            self._changed_during_load[run.id] = run
            if run.id in self.runs:
                self.runs[run.id] = run
        if reordered:
            self._stale.set()

    def want_more(self) -> None:
        """Fetch another page, if there is one and it is not already on its way."""
        if self.more and len(self.runs) == self._limit:
            self._limit += PAGE
            self._stale.set()

    async def _load(self) -> None:
        self._changed_during_load, limit = {}, self._limit
        try:
            runs, self.error = await self._client.call(self._query.request(limit + 1)), None
        except RunwatchError as error:
            runs, self.error = [], error
        self.more = len(runs) > limit
        self.runs = {
            run.id: newer_record(run, self._changed_during_load.get(run.id, run)) for run in runs[:limit]
        }


async def pause_after(began: float) -> None:
    """Wait before a request is repeated, and wait longer if it was slow."""
    await asyncio.sleep(max(MIN_PAUSE, PAUSE_FACTOR * (time.monotonic() - began)))
