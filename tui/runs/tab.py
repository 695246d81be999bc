"""The Runs tab, which ties together the tree of targets, the list of runs and their output panes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import Permission
from runwatch.core.model.descriptions import run_target
from runwatch.core.model.display import command_text
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import without_container
from runwatch.core.model.runs import CancelRun, Forget, GetDiskUsage, GetRun, Guarantee, Run
from runwatch.core.model.sandboxes import Sandbox
from runwatch.tui.access import rights
from runwatch.tui.actions import RUNS
from runwatch.tui.feeds import REFRESH_SECONDS, ListFeed, TargetFeed
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.output.grid import PaneGrid
from runwatch.tui.runs.feed import RunFeed, RunUpdate
from runwatch.tui.runs.notifications import RunNotifier
from runwatch.tui.runs.panel import RunPanel
from runwatch.tui.screens.dialogs import Confirm
from runwatch.tui.tabs import Tab, notify_on_error
from runwatch.tui.targets.outline import Marks
from runwatch.tui.targets.tree import TargetTree

if TYPE_CHECKING:
    from runwatch.tui.launch.launcher import Launcher
    from runwatch.tui.runs.batch import BatchChoice, BatchScreen


DISK_USAGE_SECONDS = 1  # the shortest time between two requests for it


class RunsTab(Tab):
    """The first tab. Its dialogs are imported when they are first opened, which keeps the
    first paint quick.
    """

    BINDINGS = bindings(RUNS)
    DEFAULT_CSS = """
    RunsTab {
        & > TargetTree { dock: left; height: 100%; width: 22%; min-width: 28; max-width: 40; }
        & > RunPanel { height: 38%; min-height: 5; max-height: 16; }
    }
    """

    def __init__(
        self,
        client: AsyncSupervisorClient,
        runs: RunFeed,
        targets: TargetFeed,
        sandboxes: ListFeed[Sandbox],
        marks: Marks,
        watch: Sequence[Run],
    ) -> None:
        super().__init__(client)
        self._batch_screen: BatchScreen | None = None
        self._last_state: object = None
        self._disk_usage_due = asyncio.Event()
        self._runs = runs
        self._targets = targets
        self._sandboxes = sandboxes
        self._watched = list(watch)
        self._tree = TargetTree(marks)
        self._grid = PaneGrid(client)
        self._panel = RunPanel(client, runs, targets, self._grid)
        self._notifier = RunNotifier(self, client, runs.cache, self._in_sight)
        self._last_focused: Widget = self._panel.rows

    @cached_property
    def launcher(self) -> "Launcher":
        from runwatch.tui.launch.launcher import Launcher

        return Launcher(self, self.client, self._targets, self._show_started)

    @property
    def being_fed(self) -> list[Run]:
        """The runs whose stdin this dashboard is still sending."""
        return list(self.launcher.feeding.values()) if "launcher" in vars(self) else []

    @property
    def current_run(self) -> Run | None:
        """The run that keys act on: that of the focused pane, or else the one selected in the list."""
        return self._grid.focused_run or self._panel.rows.selected_run

    def compose(self) -> ComposeResult:
        yield from (self._tree, self._panel, self._grid)

    def on_mount(self) -> None:
        self._ticker = self.set_interval(1, self._tick, pause=True)
        self.set_interval(REFRESH_SECONDS, self._recheck)
        self.run_worker(self._notifier.run())
        self.run_worker(self._watch_disk_usage())
        self._runs.subscribers.append(self._on_runs)
        self._targets.subscribers.append(self._show_targets)
        self._sandboxes.subscribers.append(lambda: self._tree.count_down(self._sandboxes.items))
        self._tree.count_down(self._sandboxes.items)
        self._arrange()
        self._on_runs(RunUpdate([], True, []))
        if self.display:  # a key that was typed ahead may have shown another tab
            self.enter()
        if self._watched:
            self.call_later(self._pin, self._watched, zoom=len(self._watched) == 1)

    def enter(self) -> None:
        if self._tree.listings:
            self._tree.show_marks()
        focusable = self._last_focused in self.screen.focus_chain
        self.screen.set_focus(self._last_focused if focusable else self._panel.rows)

    def reload(self) -> None:
        self._panel.set_query(self._panel.run_query)
        self._grid.reload()

    async def show_run(self, run_id: str) -> None:
        self._select(await self.client.call(GetRun(run_id)))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "launch" or (run := self.current_run) is None:
            return action == "launch"
        stoppable = Guarantee.STOP not in run.missing_guarantees
        may_end = not run.status.finished and rights().may(Permission.RUN, owned_by=run.principal)
        return {
            "cancel": may_end and stoppable,
            "abandon": may_end and (run.stopping or not (run.connected and stoppable)),
            "forget": run.status.finished,
            "batch": run.batch is not None,
        }.get(action, True)

    async def action_launch(self) -> None:
        run = None if self._tree.has_focus else self.current_run
        if self._tree.display and (self._tree.has_focus or self._tree.marks.names):
            await self.launcher.open(self._tree.chosen)
        else:
            await self.launcher.open([run.target] if run else [])

    async def action_edit(self) -> None:
        if run := self.current_run:
            await notify_on_error(self, self.launcher.edit(run), "The run can't be edited")

    async def action_rerun(self) -> None:
        await self._confirm_then(_confirm_rerun, self.launcher.rerun, "The run was not started again")

    async def action_cancel(self) -> None:
        await self._confirm_then(
            _confirm_cancel, lambda run: self._stop(CancelRun(run.id)), "The run was not cancelled"
        )

    async def action_abandon(self) -> None:
        failure = "The run was not abandoned"
        await self._confirm_then(
            _confirm_abandon, lambda run: self._stop(CancelRun(run.id, abandon=True)), failure
        )

    async def action_forget(self) -> None:
        await self._confirm_then(_confirm_forget, self._forget, "The run was not forgotten")

    async def action_details(self) -> None:
        from runwatch.tui.runs.details import RunDetails

        if run := self.current_run:
            await self.app.push_screen(RunDetails(self.client, self._runs, run))

    async def action_batch(self) -> None:
        if (run := self.current_run) and run.batch:
            await self._show_batch(run.batch)

    def on_descendant_focus(self) -> None:
        if (focused := self.screen.focused) and self in focused.ancestors:
            self._last_focused = focused

    def on_resize(self) -> None:
        self._arrange()

    def on_pane_grid_zoomed(self) -> None:
        self._arrange()

    def on_pane_grid_left(self) -> None:
        self.screen.set_focus(self._panel.rows)

    def on_row_list_moved(self) -> None:
        self._grid.preview(self._panel.rows.selected_run)
        self.refresh_bindings()

    def _show_targets(self) -> None:
        self._tree.show(self._targets.listings, self._targets.error)

    def _arrange(self) -> None:
        """Hide the list while a pane is zoomed, and the tree too if the terminal is narrow."""
        self._panel.display = not self._grid.zoomed
        self._tree.display = not self._grid.zoomed and self.app.size.width >= 100
        if self._tree.has_focus and not self._tree.display:
            self.screen.set_focus(self._panel.rows)

    def _on_runs(self, update: RunUpdate) -> None:
        self._panel.apply(update)
        self._disk_usage_due.set()
        self._grid.update_runs(update.runs)
        self._notifier.apply(update.ended)
        self._notifier.notify_approvals(update.approved)
        unfinished = self._runs.cache.unfinished()
        if update.reordered:
            self._tree.mark_busy({without_container(run.target) for run in unfinished})
            (self._ticker.resume if unfinished else self._ticker.pause)()
        # A run's link or its stopping can change which keys apply, though its status does not.
        state = [(run.connected, run.stopping, run.missing_guarantees) for run in unfinished]
        if state != self._last_state or update.reordered:
            self._last_state = state
            self._panel.rows.refresh()
            self.refresh_bindings()

    def _tick(self) -> None:
        if self.display:
            self._panel.rows.tick()

    def _recheck(self) -> None:
        self._disk_usage_due.set()  # logs may have been pruned from elsewhere
        if not self._runs.error:
            self.run_worker(notify_on_error(self, self._runs.recheck(), "A run can't be read"))

    def _in_sight(self, run: Run) -> bool:
        """Return whether the user can see a run end, so that it needs no notification."""
        if run.batch:
            return self._batch_screen is not None and self._batch_screen.batch_id == run.batch
        return self.screen.is_active and self.display and run.id in self._grid.in_sight

    def _select(self, run: Run) -> None:
        self._runs.apply([run])
        self._panel.select(run)
        self._leave_zoom()
        self.screen.set_focus(self._panel.rows)
        self._grid.preview(self._panel.rows.selected_run)

    def _leave_zoom(self) -> None:
        if self._grid.zoomed:
            self._grid.action_zoom()
            self._arrange()

    def _pin(self, runs: list[Run], *, zoom: bool = False) -> None:
        self._runs.apply(runs)
        self._panel.pin_only([self._runs.cache.runs.get(run.id, run) for run in runs])
        self._select(runs[0])
        (self._panel.action_zoom if zoom else self._panel.action_open)()

    async def _show_started(self, runs: list[Run], stay: bool) -> None:
        """Select the runs that have just started. With `stay`, a filtered list is left as it is."""
        self._runs.apply(runs)
        if stay and not self._panel.run_query.is_default:
            self.notify("It is running again; the filter may hide it.", timeout=3)
            return
        await self.screen.run_action("show_tab('runs')")
        self._select(runs[-1])
        if runs[0].batch:
            await self._show_batch(runs[0].batch)

    async def _show_batch(self, batch: str) -> None:
        from runwatch.tui.runs.batch import BatchScreen

        self._batch_screen = BatchScreen(self.client, self._runs, batch)
        await self.app.push_screen(self._batch_screen, self._on_batch_closed)

    def _on_batch_closed(self, choice: "BatchChoice | None") -> None:
        batch = self._batch_screen and self._batch_screen.batch_id
        self._batch_screen = None
        if choice and choice.pin:
            self._pin(choice.runs)
        elif choice and choice.edit:
            self.run_worker(
                notify_on_error(self, self.launcher.edit(*choice.runs), "The runs can't be edited")
            )
        elif choice:
            self._select(choice.runs[0])
            self._panel.action_open()
        elif (run := self.current_run) and run.batch != batch:  # the summary went on to a rerun's batch
            self._select(next((each for each in self._runs.cache.runs.values() if each.batch == batch), run))

    async def _stop(self, request: CancelRun) -> None:
        self._runs.apply([await self.client.call(request)])

    async def _forget(self, run: Run) -> None:
        forgotten = await self.client.call(Forget((run.id,)))
        self._runs.apply([await self.client.call(GetRun(run.id))])
        self._disk_usage_due.set()
        if forgotten.pending:
            message = "The database may still hold its values, as it is busy or its disk is full."
            self.notify(message, severity="warning", timeout=10)
        else:
            self.notify("Its output, variables and input are deleted.", timeout=3)

    async def _watch_disk_usage(self) -> None:
        while await self._disk_usage_due.wait():
            self._disk_usage_due.clear()
            usage = None
            if self._runs.loaded and rights().may(Permission.MANAGE):
                with suppress(RunwatchError):  # the list of runs reports a supervisor in trouble
                    usage = await self.client.call(GetDiskUsage())
            self._panel.show_disk_usage(usage)
            await asyncio.sleep(DISK_USAGE_SECONDS)

    async def _confirm_then(
        self, question: Callable[[Run], Confirm], action: Callable[[Run], Awaitable[None]], failure: str
    ) -> None:
        """Ask about the current run, and act on a yes. `failure` titles the notification of an error."""
        if run := self.current_run:
            await question(run).guard(self, partial(action, run), failure)


def _confirm_cancel(run: Run) -> Confirm:
    effect = "Its processes are stopped, and its output so far is kept."
    if run.started_at is None:
        effect = "It has not started, and never will."
    elif not run.connected:
        effect = (
            "Its host can't be reached, so it is stopped once that is back. "
            f"If the host is gone for good, press {first_key('run.abandon')} to abandon the run."
        )
    return _confirm("Cancel this run?", run, effect, danger=True)


def _confirm_abandon(run: Run) -> Confirm:
    effect = "It is recorded as lost. Nothing stops it, so it may go on running, and its output is not read."
    return _confirm("Abandon this run?", run, effect, danger=True)


def _confirm_forget(run: Run) -> Confirm:
    effect = "Its output, variables and input are deleted for good. Its record and audit entries stay."
    return _confirm("Forget this run?", run, effect, danger=True)


def _confirm_rerun(run: Run) -> Confirm:
    effect = "It starts with the same user, directory, environment and limits."
    if run.env_names and run.principal != rights().principal:
        effect = "It starts with the same user, directory and limits. You give any variables' values first."
    if not run.status.finished:
        effect += " The first run has not ended, and goes on."
    if rights().needs_approval:
        effect += " It may have to wait for approval."
    return _confirm("Run this again?", run, effect)


def confirm_quit(runs: list[Run]) -> Confirm:
    """Return the question to ask before quitting while these runs still get their stdin from here."""
    subject = ", ".join(command_text(run.command) for run in runs)
    effect = "Its stdin is still being sent from here, so quitting stops it."
    return Confirm("Quit?", subject=subject, target=[run.target for run in runs], effect=effect, danger=True)


def _confirm(question: str, run: Run, effect: str, *, danger: bool = False) -> Confirm:
    target = run_target(run)
    return Confirm(question, subject=command_text(run.command), target=target, effect=effect, danger=danger)
