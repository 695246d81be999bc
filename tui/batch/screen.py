"""The live summary of a batch."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.access import Permission
from runwatch.core.model.batches import CancelBatch, RerunFailed, SummarizeBatch
from runwatch.core.model.display import command_text, counted, has_failed, printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import GetSpec, Launch, Run
from runwatch.tui import run_text
from runwatch.tui.access import rights
from runwatch.tui.actions import BATCH
from runwatch.tui.batch.groups import GroupList
from runwatch.tui.keymap import bindings
from runwatch.tui.launch.secrets import secrets_named
from runwatch.tui.parts import Part, as_content, joined, progress_bar, shorten
from runwatch.tui.runs.feed import News, RunFeed
from runwatch.tui.runs.found import pause_after
from runwatch.tui.screens.dialogs import Confirm, Dialog
from runwatch.tui.tabs import RETRY_SECONDS
from runwatch.tui.widgets.bars import KeyBar

BAR_CELLS = 16


class Choice(NamedTuple):
    runs: list[Run]
    pin: bool  # or else go to the first
    edit: bool = False  # they are to be run again from the form, which asks for their variables


class BatchScreen(Dialog[Choice | None]):
    BINDINGS = bindings(BATCH)
    DEFAULT_CSS = """
    BatchScreen #progress { height: 2; margin: 0 1 1 1; text-wrap: nowrap; text-overflow: ellipsis; }
    """

    def __init__(self, client: AsyncClient, feed: RunFeed, batch: str) -> None:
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
        self._feed.subscribers.append(self._take)
        self._follow(self.batch_id)
        self.set_interval(1, self._tick)

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._take)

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
            self.dismiss(Choice([run], pin=False))

    def action_pin(self, everything: bool) -> None:
        if group := self._groups.selected_group:
            self.dismiss(Choice(self._runs if everything else group.runs, pin=True))

    async def action_rerun(self) -> None:
        failures = self._failures()
        effect = "They start as a new batch, with the same options."
        if self._unfinished():
            effect += " So does any other that fails before you answer."
        question = f"Run again in {counted(len(failures), 'target')}?"
        await _asking(question, failures, effect).guard(self, self._rerun, "The failures were not run again")

    async def action_cancel(self) -> None:
        runs = self._unfinished()
        effect = "Running ones are stopped, and queued ones never start."
        question = f"Cancel {counted(len(runs), 'run')}?"
        asking = _asking(question, runs, effect, danger=True)
        await asking.guard(self, self._cancel, "The batch was not cancelled")

    async def _rerun(self) -> None:
        spec = await self._client.call(GetSpec((self._failures() or self._runs)[0].id))
        if spec.missing_env:
            self.dismiss(Choice(self._failures(), pin=False, edit=True))
            return
        runs = await self._client.call(
            RerunFailed(self.batch_id, Launch(secrets=secrets_named(spec.secret_names)))
        )
        earlier = self.batch_id
        self._follow(runs[0].batch or earlier)
        self._dialog.border_subtitle = f"the failures of batch {earlier}"
        self._feed.take(runs)

    async def _cancel(self) -> None:
        self._feed.take(await self._client.call(CancelBatch(self.batch_id)))

    def _failures(self) -> list[Run]:
        return [run for run in self._runs if has_failed(run)]

    def _unfinished(self) -> list[Run]:
        return [run for run in self._runs if not run.status.finished]

    def _follow(self, batch: str) -> None:
        self.batch_id, self._runs = batch, []
        self._dialog.border_title = f"Batch {batch}"
        self._groups.show([])
        self.run_worker(self._keep_fresh(), group="summary", exclusive=True)

    def _take(self, news: News) -> None:
        shown = {run.id: _state(run) for run in self._runs}
        if any(run.batch == self.batch_id and _state(run) != shown.get(run.id) for run in news.runs):
            self._stale.set()

    def _tick(self) -> None:
        if self._unfinished():
            self._groups.refresh()

    async def _keep_fresh(self) -> None:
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


def _asking(question: str, runs: list[Run], effect: str, *, danger: bool = False) -> Confirm:
    subject, targets = command_text(runs[0].command), [run.target for run in runs]
    return Confirm(question, subject=subject, target=targets, effect=effect, danger=danger)


def _state(run: Run) -> object:
    return run.status, run.connected, run.stopping, run_text.status(run)[0][0]


def _progress(runs: list[Run]) -> list[Part]:
    ended = sum(run.status.finished for run in runs)
    bar = progress_bar(ended * BAR_CELLS // len(runs), BAR_CELLS)
    counts = Counter(run.status for run in runs)
    tally = joined(
        [(f"{count:,} {status.replace('_', ' ')}", run_text.STATUS_ROLES[status])]
        for status, count in counts.items()
    )
    command = (shorten(command_text(runs[0].command), 200) + "\n", "bold foreground")
    return [command, *bar, (f" {ended:,} of {len(runs):,} ended   ", "foreground"), *tally]
