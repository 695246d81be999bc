"""The list of runs with its filter and its order."""

from textual.app import ComposeResult
from textual.widget import Widget

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import DiskUsage, Run
from runwatch.core.model.units import format_size
from runwatch.tui.access import rights
from runwatch.tui.keymap import first_key
from runwatch.tui.parts import as_content, joined
from runwatch.tui.runs.feed import News, RunFeed
from runwatch.tui.runs.filter_field import FilterField
from runwatch.tui.runs.found import Found
from runwatch.tui.runs.list import RunList
from runwatch.tui.runs.query import Query
from runwatch.tui.tabs import notify_on_error


class RunBrowser(Widget):
    DEFAULT_CSS = "RunBrowser FilterField { dock: bottom; }"

    def __init__(self, client: AsyncClient, feed: RunFeed) -> None:
        super().__init__()
        self.rows = RunList(self._find)
        self.wanted = Query()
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

    def take(self, news: News) -> None:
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

    def ask_for(self, query: Query) -> None:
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
            self.ask_for(Query())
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
