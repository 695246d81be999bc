"""The live summary of a batch: its runs, grouped by the results that they share."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import Permission
from runwatch.core.model.batches import CancelBatch, RerunFailed, ResultGroup, SummarizeBatch
from runwatch.core.model.descriptions import STATUS_ROLES
from runwatch.core.model.display import (
    command_text,
    counted,
    has_failed,
    printable,
    status_label,
    status_symbol,
)
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import GetSpec, Launch, Run, Status
from runwatch.core.model.terminal import play_line
from runwatch.tui import run_text
from runwatch.tui.access import rights
from runwatch.tui.actions import BATCH
from runwatch.tui.feeds import RETRY_SECONDS
from runwatch.tui.keymap import bindings
from runwatch.tui.option_text import secret_values
from runwatch.tui.output.row import Row
from runwatch.tui.runs.feed import RunFeed, RunUpdate
from runwatch.tui.runs.query import pause_after
from runwatch.tui.screens.dialogs import Confirm, Dialog
from runwatch.tui.styled_text import (
    Part,
    as_content,
    joined,
    progress_bar,
    shorten,
    shorten_target,
    spread,
    width_of,
)
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.lists import RowList

BAR_CELLS = 16

GAP_LINE = -1  # the `line` of the blank row after a group


class BatchChoice(NamedTuple):
    """The runs that the user picked in the summary, and what to do with them."""

    runs: list[Run]
    pin: bool  # pin them, rather than go to the first
    edit: bool = False  # run them again from the form, which asks for their variables


class BatchScreen(Dialog[BatchChoice | None]):
    """Shows a batch's progress and results, and offers to cancel it or to run its failures again."""

    BINDINGS = bindings(BATCH)
    DEFAULT_CSS = """
    BatchScreen #progress { height: 2; margin: 0 1 1 1; text-wrap: nowrap; text-overflow: ellipsis; }
    """

    def __init__(self, client: AsyncSupervisorClient, feed: RunFeed, batch: str) -> None:
        super().__init__()
        self.batch_id = batch
        self._client = client
        self._feed = feed
        self._runs: list[Run] = []  # in the summary's order: failures first
        self._stale = asyncio.Event()
        self._dialog = VerticalGroup(classes="dialog")
        self._progress = Static(id="progress")
        self._groups = GroupList()

    def compose(self) -> ComposeResult:
        with self._dialog:
            yield from (self._progress, self._groups, KeyBar())

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._on_runs)
        self._show_batch(self.batch_id)
        self.set_interval(1, self._tick)

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._on_runs)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        needs = {
            "rerun": self._failures(),
            "cancel": self._unfinished() and rights().may(Permission.RUN, owned_by=self._runs[0].principal),
            "open": self._runs,
            "pin": self._runs,
        }
        return bool(needs.get(action, True))

    def action_open(self) -> None:
        if run := self._groups.selected_run:
            self.dismiss(BatchChoice([run], pin=False))

    def action_pin(self, everything: bool) -> None:
        if group := self._groups.selected_group:
            self.dismiss(BatchChoice(self._runs if everything else group.runs, pin=True))

    async def action_rerun(self) -> None:
        failures = self._failures()
        effect = "They start as a new batch, with the same options."
        if self._unfinished():
            effect += " So does any other that fails before you answer."
        question = f"Run again in {counted(len(failures), 'target')}?"
        await _confirm(question, failures, effect).guard(self, self._rerun, "The failures were not run again")

    async def action_cancel(self) -> None:
        runs = self._unfinished()
        effect = "Running ones are stopped, and queued ones never start."
        question = f"Cancel {counted(len(runs), 'run')}?"
        confirm = _confirm(question, runs, effect, danger=True)
        await confirm.guard(self, self._cancel, "The batch was not cancelled")

    async def _rerun(self) -> None:
        """Run the failures again as a new batch, and show that. If variables are missing, go to the form."""
        spec = await self._client.call(GetSpec((self._failures() or self._runs)[0].id))
        if spec.missing_env:
            self.dismiss(BatchChoice(self._failures(), pin=False, edit=True))
            return
        runs = await self._client.call(
            RerunFailed(self.batch_id, Launch(secrets=secret_values(spec.secret_names)))
        )
        earlier = self.batch_id
        self._show_batch(runs[0].batch or earlier)
        self._dialog.border_subtitle = f"the failures of batch {earlier}"
        self._feed.apply(runs)

    async def _cancel(self) -> None:
        self._feed.apply(await self._client.call(CancelBatch(self.batch_id)))

    def _failures(self) -> list[Run]:
        return [run for run in self._runs if has_failed(run)]

    def _unfinished(self) -> list[Run]:
        return [run for run in self._runs if not run.status.finished]

    def _show_batch(self, batch: str) -> None:
        self.batch_id, self._runs = batch, []
        self._dialog.border_title = f"Batch {batch}"
        self._groups.show([])
        self.run_worker(self._keep_updated(), group="summary", exclusive=True)

    def _on_runs(self, update: RunUpdate) -> None:
        shown = {run.id: _state(run) for run in self._runs}
        if any(run.batch == self.batch_id and _state(run) != shown.get(run.id) for run in update.runs):
            self._stale.set()

    def _tick(self) -> None:
        if self._unfinished():
            self._groups.refresh()

    async def _keep_updated(self) -> None:
        while True:
            self._stale.clear()
            began = time.monotonic()
            try:
                groups = (await self._client.call(SummarizeBatch(self.batch_id))).groups
            except RunwatchError as error:
                self._runs = []
                self._groups.show([])
                self._groups.set_notice(
                    ("The batch can't be read", "bold error"), (printable(error.message), "")
                )
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self._runs = [run for group in groups for run in group.runs]
            self._groups.show(groups)
            self._progress.update(as_content(_progress(self._runs)))
            self.refresh_bindings()
            await pause_after(began)
            await self._stale.wait()


