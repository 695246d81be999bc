"""The dialog that shows all that is recorded of a run."""

from datetime import datetime

from textual.app import ComposeResult
from textual.containers import VerticalGroup

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import Permission
from runwatch.core.model.descriptions import describe_run
from runwatch.core.model.display import (
    printable,
)
from runwatch.core.model.runs import GetSpec, Run, RunSpec
from runwatch.tui import clock, run_text
from runwatch.tui.access import rights
from runwatch.tui.actions import DETAILS
from runwatch.tui.keymap import bindings
from runwatch.tui.output.clipboard import copy_and_notify
from runwatch.tui.runs.feed import RunFeed, RunUpdate
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.styled_text import detail_label, shorten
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
        self._page = Page(_paragraphs(run, None), label_width=14)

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
        self._page.show(_paragraphs(self._run, self._spec))


def _paragraphs(run: Run, spec: RunSpec | None) -> list[Paragraph]:
    """Lay out a run's description, with its command and status in bold and its target in colour."""
    status, status_role = run_text.status(run)
    roles = {
        "command": "bold foreground",
        "target": host_role(run.target, "foreground"),
        "status": f"bold {status_role}",
    }
    return [
        Paragraph(
            status if detail.label == "status" else printable(shorten(detail.text, LONGEST_VALUE)),
            roles.get(detail.label, detail.role),
            (detail_label(detail), "muted"),
        )
        for detail in describe_run(run, spec, now=clock.now(), format_time=_format_time)
        if detail.text
    ]


def _format_time(time: datetime) -> str:
    return f"{time.astimezone():%a %Y-%m-%d %H:%M:%S %Z}"
