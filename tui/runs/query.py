"""Which runs to list, and in what order. The filter is text, so that keys and typing make the same thing."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import ListRuns, RunOrder, Status
from runwatch.core.model.units import parse_duration
from runwatch.tui import clock
from runwatch.tui.runs.book import FAILURES

TERMS = ("status", "host", "by", "since")
HINT = "words, or status:failed host:prod by:ci since:16h"
STATUSES: dict[str, tuple[Status, ...]] = {status.value: (status,) for status in Status} | {
    "failed": FAILURES,
    "unfinished": tuple(status for status in Status if not status.finished),
}
_ORDERS = {  # as it is, and reversed
    RunOrder.NEWEST: ("", "oldest first"),
    RunOrder.LONGEST: ("longest first", "shortest first"),
    RunOrder.STATUS: ("by status", "by status, reversed"),
    RunOrder.TARGET: ("by target", "by target, reversed"),
    RunOrder.COMMAND: ("by command", "by command, reversed"),
}


class Query(NamedTuple):
    text: str = ""
    order: RunOrder = RunOrder.NEWEST
    reverse: bool = False

    @property
    def plain(self) -> bool:
        return self._replace(text=self.text.strip()) == Query()

    @property
    def order_label(self) -> str:
        return _ORDERS[self.order][self.reverse]

    def next_order(self) -> "Query":
        orders = list(RunOrder)
        return Query(self.text, orders[(orders.index(self.order) + 1) % len(orders)])

    def cycled(self, term: str, values: Sequence[str]) -> "Query":
        """With the term's next value; after the last, without the term."""
        current = self._split()[0].get(term)
        following = values[values.index(current) + 1 :] if current in values else values
        words = [word for word in self.text.split() if not word.lower().startswith(f"{term}:")]
        return self._replace(text=" ".join(words + [f"{term}:{value}" for value in following[:1]]))

    def request(self, limit: int) -> ListRuns:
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
        terms, words = {}, []
        for word in self.text.split():
            term, colon, value = word.partition(":")
            if colon and term.lower() in TERMS:
                terms[term.lower()] = value
            else:
                words.append(word)
        return terms, words


def _statuses(text: str) -> tuple[Status, ...]:
    """The start of a name will do, so that the list answers while it is typed."""
    statuses: list[Status] = []
    for start in filter(None, text.lower().replace("-", "_").split(",")):
        if not (found := [name for name in STATUSES if name.startswith(start)]):
            raise InvalidInput(f"there is no status {start[:40]!r}; use one of {', '.join(STATUSES)}")
        statuses += [status for name in found for status in STATUSES[name]]
    return tuple(dict.fromkeys(statuses))
