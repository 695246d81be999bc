"""The Audit tab."""

import asyncio

from textual.app import ComposeResult
from textual.widgets import Static

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.requests.audit import ListAudit
from runwatch.tui.parts import as_content
from runwatch.tui.tabs.base import REFRESH_SECONDS, Tab
from runwatch.tui.widgets.audit_list import AuditList, details

PAGE = 200
LEAST_PAUSE = 0.2


class AuditTab(Tab):
    TITLE = "Audit"
    DEFAULT_CSS = """
    AuditTab #entry { display: none; height: 7; padding: 0 1; border: round $line; border-title-color: $muted; }
    """

    def __init__(self, client: AsyncClient) -> None:
        super().__init__(client)
        self._list = AuditList()
        self._details = Static(id="entry")
        self._entries: dict[int, AuditEntry] = {}
        self._more = False
        self._wanted = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield self._list
        yield self._details

    def on_mount(self) -> None:
        self.run_worker(self._keep_fresh())
        self.set_interval(REFRESH_SECONDS, self.reload)

    def enter(self) -> None:
        self.screen.set_focus(self._list)
        self.reload()

    def reload(self) -> None:
        if self.display:
            self._wanted.set()

    def on_row_list_moved(self) -> None:
        if entry := self._list.selected_entry:
            self._details.display = True
            self._details.border_title = f"Entry {entry.seq}"
            self._details.update(as_content(details(entry)))

    def on_row_list_near_end(self) -> None:
        if self._more:
            self._more = False
            self.run_worker(self._load(before=min(self._entries)), group="older")

    async def _keep_fresh(self) -> None:
        while await self._wanted.wait():
            self._wanted.clear()
            await self._load()
            await asyncio.sleep(LEAST_PAUSE)

    async def _load(self, before: int | None = None) -> None:
        try:
            page = await self.client.call(ListAudit(limit=PAGE, before=before))
        except RunwatchError as error:
            self._more = self._more or before is not None
            self._list.set_failure("The audit trail can't be read", error)
            if self._entries:
                self.complain("The audit trail can't be read", error)
            return
        if before is not None:
            self._more = len(page) == PAGE
        elif not any(entry.seq in self._entries for entry in page):
            # Nothing joins this page to the entries held, and a list with a silent gap would mislead.
            self.workers.cancel_group(self, "older")
            self._entries, self._more = {}, len(page) == PAGE
        self._entries |= {entry.seq: entry for entry in page}
        self._list.set_notice(
            ("Nothing has happened yet", "bold foreground"),
            ("Every request that runs or changes something is recorded here.", "muted"),
        )
        self._list.show(self._entries)
