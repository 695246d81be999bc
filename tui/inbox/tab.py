"""The Inbox tab: the list of runs that wait for approval.

Nothing is approved from the list itself, because rows move under the cursor and show too little.
"""

import asyncio

from textual import events
from textual.app import ComposeResult

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.approvals import PendingApproval
from runwatch.core.model.descriptions import approval_extras
from runwatch.core.model.display import command_text, printable
from runwatch.tui import run_text
from runwatch.tui.actions import INBOX
from runwatch.tui.inbox.feed import InboxFeed, is_own, time_to_decide
from runwatch.tui.inbox.review import Review
from runwatch.tui.keymap import bindings
from runwatch.tui.small_lists import Column, Table, TableRow
from runwatch.tui.styled_text import shorten
from runwatch.tui.tabs import LiveTab

COLUMNS = (
    Column("FROM", shrink_to=12, keep_end=True),
    Column("TARGET", shrink_to=12, keep_end=True),
    Column("COMMAND"),
    Column("WITH"),
    Column("TIME LEFT"),
)


class InboxTab(LiveTab):
    BINDINGS = bindings(INBOX)

    def __init__(self, client: AsyncSupervisorClient, feed: InboxFeed) -> None:
        super().__init__(client)
        self._feed = feed
        self._table = Table(COLUMNS, drop_order=("WITH", "TIME LEFT"), double_click="inbox.review")
        self._table.border_title = "Waiting for approval"

    def compose(self) -> ComposeResult:
        yield self._table

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._show)

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._show)

    def enter(self) -> None:
        self.app.clear_notifications()  # those that led here would cover the list
        self._show()
        self.screen.set_focus(self._table)

    def reload(self) -> None:
        self._show()

    async def while_shown(self) -> None:
        while True:
            self._show_rows()  # for the countdowns
            await asyncio.sleep(1)

    def on_resize(self, event: events.Resize) -> None:
        self._show_rows()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._table.selected is not None

    async def action_review(self) -> None:
        if pending := self._feed.requests.get(self._table.selected or ""):
            await self.app.push_screen(Review(self.client, self._feed, pending))

    def _show(self) -> None:
        self._show_rows()
        if self._feed.error:
            self._table.set_failure("The requests can't be listed", self._feed.error)
        elif self._feed.loaded:
            about = "A run that needs approval appears here, with a notification."
            self._table.set_notice(("Nothing is waiting", "bold foreground"), (about, "muted"))
        else:
            self._table.set_notice(("Loading requests…", "muted"))
        self.refresh_bindings()

    def _show_rows(self) -> None:
        command_width = max((self.app.size.width - 2) * 2 // 5, 16)
        self._table.show({key: _row(pending, command_width) for key, pending in self._feed.requests.items()})


def _row(pending: PendingApproval, command_width: int) -> TableRow:
    run, own = pending.run, is_own(pending)
    return {
        "FROM": [("you", "muted") if own else (run_text.author(run), "foreground")],
        "TARGET": run_text.target(printable(run.target)),
        "COMMAND": [
            (shorten(command_text(run.command), command_width), "muted" if own else "bold foreground")
        ],
        "WITH": [(", ".join(approval_extras(pending)), "warning")],
        "TIME LEFT": [time_to_decide(pending)],
    }
