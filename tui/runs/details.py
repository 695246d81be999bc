"""The dialog that shows all that is recorded of a run."""

from collections.abc import Iterator
from datetime import datetime

from textual.app import ComposeResult
from textual.containers import VerticalGroup

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import Permission
from runwatch.core.model.display import (
    approver,
    command_text,
    guarantee_text,
    has_failed,
    missing_text,
    no_runner_text,
    printable,
)
from runwatch.core.model.runs import GetSpec, Run, RunSpec
from runwatch.core.model.units import format_duration, format_size
from runwatch.tui import run_text
from runwatch.tui.access import rights
from runwatch.tui.actions import DETAILS
from runwatch.tui.keymap import bindings
from runwatch.tui.output.clipboard import copy_and_notify
from runwatch.tui.runs.feed import RunFeed, RunUpdate
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.styled_text import sentence, shorten
from runwatch.tui.tabs import notify_on_error
from runwatch.tui.theming import host_role
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.details import Page, Paragraph

LONGEST_VALUE = 10_000


class RunDetails(Dialog[None]):
    """Shows a run's record and options, and keeps them up to date until the run ends."""

    BINDINGS = bindings(DETAILS)

    def __init__(self, client: AsyncSupervisorClient, feed: RunFeed, run: Run) -> None:
        super().__init__()
        self._client = client
        self._feed = feed
        self._run = run
        self._spec: RunSpec | None = None
        self._page = Page(paragraphs(run, None), label_width=14)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = f"Run {self._run.id}"
            yield from (self._page, KeyBar())

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._on_runs)
        if rights().may(Permission.RUN):
            self.run_worker(notify_on_error(self, self._load(), "The run's options can't be read"))
        if not self._run.status.finished:
            self.set_interval(1, self._show)

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._on_runs)

    async def action_copy(self) -> None:
        await copy_and_notify(self, self._run.id, self._run.id)

    async def _load(self) -> None:
        self._spec = await self._client.call(GetSpec(self._run.id))
        self._show()

    def _on_runs(self, update: RunUpdate) -> None:
        self._run = next((run for run in update.runs if run.id == self._run.id), self._run)
        if update.reordered:
            self._show()

    def _show(self) -> None:
        self._page.show(paragraphs(self._run, self._spec))


def paragraphs(run: Run, spec: RunSpec | None) -> list[Paragraph]:
    return [
        Paragraph(printable(shorten(text, LONGEST_VALUE)), role, (label, "muted"))
        for label, text, role in _facts(run, spec)
        if text
    ]


def _facts(run: Run, spec: RunSpec | None) -> Iterator[tuple[str, str | None, str]]:
    status, role = run_text.status(run)
    yield "Command", command_text(run.command), "bold foreground"
    yield "Target", run.target, host_role(run.target, "foreground")
    yield "Status", status, f"bold {role}"
    yield "Reason" if has_failed(run) else "Note", run.reason, "foreground"
    plain = {
        "Exit status": None if run.exit_code is None else str(run.exit_code),
        "Principal": run.principal,
        "Workspace": run.workspace,
        "Approved by": approver(run),
        "Batch": run.batch,
        "Sandbox": run.sandbox,
        "Snapshot": run.snapshot,
        "Asked for": _time(run.created_at),
        "Started": _time(run.started_at),
        "Last output": _time(run.last_output_at),
        "Ended": _time(run.finished_at),
        "Took" if run.status.finished else "So far": "".join(text for text, _ in run_text.timing(run)),
        "Output": f"{format_size(run.stdout_bytes)} of stdout, {format_size(run.stderr_bytes)} of stderr",
        "User": run.user,
        "Directory": run.workdir,
        "Variables": ", ".join(name for name in run.env_names if not spec or name not in spec.secret_names),
        "Timeout": run.timeout_ms and format_duration(run.timeout_ms),
        "Idle timeout": run.idle_timeout_ms and format_duration(run.idle_timeout_ms),
    }
    if spec:
        options = {
            "stdin was given": spec.stdin,
            "a terminal": spec.tty,
            "no log": spec.no_log,
            "the bridge": spec.bridge,
        }
        plain |= {
            "Grace": format_duration(spec.grace_ms),
            "Max bytes": spec.max_bytes and format_size(spec.max_bytes),
            "Service": spec.service,
            "Secrets": ", ".join(spec.secret_names),
            "Options": ", ".join(option for option, chosen in options.items() if chosen),
        }
    yield from ((label, text or None, "foreground") for label, text in plain.items())
    warnings = [
        run.truncated and "The log reached its cap, and holds only the start and the end.",
        run.missing_bytes and sentence(f"{missing_text(run)} of output is missing"),
        run.pruned and "The log was pruned.",
        *(sentence(guarantee_text(missing)) for missing in run.missing_guarantees),
        run.no_runner and sentence(no_runner_text(run) or ""),
    ]
    yield from (("Note", text, "warning") for text in warnings if text)


def _time(time: datetime | None) -> str | None:
    return None if time is None else f"{time.astimezone():%a %Y-%m-%d %H:%M:%S %Z}"
