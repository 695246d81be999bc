"""Short pieces of text about runs, which read the same on the command line and in the dashboard."""

from collections.abc import Sequence

from runwatch.core.model.runs import Guarantee, Run, Status
from runwatch.core.model.shell import command_line
from runwatch.core.model.units import format_size

_NAMED_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t", "\x1b": "\\e"}

_SYMBOLS = {
    Status.WAITING: "?",
    Status.QUEUED: "○",
    Status.RUNNING: "●",
    Status.SUCCEEDED: "✓",
    Status.FAILED: "✗",
    Status.TIMED_OUT: "◷",
    Status.CANCELLED: "■",
    Status.DENIED: "⊘",
    Status.NOT_STARTED: "⊘",
    Status.LOST: "!",
}

_WITHOUT_GUARANTEE = {
    Guarantee.RECOVERY: "there is no recovery if the link breaks or the supervisor restarts",
    Guarantee.STOP: "the command can't be stopped",
    Guarantee.STOP_DETACHED: "a stop may miss processes that detached themselves",
    Guarantee.STDIN_END: "a break in the link may read as the end of stdin",
    Guarantee.ISOLATION: "the command can see your files and processes",
    Guarantee.OFFLINE_LIMITS: "time limits hold only while the supervisor is connected",
    Guarantee.SEPARATE_STREAMS: "stderr is mixed into stdout",
    Guarantee.EXACT_BYTES: "the terminal changes the output: a newline becomes CR LF, and input is echoed",
}


def printable(text: str) -> str:
    """Return text as one line that is safe for a terminal, with invisible characters spelt out."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escaped(character) for character in text)


def _escaped(character: str) -> str:
    return _NAMED_ESCAPES.get(character) or ascii(character)[1:-1]


def command_text(command: Sequence[str]) -> str:
    """Return a command as it would be typed in a shell, on one line that is safe for a terminal."""
    return printable(command_line(command))


def guarantee_text(missing: Guarantee) -> str:
    """Return a clause that says what it means for a run to lack a guarantee."""
    return _WITHOUT_GUARANTEE[missing]


def missing_text(*runs: Run) -> str:
    """Return how much of the runs' output is missing, in words that go before "of the output"."""
    if any(run.unknown_gap for run in runs):
        return "an unknown amount"
    return format_size(sum(run.missing_bytes for run in runs))


def no_runner_text(run: Run) -> str | None:
    """Return a clause that says why a run has no runner, or None if it has one."""
    return run.no_runner and f"it runs without the runner because {run.no_runner}"


def has_failed(run: Run) -> bool:
    """Say whether a run ended in any way but success. `rerun --failed` runs these again."""
    return run.status.finished and run.status is not Status.SUCCEEDED


def status_label(run: Run) -> str:
    """Return a run's status in a word or two, such as `timed out` or `exit 2`."""
    if not run.status.finished:
        if not run.connected:
            return "disconnected"
        if run.stopping:
            return "stopping"
    if run.status is Status.FAILED and run.exit_code is not None:
        return f"exit {run.exit_code}"
    return run.status.replace("_", " ")


def status_symbol(run: Run) -> str:
    """Return a sign, one cell wide, by which a run's status can be told without colour."""
    if not run.status.finished:
        if not run.connected:
            return "◌"
        if run.stopping:
            return "◐"
    return _SYMBOLS[run.status]


def approver(run: Run) -> str | None:
    """Return who approved a run, with their reason if they gave one."""
    return f"{run.approved_by} ({run.approval_reason})" if run.approval_reason else run.approved_by


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, as `1 run`, `0.5 CPUs` or `1,200 matches`."""
    plural = plural or noun + ("es" if noun.endswith("ch") else "s")
    return f"{count:,.15g} {noun if count == 1 else plural}"
