"""How a run ended, in words. Every final status is decided here."""

import signal
from datetime import datetime, timedelta
from typing import NamedTuple

from runwatch.core.hosts.base import Inspection, ProgramNotFound
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import SERVER, TargetState
from runwatch.core.model.runs import RunSpec, Status
from runwatch.core.model.units import format_duration
from runwatch.core.runner.protocol import Failure
from runwatch.core.store.runs import RunState, Staleness, StopCause

NOT_FOUND = 127
LEFT_OPEN = "it left a process running, whose later output is not logged"
INPUT_CUT = "its stdin was cut off before the end"
RUNNER_KILLED = "the runner was killed in the target, so the exit status is unknown"
RUNNER_GONE = "its runner was gone after a break, so whether the command ran is not known"
# Linux's numbers, whatever this machine is.
SIGNAL_NAMES = {number: signal.Signals(number).name for number in (1, 2, 3, 4, 6, 8, 9, 11, 13, 14, 15)}


class Ending(NamedTuple):
    status: Status
    reason: str | None = None
    exit_code: int | None = None
    time: datetime | None = None
    elapsed: timedelta | None = None


def exited(code: int, time: datetime | None = None, *, out_of_memory: bool = False) -> Ending:
    reason = None
    if out_of_memory:
        reason = "it was killed because its container ran out of memory"
    elif name := SIGNAL_NAMES.get(code - 128):
        reason = f"exit status {code} is that of a command ended by {name}"
    return Ending(Status.FAILED if code else Status.SUCCEEDED, reason, code, time)


def stale(staleness: Staleness) -> Ending:
    if staleness is Staleness.RESTORED:
        reason = "it was queued when the state folder was copied, and may have run since"
        return Ending(
            Status.LOST, f"{reason}, so the restored folder does not start it; check, then rerun it"
        )
    reason = "no supervisor ran for over an hour while it was queued"
    return Ending(Status.NOT_STARTED, f"{reason}; rerun it if it is still wanted")


def stopped(
    cause: StopCause,
    spec: RunSpec,
    placement: RunState,
    exit_code: int | None = None,
    time: datetime | None = None,
) -> Ending:
    status, reason = Status.CANCELLED, placement.stop_reason or "it was cancelled"
    if cause is StopCause.TIMEOUT:
        status, reason = (
            Status.TIMED_OUT,
            f"it reached its timeout of {format_duration(spec.timeout_ms or 0)}",
        )
    elif cause is StopCause.IDLE:
        idle = format_duration(spec.idle_timeout_ms or 0)
        status, reason = Status.TIMED_OUT, f"it printed nothing for {idle}, its idle timeout"
    elif cause is StopCause.INPUT:
        reason = f"{placement.stop_reason or INPUT_CUT}, so it was stopped"
    return Ending(status, reason, exit_code, time)


def with_survivors(ending: Ending, survivors: str) -> Ending:
    """A stop counts only if its processes were seen to be gone."""
    if not survivors:
        return ending
    return ending._replace(
        status=Status.LOST, reason=f"{ending.reason}, but these processes survived: {survivors}"
    )


def failed_to_start(failure: int, spec: RunSpec, directory: str) -> Ending:
    program = spec.command[0]
    match failure:
        case Failure.NO_PROGRAM:
            return Ending(Status.NOT_STARTED, _no_program(spec), NOT_FOUND)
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
    if isinstance(error, ProgramNotFound):
        return Ending(Status.NOT_STARTED, _no_program(spec), NOT_FOUND)
    return Ending(Status.NOT_STARTED, error.message)


def target_changed(inspection: Inspection | None, placement: RunState, fate: str | None) -> Ending | None:
    """None while the command's processes can still exist."""
    if inspection is None:
        what = "was removed"
    elif inspection.state is TargetState.STOPPED and inspection.out_of_memory:
        what = "ran out of memory and stopped"
    elif inspection.state is TargetState.STOPPED:
        what = "was stopped"
    elif inspection.state is TargetState.RESTARTING or inspection.incarnation != placement.incarnation:
        what = "was restarted"
    else:
        return None
    local = "machine" if inspection and inspection.incarnation != placement.incarnation else "sandbox"
    noun = (
        local if placement.endpoint.url == "local" or placement.target_id.startswith(SERVER) else "container"
    )
    what = "was restarted" if noun == "machine" else what
    return Ending(Status.LOST, f"{fate or f'its {noun} {what}'} before the command's ending was known")


def _no_program(spec: RunSpec) -> str:
    program = spec.command[0]
    hint = "for shell text, use -c" if " " in program else "check its name and the target's PATH"
    return f"the program {program!r} was not found in the target; {hint}"
