"""The Audit tab."""

import asyncio

from textual.app import ComposeResult
from textual.widgets import Static

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput
from runwatch.tui.actions import bindings, first_key
from runwatch.tui.actions.audit import AUDIT
from runwatch.tui.audit.feed import AuditFeed
from runwatch.tui.audit.query import FIELDS, parse_query
from runwatch.tui.audit.table import AuditTable, entry_facts, whole_command
from runwatch.tui.messages import ShowRun
from runwatch.tui.output.clipboard import copy_and_tell
from runwatch.tui.parts import as_content
from runwatch.tui.tabs.delivery import deliver
from runwatch.tui.tabs.live_tab import LiveTab
from runwatch.tui.widgets.details import Details
from runwatch.tui.widgets.filter_bar import FilterBar

TYPING_SECONDS = 0.2


class AuditTab(LiveTab):
    BINDINGS = bindings(AUDIT)
    DEFAULT_CSS = """
    AuditTab > Static { display: none; max-height: 3; padding: 0 1; color: $error; }
    """

    def __init__(self, client: AsyncClient) -> None:
        super().__init__(client)
        self._feed = AuditFeed(client, parse_query(""), self._show)
        self._filter = FilterBar("words, or principal:ci action:run outcome:refused target:prod/* since:2h")
        self._applied = ""
        self._mistake: InvalidInput | None = None
        self._problem = Static()
        self._table = AuditTable()
        self._details = Details()

    def compose(self) -> ComposeResult:
        yield from (self._filter, self._problem, self._table, self._details)

    def enter(self) -> None:
        self.screen.set_focus(self._table)

    def reload(self) -> None:
        self.start_afresh()

    async def while_shown(self) -> None:
        if self._filter.typing:
            await asyncio.sleep(TYPING_SECONDS)
        await self._feed.watch()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        # Until the new filter's entries are here, the cursor is on one that may not match it.
        entry = self._table.selected_entry if self._feed.loaded else None
        offered = {
            "show_run": entry and entry.run_id,
            "copy": entry and entry.command,
            "clear": self._filter.text,
        }
        return not self._filter.typing and bool(offered.get(action, True))

    def action_filter(self) -> None:
        self._filter.open()

    async def action_clear(self) -> None:
        await self._filter.action_clear()

    async def action_show_run(self) -> None:
        if (entry := self._table.selected_entry) and entry.run_id:
            await deliver(self, ShowRun(entry.run_id))

    async def action_copy(self) -> None:
        if entry := self._table.selected_entry:
            await copy_and_tell(self, whole_command(entry), f"the command of entry {entry.seq}")

    def on_filter_bar_changed(self) -> None:
        if (text := self._filter.text) == self._applied:
            return
        self._applied, self._mistake = text, None
        try:
            self._feed = AuditFeed(self.client, parse_query(text), self._show)
        except InvalidInput as error:
            self._mistake = error
        else:
            self._table.action_first()
            self.start_afresh()
        self._say_problem()

    def on_filter_bar_left(self) -> None:
        self.on_filter_bar_changed()
        if not self._mistake:
            self.screen.set_focus(self._table)

    def on_row_list_moved(self) -> None:
        entry = self._table.selected_entry
        self._details.show(f"Entry {entry.seq}" if entry else "", entry_facts(entry) if entry else [])
        self.refresh_bindings()

    def on_row_list_near_end(self) -> None:
        if self._table.near_end:
            self._feed.want_older()

    def _show(self) -> None:
        feed, table = self._feed, self._table
        if feed.error:
            table.set_failure("The audit trail can't be read", feed.error)
        elif self._applied:
            fields = " ".join(f"{field}:" for field in FIELDS)
            hint = f"Filter by words, or by {fields}. Press {first_key('audit.clear')} to clear it."
            table.set_notice(("No entry matches", "bold foreground"), (hint, "muted"))
        else:
            hint = "Every request that runs or changes something is recorded here."
            table.set_notice(("Nothing has happened yet", "bold foreground"), (hint, "muted"))
        if not table.cursor and not table.top:
            feed.trim()
        table.show(feed.entries)
        count = f"{len(feed.entries):,}{'+' if feed.more else ''}"
        table.border_title = f"Audit · {count} matching" if self._applied and feed.loaded else "Audit"
        self._say_problem()
        self.refresh_bindings()

    def _say_problem(self) -> None:
        if self._mistake:
            problem = self._mistake.message
        else:
            error = self._feed.error
            problem = f"not up to date: {error.message}" if error and self._table.count else ""
        self._problem.display = bool(problem)
        self._problem.update(as_content([("✗ " + printable(problem), "error")]))