def _confirm(question: str, runs: list[Run], effect: str, *, danger: bool = False) -> Confirm:
    subject, targets = command_text(runs[0].command), [run.target for run in runs]
    return Confirm(question, subject=subject, target=targets, effect=effect, danger=danger)


def _state(run: Run) -> object:
    """Return what the summary shows of a run's state, so that other changes cost no request."""
    return run.status, run.connected, run.stopping, run_text.status(run)[0][0]


def _progress(runs: list[Run]) -> list[Part]:
    """Return the command, a progress bar, and the count of each status."""
    ended = sum(run.status.finished for run in runs)
    bar = progress_bar(ended * BAR_CELLS // len(runs), BAR_CELLS)
    counts = Counter(run.status for run in runs)
    tally = joined(
        [(f"{count:,} {status.replace('_', ' ')}", STATUS_ROLES[status])] for status, count in counts.items()
    )
    command = (shorten(command_text(runs[0].command), 200) + "\n", "bold foreground")
    return [command, *bar, (f" {ended:,} of {len(runs):,} ended   ", "foreground"), *tally]


class GroupRow(NamedTuple):
    """The key of a row: a run, or else a group's heading, one of its lines of output, or the gap after it."""

    run: str | None = None
    group: int = 0
    line: int | None = None


class GroupList(RowList[GroupRow]):
    """Each group's heading, its last lines of output, and its runs."""

    DEFAULT_CSS = "GroupList, GroupList:focus, GroupList:focus:nocolor { border: none; }"
    HEADING_ROWS = 0

    def __init__(self) -> None:
        super().__init__()
        self._groups: list[ResultGroup] = []
        self._runs: dict[str, tuple[Run, ResultGroup]] = {}
        self.set_notice(("Loading the batch…", "muted"))

    @property
    def selected_group(self) -> ResultGroup | None:
        if (row := self.selected) is None:
            return None
        return self._runs[row.run][1] if row.run else self._groups[row.group]

    @property
    def selected_run(self) -> Run | None:
        """The run under the cursor, or on a heading the group's first run."""
        if (row := self.selected) is None:
            return None
        return self._runs[row.run][0] if row.run else self._groups[row.group].runs[0]

    def show(self, groups: list[ResultGroup]) -> None:
        self._groups = groups = sorted(groups, key=_rank)
        self._runs = {run.id: (run, group) for group in groups for run in group.runs}
        rows = []
        for index, group in enumerate(groups):
            rows += [
                GroupRow(group=index),
                *(GroupRow(None, index, line) for line in range(len(group.last_lines))),
            ]
            rows += [*(GroupRow(run.id) for run in group.runs), GroupRow(None, index, GAP_LINE)]
        self.set_keys(rows[:-1])

    def selectable(self, key: GroupRow) -> bool:
        return key.line is None

    def row_parts(self, key: GroupRow, width: int) -> list[Part]:
        if key.run:
            return _run_parts(self._runs[key.run][0], width)
        group = self._groups[key.group]
        if key.line is None:
            return _heading(group)
        if key.line == GAP_LINE:
            return []
        cells = play_line(group.last_lines[key.line], columns=width)
        drawn = "".join(segment.text for segment in Row(cells).segments(0, width))
        return [("  │ ", "muted"), (shorten(drawn, width - 4), "foreground")]


def _rank(group: ResultGroup) -> tuple[bool, bool, bool]:
    """Sort failures first, and running before queued so that a long queue hides nothing."""
    status = group.runs[0].status
    return status is Status.SUCCEEDED, not status.finished, status is Status.QUEUED


def _heading(group: ResultGroup) -> list[Part]:
    first, count = group.runs[0], len(group.runs)
    if first.status.finished:
        label = f"{status_symbol(first)} {status_label(first)}"
    else:  # its runs may differ in being quiet, stopping or disconnected
        label = f"{'●' if first.started_at else '○'} {first.status}"
    note = "" if count == 1 or not first.status.finished else ", the same output"
    if first.status.finished and not group.last_lines:
        note = ", no output"
    if first.status.finished and first.reason:  # a group shares its reason
        note += f" · {printable(first.reason)}"
    return [
        (label, f"bold {STATUS_ROLES[first.status]}"),
        (f"  {counted(count, 'run')}{note}", "muted"),
    ]


def _run_parts(run: Run, width: int) -> list[Part]:
    right = run_text.timing(run)
    left = [("    ", ""), *run_text.target(shorten_target(printable(run.target), width // 2))]
    label, role = run_text.status(run)
    if not run.status.finished and run.status not in label:
        left.append((f"  {label}", role))
    if run.reason and run.started_at and not run.status.finished:
        room = width - width_of(left) - width_of(right) - 4
        left.append((f"  {shorten(printable(run.reason), room)}", "muted"))
    return spread(left, right, width)
