"""What is asked before something is done to a run."""

from runwatch.core.model.display import command_text
from runwatch.core.model.runs import Run
from runwatch.tui import run_text
from runwatch.tui.access import rights
from runwatch.tui.keymap import first_key
from runwatch.tui.screens.dialogs import Confirm


def to_cancel(run: Run) -> Confirm:
    effect = "Its processes are stopped, and its output so far is kept."
    if run.started_at is None:
        effect = "It has not started, and never will."
    elif not run.connected:
        effect = (
            "Its host can't be reached, so it is stopped once that is back. "
            f"If the host is gone for good, press {first_key('run.abandon')} to abandon the run."
        )
    return _ask("Cancel this run?", run, effect, danger=True)


def to_abandon(run: Run) -> Confirm:
    effect = "It is recorded as lost. Nothing stops it, so it may go on running, and its output is not read."
    return _ask("Abandon this run?", run, effect, danger=True)


def to_forget(run: Run) -> Confirm:
    effect = "Its output, variables and input are deleted for good. Its record and audit entries stay."
    return _ask("Forget this run?", run, effect, danger=True)


def to_rerun(run: Run) -> Confirm:
    effect = "It starts with the same user, directory, environment and limits."
    if run.env_names and run.principal != rights().principal:
        effect = "It starts with the same user, directory and limits. You give any variables' values first."
    if not run.status.finished:
        effect += " The first run has not ended, and goes on."
    if rights().needs_approval:
        effect += " It may have to wait for approval."
    return _ask("Run this again?", run, effect)


def to_quit(runs: list[Run]) -> Confirm:
    subject = ", ".join(command_text(run.command) for run in runs)
    effect = "Its stdin is still being sent from here, so quitting stops it."
    return Confirm("Quit?", subject=subject, target=[run.target for run in runs], effect=effect, danger=True)


def _ask(question: str, run: Run, effect: str, *, danger: bool = False) -> Confirm:
    target = run.target if run_text.isolated(run) else f"{run.target} ({run_text.NOT_ISOLATED})"
    return Confirm(question, subject=command_text(run.command), target=target, effect=effect, danger=danger)
