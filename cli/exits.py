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
    """Where the status is normally a run's own, 1 and 2 would pass for the command's."""
    if reports_run:
        return RUNWATCH_FAILED
    return WRONG_USAGE if wrong_usage else FAILURE


def of_run(run: "Run", *, inexact: bool = False) -> int:
    """For a finished run. With `inexact`, the caller did not get the output as the command wrote it."""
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
    """For finished runs."""
    statuses = {run.status.value for run in runs}
    if "cancelled" in statuses:
        return CANCELLED
    if statuses != {"succeeded"}:
        return FAILURE
    return max(of_run(run, inexact=inexact) for run in runs)
