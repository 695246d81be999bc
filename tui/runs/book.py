"""The runs that the dashboard knows of, in the order it lists them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from runwatch.core.model.runs import Run, Status
from runwatch.tui import clock

PAGE = 200
MOST_KEPT = 10 * PAGE
MOST_FAILURES = 1000
DAY = timedelta(days=1)
FAILURES = (Status.FAILED, Status.TIMED_OUT, Status.NOT_STARTED, Status.LOST)


class RunBook:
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
        kept = len(self.unfinished()) + MOST_KEPT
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
