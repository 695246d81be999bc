"""Every exit status, and what leads to it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from runwatch.core.model.runs import Run

FAILURE = 1
WRONG_USAGE = 2
TIMED_OUT = 124
RUNWATCH_FAILED = 125
NOT_STARTED = 126
NOT_FOUND = 127
CANCELLED = 130
PIPE_CLOSED = 141


def of_error(*, wrong_usage: bool, reports_run: bool) -> int:
    """Return the status for an error of runwatch's own.

    A command that exits with a run's status can't use 1 or 2, which would pass for the run's.
    """
    if reports_run:
        return RUNWATCH_FAILED
    return WRONG_USAGE if wrong_usage else FAILURE


def of_run(run: "Run", *, inexact: bool = False) -> int:
    """Return the status for a finished run. With `inexact`, the caller did not get its output as written."""
    match run.status:
        case "succeeded":
            return RUNWATCH_FAILED if run.missing_bytes or inexact else 0
        case "failed" if run.exit_code:
            return run.exit_code
        case "timed_out":
            return TIMED_OUT
        case "cancelled":
            return CANCELLED
        case "not_started":
            return NOT_FOUND if run.exit_code == NOT_FOUND else NOT_STARTED
    return RUNWATCH_FAILED


def of_batch(runs: "Sequence[Run]", *, inexact: bool = False) -> int:
    """Return the status for a batch whose runs have all finished."""
    statuses = {run.status.value for run in runs}
    if "cancelled" in statuses:
        return CANCELLED
    if statuses != {"succeeded"}:
        return FAILURE
    return max(of_run(run, inexact=inexact) for run in runs)
