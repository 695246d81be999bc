"""Notifies the user of runs that end out of sight: once for a batch, and never in a flood."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import approver, command_text, counted, printable
from runwatch.core.model.runs import ListRuns, Run, Status
from runwatch.tui import run_text
from runwatch.tui.access import rights
from runwatch.tui.runs.feed import FAILURES, RunCache
from runwatch.tui.styled_text import shorten
from runwatch.tui.tabs import notify_on_error

PAUSE_SECONDS = 2  # between two notifications
MAX_BATCH = 1000
MOST_NAMED = 3  # runs in one notification


class RunNotifier:
    """Gathers the runs that end, and shows a notification for them every few seconds at most."""

    def __init__(
        self, widget: Widget, client: AsyncSupervisorClient, cache: RunCache, in_sight: Callable[[Run], bool]
    ) -> None:
        self._widget = widget
        self._client = client
        self._cache = cache
        self._in_sight = in_sight
        self._runs: list[Run] = []
        self._batches: dict[str, None] = {}
        self._due = asyncio.Event()

    def apply(self, ended: Sequence[Run]) -> None:
        """Queue the runs that have ended. A batch is queued only once its last run has ended."""
        if unseen := [run for run in ended if not self._in_sight(run) and not _denied_to_another(run)]:
            self._runs += [run for run in unseen if not run.batch]
            unfinished_batches = {run.batch for run in self._cache.unfinished()}
            self._batches |= {
                run.batch: None for run in unseen if run.batch and run.batch not in unfinished_batches
            }
            if self._runs or self._batches:
                self._due.set()

    def notify_approvals(self, approved: Sequence[Run]) -> None:
        """Tell the user that their own runs have been approved."""
        for run in approved:
            if run.principal == rights().principal and not run.batch and not self._in_sight(run):
                self._notify(
                    f"Approved by {printable(approver(run) or '')}", run_text.what_and_where(run), []
                )

    async def run(self) -> None:
        """Show what is queued, until it is cancelled."""
        while await self._due.wait():
            self._due.clear()
            runs, batches, self._runs, self._batches = self._runs, self._batches, [], {}
            if runs:
                self._notify_runs(runs)
            for batch in batches:
                await notify_on_error(
                    self._widget, self._notify_batch(batch), "A batch ended, and can't be read"
                )
            await asyncio.sleep(PAUSE_SECONDS)

    def _notify_runs(self, runs: list[Run]) -> None:
        named = sorted(runs, key=lambda run: run.status not in FAILURES)[:MOST_NAMED]
        if len(runs) == 1:
            why = f"\n{printable(runs[0].reason or '')}" if runs[0].status is Status.DENIED else ""
            self._notify(run_text.status(runs[0])[0], run_text.what_and_where(runs[0]) + why, runs)
        else:
            lines = [f"{run_text.status(run)[0]}: {run_text.what_and_where(run)}" for run in named]
            self._notify(f"{len(runs):,} runs ended: {_tally(runs)}", "\n".join(lines), runs)

    async def _notify_batch(self, batch: str) -> None:
        runs = await self._client.call(ListRuns(batch=batch, limit=MAX_BATCH))
        if runs and all(run.status.finished for run in runs):
            what = f"{shorten(command_text(runs[0].command), 60)} in {counted(len(runs), 'target')}"
            self._notify(f"A batch ended: {_tally(runs)}", what, runs)

    def _notify(self, title: str, message: str, runs: list[Run]) -> None:
        if any(run.status in (*FAILURES, Status.DENIED) for run in runs):
            self._widget.notify(message, title=title, severity="error", timeout=15, markup=False)
        else:
            self._widget.notify(message, title=title, timeout=4, markup=False)


def _denied_to_another(run: Run) -> bool:
    return run.status is Status.DENIED and run.principal != rights().principal


def _tally(runs: list[Run]) -> str:
    """Return how many runs ended in each way, with the failures first."""
    counts = Counter(Status.FAILED if run.status in FAILURES else run.status for run in runs)
    ordered = sorted(counts, key=lambda status: (status is not Status.FAILED, status))
    return ", ".join(f"{counts[status]:,} {status}" for status in ordered)
