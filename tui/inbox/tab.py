"""The Inbox tab. Its list decides nothing: rows move under the cursor, and say too little."""

import asyncio

from textual.app import ComposeResult

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.tui.actions import INBOX
from runwatch.tui.inbox.feed import InboxFeed
from runwatch.tui.inbox.review import Review
from runwatch.tui.inbox.table import TIME_LEFT, RequestList
from runwatch.tui.keymap import bindings
from runwatch.tui.tabs import LiveTab


class InboxTab(LiveTab):
    BINDINGS = bindings(INBOX)

    def __init__(self, client: AsyncSupervisorClient, feed: InboxFeed) -> None:
        super().__init__(client)
        self._feed = feed
        self._rows = RequestList(feed)

    def compose(self) -> ComposeResult:
        yield self._rows

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._show)

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._show)

    def enter(self) -> None:
        self.app.clear_notifications()  # those that led here would cover the list
        self._show()
        self.screen.set_focus(self._rows)

    def reload(self) -> None:
        self._show()

    async def while_shown(self) -> None:
        while True:
            self._rows.refresh_column(TIME_LEFT)
            await asyncio.sleep(1)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._rows.selected is not None

    async def action_review(self) -> None:
        if pending := self._feed.requests.get(self._rows.selected or ""):
            await self.app.push_screen(Review(self.client, self._feed, pending))

    def _show(self) -> None:
        self._rows.show()
        self.refresh_bindings()
