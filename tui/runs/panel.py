"""The list of runs with its filter, its order and its keys."""

from textual.app import ComposeResult
from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import DiskUsage, Run
from runwatch.core.model.units import format_size
from runwatch.tui import availability
from runwatch.tui.access import rights
from runwatch.tui.actions import RUN_FILTER, RUN_LIST
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.messages import OpenOutput, OpenShell, drain_queues, post_and_wait
from runwatch.tui.output.grid import MAX_PANES, PaneGrid
from runwatch.tui.output.pane import OutputPane
from runwatch.tui.runs.feed import RunFeed, RunUpdate
from runwatch.tui.runs.list import RunList
from runwatch.tui.runs.query import HINT, QueryResults, RunQuery
from runwatch.tui.styled_text import as_content, joined
from runwatch.tui.tabs import notify_on_error
from runwatch.tui.widgets.fields import LineField

STATUS_CYCLE = ("failed", "running")
SINCE_CYCLE = ("16h", "1h", "7d")  # the first reaches from one working day to the next
ACTIONS_ON_A_RUN = {"open", "zoom", "pin", "shell", "logs", "same_host", "same_principal"}


class RunPanel(Widget):
    """Lists the feed's runs, or a query's results, and opens and pins them in the grid of panes."""

    DEFAULT_CSS = "RunPanel FilterField { dock: bottom; }"
    BINDINGS = bindings(RUN_LIST)

    def __init__(
        self, client: AsyncSupervisorClient, feed: RunFeed, targets: TargetFeed, grid: PaneGrid
    ) -> None:
        super().__init__()
        self.rows = RunList(self._find, lambda: grid.pinned)
        self.run_query = RunQuery()
        self._client = client
        self._feed = feed
        self._targets = targets
        self._grid = grid
        self._results: QueryResults | None = None  # what the rows show; None for the feed's cache
        self._pending_results: QueryResults | None = None  # what they will show next
        self._field: FilterField | None = None
        self._paging = False
        self._disk_usage = ""
        self._update_border()

    def compose(self) -> ComposeResult:
        yield self.rows

    def apply(self, update: RunUpdate) -> None:
        """Take in a change from the feed."""
        for results in filter(None, {self._results, self._pending_results}):
            results.update(update.runs, reordered=update.reordered)
        if update.reordered:
            self._feed.cache.trim(None if self._results else self.rows.selected)
            if not self._results:
                self._update_rows()

    def show_disk_usage(self, usage: DiskUsage | None) -> None:
        text = ""
        if usage and usage.logs:
            text = f"logs {format_size(usage.log_bytes)} · {format_size(usage.free_bytes)} free"
        if text != self._disk_usage:
            self._disk_usage = text
            self._update_border()

    def set_query(self, query: RunQuery) -> None:
        """List what a query finds. The old rows stay until it has answered."""
        self.run_query = query
        self.workers.cancel_group(self, "query")
        self._pending_results = (
            None if query.is_default else QueryResults(self._client, query, self._show_results)
        )
        if self._pending_results:
            self.run_worker(self._pending_results.keep_updated, group="query")  # type: ignore[arg-type]
            self._update_border()
        else:
            self._show_results(None)
        self.refresh_bindings()

    def select(self, run: Run) -> None:
        """Put the cursor on a run, clearing any filter that hides it."""
        self._feed.cache.update([run])  # an old run can be trimmed as soon as it is taken in
        if run.id not in self.rows.keys or self._pending_results is not self._results:
            self.set_query(RunQuery())
        self.rows.select(run.id)

    async def action_filter(self) -> None:
        if self._field is None:
            self._field = FilterField()
            await self.mount(self._field)
        self._field.display = True
        self._field.put(self.run_query.text.strip() and f"{self.run_query.text.strip()} ")
        self.screen.set_focus(self._field)

    def on_input_changed(self) -> None:
        if self._field and self._field.value.split() != self.run_query.text.split():
            self.set_query(self.run_query._replace(text=self._field.value.strip()))

    def on_descendant_blur(self) -> None:
        if self._field and self.screen.focused is not self._field:
            self._field.display = False

    def on_row_list_near_end(self) -> None:
        if self._results:
            self._results.want_more()
        elif self.rows.near_end and self._feed.cache.page_end and not self._paging:
            self._paging = True
            self.run_worker(self._load_older())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.screen.focused is not self.rows:
            return False
        if action == "clear":
            return not self.run_query.is_default
        if action == "unpin_all":
            return bool(self._grid.pinned)
        if (run := self.rows.selected_run) is None:
            return action not in ACTIONS_ON_A_RUN
        listing = self._targets.listings.get(run.target.partition("/")[0])
        if listing and action == "shell":
            return availability.has_shells(listing.host)
        return availability.can_open_output(listing.host) if listing and action == "logs" else True

    def pin_only(self, runs: list[Run]) -> None:
        """Pin these runs, as many as there is room for, and unpin all others."""
        wanted = {run.id: run for run in runs[:MAX_PANES]}
        for pane in self._grid.query(OutputPane):
            if pane.run and pane.run.id in self._grid.pinned and pane.run.id not in wanted:
                self._grid.toggle_pin(pane.run)
        for run in wanted.values():
            if run.id not in self._grid.pinned:
                self._grid.toggle_pin(run)
        self.rows.refresh()
        if len(runs) > MAX_PANES:
            self.notify(f"The first {MAX_PANES} of {len(runs):,} are pinned.", timeout=4)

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
            self._feed.cache.unfinished(), key=lambda run: (not run.started_at, run.created_at)
        )
        unpinned = [run for run in unfinished if run.id not in self._grid.pinned]
        # One more than there is room for, so that the grid says why the rest are left out.
        for run in unpinned[: MAX_PANES + 1 - len(self._grid.pinned)]:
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

    def action_clear(self) -> None:
        self.set_query(RunQuery())

    def action_next_status(self) -> None:
        self.set_query(self.run_query.cycle_term("status", STATUS_CYCLE))

    def action_next_since(self) -> None:
        self.set_query(self.run_query.cycle_term("since", SINCE_CYCLE))

    def action_same_host(self) -> None:
        if run := self.rows.selected_run:
            self.set_query(self.run_query.cycle_term("host", [run.target.partition("/")[0]]))

    def action_same_principal(self) -> None:
        if run := self.rows.selected_run:
            self.set_query(self.run_query.cycle_term("by", [run.principal]))

    def action_next_order(self) -> None:
        self.set_query(self.run_query.next_order())

    def action_reverse(self) -> None:
        self.set_query(self.run_query._replace(reverse=not self.run_query.reverse))

    async def _load_older(self) -> None:
        await notify_on_error(self, self._feed.load_older(), "Older runs can't be listed")
        self._paging = False

    def _find(self, run_id: str) -> Run:
        return (self._results or self._feed.cache).runs[run_id]

    def _show_results(self, results: QueryResults | None) -> None:
        if results is not self._results and results is not None:
            self.rows.keys, self.rows.cursor, self.rows.top = (), 0, 0
        self._results = results
        self._update_rows()
        self.post_message(RunList.Moved())  # the same row may now hold another record

    def _update_rows(self) -> None:
        """List the runs, and set what to say if there are none."""
        self.rows.set_keys(list(self._results.runs) if self._results else self._feed.cache.order)
        error = self._results.error if self._results else self._feed.error
        clear = (f"Press {first_key('runs.clear')} for all runs.", "muted")
        if isinstance(error, InvalidInput):
            self.rows.set_notice((printable(error.message), "warning"), clear)
        elif error:
            self.rows.set_failure("The runs can't be listed", error)
        elif self._results:
            self.rows.set_notice(("No run matches", "bold foreground"), clear)
        elif self._feed.loaded:
            hint = f"Press {first_key('run.launch')} to run a command."
            if not rights().allows("run.launch"):
                hint = "The workspace's runs appear here, live."
            self.rows.set_notice(("No runs yet", "bold foreground"), (hint, "muted"))
        self._update_border()

    def _update_border(self) -> None:
        labels = [text for text in (printable(self.run_query.text), self.run_query.order_label) if text]
        self.rows.border_title = as_content(
            joined([[("Runs", "")], *([(text, "warning")] for text in labels)])
        )
        if self._pending_results is not self._results:
            self.rows.border_subtitle = "searching…"
        elif self._results and not self._results.error:
            self.rows.border_subtitle = f"{len(self._results.runs):,}{'+' * self._results.more} found"
        else:
            self.rows.border_subtitle = self._disk_usage


class FilterField(LineField):
    """The line in which the filter is typed."""

    BINDINGS = bindings(RUN_FILTER)

    def __init__(self) -> None:
        super().__init__(HINT)

    async def action_finish(self, keep: bool) -> None:
        await drain_queues(self)
        if not keep:
            self.value = ""
        self.screen.set_focus(self.siblings[0])
