"""The runs that the dashboard knows of, in the order it lists them."""

from collections.abc import Sequence
from datetime import timedelta

from runwatch.core.model.runs import Run, Status
from runwatch.tui import clock

PAGE = 200
MOST_KEPT = 10 * PAGE
FAILURES = (Status.FAILED, Status.TIMED_OUT, Status.NOT_STARTED, Status.LOST)


class RunBook:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.order: list[str] = []  # unfinished runs, then finished ones; each newest first
        self.edge: Run | None = None  # older runs than this one are still to be fetched

    def add_page(self, runs: Sequence[Run]) -> None:
        """The newest runs, or those after `edge`. Unfinished runs from further back may be among them."""
        newest = sorted(runs, key=lambda run: run.created_at, reverse=True)
        self.edge = newest[PAGE - 1] if len(newest) >= PAGE else None
        self.update(runs)

    def update(self, runs: Sequence[Run]) -> bool:
        """True if a run is new, or has another status."""
        changed = False
        for run in runs:
            known = self.runs.get(run.id)
            if known and _progress(known) > _progress(run):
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

    def recent_failures(self) -> int:
        since = clock.now() - timedelta(days=1)
        return sum(
            run.status in FAILURES and (run.finished_at or run.created_at) > since
            for run in self.runs.values()
        )


def _progress(run: Run) -> tuple[bool, bool, int]:
    return run.status.finished, run.started_at is not None, run.last_seq
