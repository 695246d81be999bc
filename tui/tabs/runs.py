"""The Runs tab: targets, runs, and the selected run's output."""

from collections.abc import Awaitable, Callable

from textual.app import ComposeResult
from textual.message import Message
from textual.widget import Widget

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.requests.runs import StartRun
from runwatch.core.model.runs import Run, RunSpec
from runwatch.tui.actions import bindings, first_key
from runwatch.tui.actions.runs import RUNS
from runwatch.tui.draft import Draft
from runwatch.tui.output.loader import LineLoader
from runwatch.tui.output.pane import OutputPane
from runwatch.tui.output.view import OutputView
from runwatch.tui.parts import Part
from runwatch.tui.screens.confirm import Confirm
from runwatch.tui.tabs import operations
from runwatch.tui.tabs.base import REFRESH_SECONDS, Tab
from runwatch.tui.tabs.counters import counters
from runwatch.tui.tabs.feeds import RunFeed, TargetFeed
from runwatch.tui.widgets.run_list import RunList
from runwatch.tui.widgets.target_tree import TargetTree


class RunsTab(Tab):
    TITLE = "Runs"
    BINDINGS = bindings(RUNS)
    DEFAULT_CSS = """
    RunsTab TargetTree { dock: left; height: 100%; width: 28; }
    RunsTab RunList { height: 35%; min-height: 5; max-height: 16; }
    """

    class Counted(Message):
        def __init__(self, counters: list[Part]) -> None:
            super().__init__()
            self.counters = counters

    class Activity(Message):
        """A run has come, or has another status."""

    def __init__(self, client: AsyncClient) -> None:
        super().__init__(client)
        self._runs = RunFeed(client, self._show_runs)
        self._targets = TargetFeed(client, self._show_targets)
        self._loader = LineLoader(client)
        self._tree = TargetTree()
        self._list = RunList(self._runs.book)
        self._pane = OutputPane()
        self._draft = Draft()
        self._paging = False
        self._last_focused: Widget = self._list

    def compose(self) -> ComposeResult:
        yield from (self._tree, self._list, self._pane)

    def on_mount(self) -> None:
        self._ticker = self.set_interval(1, self._tick, pause=True)
        self.set_interval(REFRESH_SECONDS, self._recheck)
        self.reload()

    def enter(self) -> None:
        self.screen.set_focus(self._last_focused)

    def reload(self) -> None:
        self.run_worker(self._runs.watch(), group="runs", exclusive=True)
        self.run_worker(self._targets.watch(), group="targets", exclusive=True)
        self._pane.view.reload()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        run = self._list.selected_run
        if action == "cancel":
            return run is not None and not run.status.finished
        return action != "rerun" or run is not None

    async def action_launch(self) -> None:
        from runwatch.tui.screens.launch import LaunchForm  # its text fields are slow to import

        run = None if self._tree.has_focus else self._list.selected_run
        draft = self._draft._replace(target=run.target if run else self._tree.selected_target or "")
        await self.app.push_screen(LaunchForm(draft, self._tree.targets, self._start), self._keep_draft)

    async def action_rerun(self) -> None:
        await self._ask(operations.ask_to_rerun, operations.rerun, "The run was not started again")

    async def action_cancel(self) -> None:
        await self._ask(operations.ask_to_cancel, operations.cancel, "The run was not cancelled")

    def on_descendant_focus(self) -> None:
        if (focused := self.screen.focused) and self in focused.ancestors:
            self._last_focused = focused

    def on_target_tree_chosen(self) -> None:
        self.app.call_later(self.action_launch)

    def on_run_list_chosen(self) -> None:
        self.screen.set_focus(self._pane.view)

    def on_output_view_left(self) -> None:
        self.screen.set_focus(self._list)

    def on_output_view_wants_lines(self, message: OutputView.WantsLines) -> None:
        self._loader.serve(message.view)

    def on_row_list_moved(self) -> None:
        self._show_selected()
        self.refresh_bindings()

    def on_row_list_near_end(self) -> None:
        if self._list.near_end and self._runs.book.edge and not self._paging:
            self._paging = True
            self.run_worker(self._load_older())

    def _show_runs(self, reordered: bool) -> None:
        if reordered:
            book = self._runs.book
            book.trim(self._list.selected)
            self._list.set_keys(book.order)
            self._explain_no_runs()
            unfinished = book.unfinished()
            self._tree.mark_busy({run.target for run in unfinished})
            (self._ticker.resume if unfinished else self._ticker.pause)()
            self.refresh_bindings()
            self._count()
            self.post_message(self.Activity())
        self._show_selected()

    def _explain_no_runs(self) -> None:
        if self._runs.error:
            self._list.set_failure("The runs can't be listed", self._runs.error)
        else:
            hint = f"Press {first_key('run.launch')} to run a command."
            self._list.set_notice(("No runs yet", "bold foreground"), (hint, "muted"))
            if not self._list.count:
                self._pane.view.set_notice(("A run's output appears here, live.", "muted"))

    def _show_targets(self) -> None:
        if self._targets.error:
            self._tree.set_failure("Targets can't be listed", self._targets.error)
        self._tree.show(self._targets.listings)
        self._count()

    def _show_selected(self) -> None:
        if run := self._list.selected_run:
            self._pane.show(run)

    def _count(self) -> None:
        self.post_message(self.Counted(counters(self._runs, self._targets)))

    def _tick(self) -> None:
        if self.display:
            self._list.refresh()
            self._pane.describe()

    def _recheck(self) -> None:
        self._count()
        if not self._runs.error:
            self.run_worker(self._attempt(self._runs.recheck(), "A run can't be read"))

    def _keep_draft(self, draft: Draft | None) -> None:
        self._draft = draft or Draft()
        if draft is None:
            self.screen.set_focus(self._list)

    async def _start(self, spec: RunSpec) -> None:
        self._select(await self.client.call(StartRun(spec)))

    def _select(self, run: Run) -> None:
        self._runs.book.update([run])
        self._show_runs(True)
        self._list.select(run.id)

    async def _ask(
        self,
        question: Callable[[Run], Confirm],
        operation: Callable[[AsyncClient, Run], Awaitable[Run]],
        failure: str,
    ) -> None:
        if (run := self._list.selected_run) is None:
            return

        async def carry_out() -> None:
            self._select(await operation(self.client, run))

        def answered(yes: bool | None) -> None:
            if yes:
                self.run_worker(self._attempt(carry_out(), failure))

        await self.app.push_screen(question(run), answered)

    async def _load_older(self) -> None:
        await self._attempt(self._runs.load_older(), "Older runs can't be listed")
        self._paging = False

    async def _attempt(self, work: Awaitable[None], failure: str) -> None:
        try:
            await work
        except RunwatchError as error:
            self.complain(failure, error)
