"""The ways in which a run can end: the final status for each, and the reason that its user reads."""

import signal
from datetime import datetime, timedelta
from typing import NamedTuple

from runwatch.core.hosts.base import Inspection, ProgramNotFound
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import SERVER, TargetState
from runwatch.core.model.runs import RunSpec, Status
from runwatch.core.model.units import format_duration
from runwatch.core.runner.protocol import Failure
from runwatch.core.store.run_state import RunState, Staleness, StopCause, StopRequest

NOT_FOUND = 127  # the exit status that a shell gives for a missing program
LEFT_OPEN = "it left a process running, whose later output is not logged"
INPUT_CUT = "its stdin was cut off before the end"
RUNNER_KILLED = "the runner was killed in the target, so the exit status is unknown"
RUNNER_GONE = "its runner was gone after a break, so whether the command ran is not known"
RUNNER_FORGOT = "its runner no longer has it, as when the state folder was restored"
DIRECT_LINK_BROKE = (
    "its link broke, and with no runner the target kept neither its output nor its exit status"
)
PLAIN_LINK_BROKE = (
    "its link ended with no exit status, and a target with no shell has no other way to tell;"
    " it may still be running"
)
# These signals have the same numbers in the target, which is Linux, as on any machine that we run on.
SIGNAL_NAMES = {number: signal.Signals(number).name for number in (1, 2, 3, 4, 6, 8, 9, 11, 13, 14, 15)}


class Ending(NamedTuple):
    """How a run ended, before that is stored in its record."""

    status: Status
    reason: str | None = None
    exit_code: int | None = None
    time: datetime | None = None  # when the command ended, if that was not just now
    elapsed: timedelta | None = None  # how long it ran, by the target's clock


def exited(code: int, time: datetime | None = None, *, out_of_memory: bool = False) -> Ending:
    """Return the ending of a command that exited by itself."""
    reason = None
    if out_of_memory:
        reason = "it was killed because its container ran out of memory"
    elif name := SIGNAL_NAMES.get(code - 128):
        reason = f"exit status {code} is that of a command ended by {name}"
    return Ending(Status.FAILED if code else Status.SUCCEEDED, reason, code, time)


def stopped(
    cause: StopCause,
    spec: RunSpec,
    request: StopRequest | None,
    exit_code: int | None = None,
    time: datetime | None = None,
) -> Ending:
    """Return the ending of a command that was stopped by a timeout, a cancel or the loss of its stdin.

    `cause` is what did stop it. That can differ from the supervisor's `request`, if a deadline came first.
    """
    requested = request and request.reason
    match cause:
        case StopCause.TIMEOUT:
            timeout = format_duration(spec.timeout_ms or 0)
            status, reason = Status.TIMED_OUT, f"it reached its timeout of {timeout}"
        case StopCause.IDLE:
            timeout = format_duration(spec.idle_timeout_ms or 0)
            status, reason = Status.TIMED_OUT, f"it printed nothing for {timeout}, its idle timeout"
        case StopCause.INPUT:
            status, reason = Status.CANCELLED, f"{requested or INPUT_CUT}, so it was stopped"
        case StopCause.CANCEL:
            status, reason = Status.CANCELLED, requested or "it was cancelled"
    return Ending(status, reason, exit_code, time)


def with_survivors(ending: Ending, survivors: str) -> Ending:
    """Turn a stop into `lost` if any process survived it: a stop counts only if they were seen to be gone."""
    if not survivors:
        return ending
    return ending._replace(
        status=Status.LOST, reason=f"{ending.reason}, but these processes survived: {survivors}"
    )


def target_changed(inspection: Inspection | None, state: RunState, fate: str | None) -> Ending | None:
    """Return an ending if the target was removed, stopped or restarted, so that the command is gone.

    `fate` is the host's own account of what became of the target, if it has one.
    """
    incarnation = state.execution.incarnation if state.execution else None
    restarted = inspection is not None and inspection.incarnation != incarnation
    if inspection is None:
        what = "was removed"
    elif inspection.state is TargetState.STOPPED and inspection.out_of_memory:
        what = "ran out of memory and stopped"
    elif inspection.state is TargetState.STOPPED:
        what = "was stopped"
    elif inspection.state is TargetState.RESTARTING or restarted:
        what = "was restarted"
    else:
        return None
    if state.location.endpoint.url != "local" and not state.location.target_id.startswith(SERVER):
        noun = "container"
    elif restarted:
        noun, what = "machine", "was restarted"
    else:
        noun = "sandbox"
    return Ending(Status.LOST, f"{fate or f'its {noun} {what}'} before the command's ending was known")


def cancelled_before_start(request: StopRequest) -> Ending:
    return Ending(Status.CANCELLED, f"{request.reason}, before it started")


def stale(staleness: Staleness) -> Ending:
    """Return the ending of a queued run that a new supervisor must not start."""
    if staleness is Staleness.RESTORED:
        reason = "it was queued when the state folder was copied, and may have run since"
        return Ending(
            Status.LOST, f"{reason}, so the restored folder does not start it; check, then rerun it"
        )
    reason = "no supervisor ran for over an hour while it was queued"
    return Ending(Status.NOT_STARTED, f"{reason}; rerun it if it is still wanted")


def failed_to_start(failure: int, spec: RunSpec, directory: str) -> Ending:
    """Return the ending for the `Failure` by which a runner says that it could not start the command."""
    program = spec.command[0]
    match failure:
        case Failure.NO_PROGRAM:
            return Ending(Status.NOT_STARTED, _no_program_reason(spec), NOT_FOUND)
        case Failure.NO_DIRECTORY:
            reason = f"the directory {directory!r} does not exist in the target, or can't be entered"
        case Failure.NOT_EXECUTABLE:
            reason = f"{program!r} is not an executable file for this user; check its mode"
        case Failure.BAD_PROGRAM:
            reason = f"{program!r} could not be executed; check its interpreter and its architecture"
        case Failure.NO_TERMINAL:
            reason = "the target could not open a terminal for it; run it without"
        case _:
            reason = "the target could not start a process for it; check its limits on processes and memory"
    return Ending(Status.NOT_STARTED, reason)


def not_started(error: RunwatchError, spec: RunSpec) -> Ending:
    """Return the ending for an error that was raised before the command could start."""
    if isinstance(error, ProgramNotFound):
        return Ending(Status.NOT_STARTED, _no_program_reason(spec), NOT_FOUND)
    return Ending(Status.NOT_STARTED, error.message)


def _no_program_reason(spec: RunSpec) -> str:
    program = spec.command[0]
    hint = "for shell text, use -c" if " " in program else "check its name and the target's PATH"
    return f"the program {program!r} was not found in the target; {hint}"
