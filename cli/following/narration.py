"""What runwatch says about a run while following it. A plain run needs no word."""

from runwatch.cli import console
from runwatch.core.model.display import status_label
from runwatch.core.model.runs import Guarantee, Run, Status
from runwatch.core.model.units import format_size


class Narrator:
    def __init__(self) -> None:
        self._connected = True
        self._named = {Guarantee.ISOLATION}  # lists show this one, as "not isolated"
        self._reason: str | None = None

    def notice(self, run: Run) -> None:
        if lacking := [guarantee for guarantee in run.missing_guarantees if guarantee not in self._named]:
            self._named.update(lacking)
            console.say(f"this run lacks these guarantees in {run.target}: {', '.join(lacking)}")
        if run.status.finished:
            return
        if run.connected != self._connected:
            self._connected = run.connected
            host = run.target.partition("/")[0]
            console.say(f"the link to {host} " + ("is back" if run.connected else "is lost; reconnecting"))
        if run.status is not Status.RUNNING and run.reason and run.reason != self._reason:
            self._reason = run.reason
            console.say(f"{status_label(run)}: {run.reason}")


def say_ending(run: Run, *, undelivered: int = 0) -> None:
    if run.reason:
        label = status_label(run)
        console.say(
            run.reason if run.status is Status.FAILED or label in run.reason else f"{label}: {run.reason}"
        )
    elif run.status not in (Status.SUCCEEDED, Status.FAILED):
        console.say(status_label(run))
    if run.missing_bytes:
        console.say(
            f"{format_size(run.missing_bytes)} of the output is missing; see `runwatch show {run.id}`"
        )
    elif undelivered:
        console.say(f"{format_size(undelivered)} of the output was not printed; see `runwatch show {run.id}`")


def say_log_state(run: Run) -> None:
    if run.pruned:
        console.say(f"the log of run {run.id} was pruned; `runwatch show {run.id}` still has its record")
    elif run.truncated and run.last_seq < 0:
        console.say(f"run {run.id} kept no log of its output")
    elif run.truncated:
        written = format_size(run.stdout_bytes + run.stderr_bytes)
        console.say(f"the log is truncated: it holds only part of the {written} that the command wrote")
