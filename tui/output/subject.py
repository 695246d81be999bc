"""Whose output a pane shows, and what its frame says of that."""

from typing import NamedTuple

from runwatch.core.model.display import command_text, printable
from runwatch.core.model.hosts import Spool
from runwatch.core.model.runs import Run, Status
from runwatch.tui import run_text
from runwatch.tui.styled_text import Part


class OutputSource(NamedTuple):
    log: str
    version: object  # differs whenever there may be more to read
    name: str
    target: str
    live: bool
    why_empty: str
    run: Run | None = None
    ended: str = ""
    partial: bool = False  # a target's earlier output is not loaded
    loading: bool = False

    @classmethod
    def of_run(cls, run: Run) -> "OutputSource":
        name, live = command_text(run.command), not run.status.finished
        return cls(run.id, (run.last_seq, run.status), name, run.target, live, _why_empty(run), run)

    @classmethod
    def of_target(cls, target: str, spool: Spool) -> "OutputSource":
        name, ended = f"Output of {printable(target)}", printable(spool.ended or "")
        why_empty = "It printed nothing." if ended else "No output yet."
        why_empty = "Loading…" if spool.loading else why_empty
        state = (ended, spool.partial, spool.loading)
        return cls(spool.log, spool.last_seq, name, target, not ended, why_empty, None, *state)

    @property
    def failed(self) -> bool:
        ended = self.run and self.run.status.finished
        return bool(self.run and ended and self.run.status not in (Status.SUCCEEDED, Status.CANCELLED))

    @property
    def incomplete(self) -> bool:
        run = self.run
        return (
            bool(run.truncated or run.missing_bytes or run.unknown_gap)
            if run
            else self.partial or self.loading
        )

    def status(self) -> list[Part]:
        """Nothing while all is well and it runs."""
        run = self.run
        if self.loading:
            return [("loading", "warning")]
        if not run:
            return [("ended", "warning")] if self.ended else []
        if run.status is Status.RUNNING and run.connected and not run.stopping:
            return []
        label, role = run_text.status(run)
        return [(f" {label} ", "bold background on error") if self.failed else (label, role)]

    def summary(self) -> list[Part]:
        if self.run:
            return run_text.summary(self.run)
        return [(self.ended, "warning")] if self.ended else []


def _why_empty(run: Run) -> str:
    if run.pruned:
        return "This run's log was pruned."
    if run.status is Status.WAITING:
        return "It starts once an admin approves it."
    if not run.status.finished:
        return "No output yet."
    if run.stdout_bytes or run.stderr_bytes:
        return "This run's output was not kept."
    return "It printed nothing." if run.started_at else printable(run.reason or "It never ran.")
