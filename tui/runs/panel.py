"""The line in which a filter of runs is typed."""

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
from runwatch.tui.runs.query import HINT, Found, RunQuery
from runwatch.tui.styled_text import as_content, joined
from runwatch.tui.tabs import notify_on_error
from runwatch.tui.widgets.fields import LineField


class FilterField(LineField):
    BINDINGS = bindings(RUN_FILTER)

    def __init__(self) -> None:
        super().__init__(HINT)

    async def action_finish(self, keep: bool) -> None:
        await drain_queues(self)
        if not keep:
            self.value = ""
        self.screen.set_focus(self.siblings[0])


class RunBrowser(Widget):
    DEFAULT_CSS = "RunBrowser FilterField { dock: bottom; }"

    def __init__(self, client: AsyncSupervisorClient, feed: RunFeed) -> None:
        super().__init__()
        self.rows = RunList(self._find)
        self.wanted = RunQuery()
        self._client = client
        self._feed = feed
        self._found: Found | None = None  # what the rows show; None while that is the book
        self._finding: Found | None = None  # what they will show, once it has answered
        self._field: FilterField | None = None
        self._paging = False
        self._disk_usage = ""
        self._describe()

    def compose(self) -> ComposeResult:
        yield self.rows

    def take(self, news: RunUpdate) -> None:
        for found in filter(None, {self._found, self._finding}):
            found.update(news.runs, reordered=news.reordered)
        if news.reordered:
            self._feed.book.trim(None if self._found else self.rows.selected)
            if not self._found:
                self._list()

    def show_disk_usage(self, usage: DiskUsage | None) -> None:
        text = ""
        if usage and usage.logs:
            text = f"logs {format_size(usage.log_bytes)} · {format_size(usage.free_bytes)} free"
        if text != self._disk_usage:
            self._disk_usage = text
            self._describe()

    def ask_for(self, query: RunQuery) -> None:
        self.wanted = query
        self.workers.cancel_group(self, "finding")
        self._finding = None if query.plain else Found(self._client, query, self._show)
        if self._finding:
            self.run_worker(self._finding.keep_fresh, group="finding")  # type: ignore[arg-type]
            self._describe()
        else:
            self._show(None)
        self.refresh_bindings()

    def select(self, run: Run) -> None:
        """A filter that hides it is cleared."""
        self._feed.book.update([run])  # an old run can be trimmed as soon as it is taken in
        if run.id not in self.rows.keys or self._finding is not self._found:
            self.ask_for(RunQuery())
        self.rows.select(run.id)

    async def edit_filter(self) -> None:
        if self._field is None:
            self._field = FilterField()
            await self.mount(self._field)
        self._field.display = True
        self._field.put(self.wanted.text.strip() and f"{self.wanted.text.strip()} ")
        self.screen.set_focus(self._field)

    def on_input_changed(self) -> None:
        if self._field and self._field.value.split() != self.wanted.text.split():
            self.ask_for(self.wanted._replace(text=self._field.value.strip()))

    def on_descendant_blur(self) -> None:
        if self._field and self.screen.focused is not self._field:
            self._field.display = False

    def on_row_list_near_end(self) -> None:
        if self._found:
            self._found.want_more()
        elif self.rows.near_end and self._feed.book.edge and not self._paging:
            self._paging = True
            self.run_worker(self._load_older())

    async def _load_older(self) -> None:
        await notify_on_error(self, self._feed.load_older(), "Older runs can't be listed")
        self._paging = False

    def _find(self, run_id: str) -> Run:
        return (self._found or self._feed.book).runs[run_id]

    def _show(self, found: Found | None) -> None:
        if found is not self._found and found is not None:
            self.rows.keys, self.rows.cursor, self.rows.top = (), 0, 0
        self._found = found
        self._list()
        self.post_message(RunList.Moved())  # the record may be another, though the row is not

    def _list(self) -> None:
        self.rows.set_keys(list(self._found.runs) if self._found else self._feed.book.order)
        error = self._found.error if self._found else self._feed.error
        clear = (f"Press {first_key('runs.clear')} for all runs.", "muted")
        if isinstance(error, InvalidInput):
            self.rows.set_notice((printable(error.message), "warning"), clear)
        elif error:
            self.rows.set_failure("The runs can't be listed", error)
        elif self._found:
            self.rows.set_notice(("No run matches", "bold foreground"), clear)
        elif self._feed.loaded:
            hint = f"Press {first_key('run.launch')} to run a command."
            if not rights().allows("run.launch"):
                hint = "The workspace's runs appear here, live."
            self.rows.set_notice(("No runs yet", "bold foreground"), (hint, "muted"))
        self._describe()

    def _describe(self) -> None:
        said = [text for text in (printable(self.wanted.text), self.wanted.order_label) if text]
        self.rows.border_title = as_content(joined([[("Runs", "")], *([(text, "warning")] for text in said)]))
        if self._finding is not self._found:
            self.rows.border_subtitle = "searching…"
        elif self._found and not self._found.error:
            self.rows.border_subtitle = f"{len(self._found.runs):,}{'+' * self._found.more} found"
        else:
            self.rows.border_subtitle = self._disk_usage


STATUSES = ("failed", "running")
SPANS = ("16h", "1h", "7d")  # the first reaches from one working day to the next
NEED_A_RUN = {"open", "zoom", "pin", "shell", "logs", "same_host", "same_principal"}


class RunPanel(RunBrowser):
    BINDINGS = bindings(RUN_LIST)

    def __init__(
        self, client: AsyncSupervisorClient, feed: RunFeed, targets: TargetFeed, grid: PaneGrid
    ) -> None:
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
            self._feed.book.unfinished(), key=lambda run: (not run.started_at, run.created_at)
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

    async def action_filter(self) -> None:
        await self.edit_filter()

    def action_clear(self) -> None:
        self.ask_for(RunQuery())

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
