"""The keys of the run list."""

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.runs import Run
from runwatch.tui import availability
from runwatch.tui.actions import RUN_LIST
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import OpenOutput, OpenShell, post_and_wait
from runwatch.tui.output.grid import MOST_PANES, PaneGrid
from runwatch.tui.output.pane import OutputPane
from runwatch.tui.runs.browser import RunBrowser
from runwatch.tui.runs.feed import RunFeed
from runwatch.tui.runs.query import Query

STATUSES = ("failed", "running")
SPANS = ("16h", "1h", "7d")  # the first reaches from one working day to the next
NEED_A_RUN = {"open", "zoom", "pin", "shell", "logs", "same_host", "same_principal"}


class RunPanel(RunBrowser):
    BINDINGS = bindings(RUN_LIST)

    def __init__(self, client: AsyncClient, feed: RunFeed, targets: TargetFeed, grid: PaneGrid) -> None:
        super().__init__(client, feed)
        self._targets = targets
        self._grid = grid
        self.rows.pinned = lambda: grid.pinned

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.screen.focused is not self.rows:
            return False
        if action == "clear":
            return not self.wanted.plain
        if action == "unpin_all":
            return bool(self._grid.pinned)
        if (run := self.rows.selected_run) is None:
            return action not in NEED_A_RUN
        listing = self._targets.listings.get(run.target.partition("/")[0])
        if listing and action == "shell":
            return availability.has_shells(listing.host)
        return availability.can_open_output(listing.host) if listing and action == "logs" else True

    def pin_only(self, runs: list[Run]) -> None:
        wanted = {run.id: run for run in runs[:MOST_PANES]}
        for pane in self._grid.query(OutputPane):
            if pane.run and pane.run.id in self._grid.pinned and pane.run.id not in wanted:
                self._grid.toggle_pin(pane.run)
        for run in wanted.values():
            if run.id not in self._grid.pinned:
                self._grid.toggle_pin(run)
        self.rows.refresh()
        if len(runs) > MOST_PANES:
            self.notify(f"The first {MOST_PANES} of {len(runs):,} are pinned.", timeout=4)

    def action_open(self) -> None:
        self._grid.preview(self.rows.selected_run)
        self._grid.enter()

    def action_zoom(self) -> None:
        self.action_open()
        self._grid.action_zoom()

    def action_pin(self) -> None:
        if run := self.rows.selected_run:
            self._grid.preview(run)
            self._grid.toggle_pin(run)
            self.rows.refresh()

    def action_pin_all(self) -> None:
        unfinished = sorted(
            self._feed.book.unfinished(), key=lambda run: (not run.started_at, run.created_at)
        )
        unpinned = [run for run in unfinished if run.id not in self._grid.pinned]
        # One more than there is room for, so that the grid says why the rest are left out.
        for run in unpinned[: MOST_PANES + 1 - len(self._grid.pinned)]:
            self._grid.toggle_pin(run)
        if not unfinished:
            self.notify("Nothing is running.", timeout=3)
        self.rows.refresh()

    def action_unpin_all(self) -> None:
        self.pin_only([])

    async def action_shell(self) -> None:
        if run := self.rows.selected_run:
            await post_and_wait(self, OpenShell(run.target))

    async def action_logs(self) -> None:
        if run := self.rows.selected_run:
            await post_and_wait(self, OpenOutput(run.target))

    async def action_filter(self) -> None:
        await self.edit_filter()

    def action_clear(self) -> None:
        self.ask_for(Query())

    def action_next_status(self) -> None:
        self.ask_for(self.wanted.cycled("status", STATUSES))

    def action_next_since(self) -> None:
        self.ask_for(self.wanted.cycled("since", SPANS))

    def action_same_host(self) -> None:
        if run := self.rows.selected_run:
            self.ask_for(self.wanted.cycled("host", [run.target.partition("/")[0]]))

    def action_same_principal(self) -> None:
        if run := self.rows.selected_run:
            self.ask_for(self.wanted.cycled("by", [run.principal]))

    def action_next_order(self) -> None:
        self.ask_for(self.wanted.next_order())

    def action_reverse(self) -> None:
        self.ask_for(self.wanted._replace(reverse=not self.wanted.reverse))
