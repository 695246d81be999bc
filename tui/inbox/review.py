"""The one place from which a run is approved. It holds one request for good, whatever the list does."""

import asyncio

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.approvals import GetPending, PendingApproval, pending_fields
from runwatch.core.model.display import counted, printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import Run
from runwatch.tui import clock, run_text
from runwatch.tui.actions import bindings, first_key
from runwatch.tui.actions.inbox import REVIEW
from runwatch.tui.inbox import questions
from runwatch.tui.inbox.feed import InboxFeed, is_own
from runwatch.tui.inbox.sheet import Sheet
from runwatch.tui.inbox.table import time_left
from runwatch.tui.parts import Part, as_content, joined
from runwatch.tui.screens.dialog import Dialog
from runwatch.tui.widgets.bars import KeyBar


class Review(Dialog[None]):
    BINDINGS = bindings(REVIEW)
    DEFAULT_CSS = """
    Review {
        #asker { margin-bottom: 1; }
        #standing { margin-top: 1; }
    }
    """

    def __init__(self, client: AsyncClient, feed: InboxFeed, pending: PendingApproval) -> None:
        super().__init__()
        self._client = client
        self._feed = feed
        self._pending = pending
        self._asker, self._sheet, self._standing = Static(id="asker"), Sheet(), Static(id="standing")

    @property
    def _waiting(self) -> bool:
        return self._pending.run.id in self._feed.requests

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = f"Request {self._pending.run.id}"
            yield from (self._asker, self._sheet, self._standing, KeyBar())

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._describe)
        self._describe()
        self.set_interval(1, self._describe)
        self.run_worker(self._load())

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._describe)

    def on_sheet_scrolled(self) -> None:
        self._describe()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        open_to_me = self._waiting and not is_own(self._pending)
        return {"approve": open_to_me and self._sheet.end_shown, "deny": open_to_me}.get(action, True)

    async def action_approve(self) -> None:
        await self.app.push_screen(questions.to_approve(self._client, self._pending.run), self._decided)

    async def action_deny(self) -> None:
        await self.app.push_screen(questions.to_deny(self._client, self._pending.run), self._decided)

    def _decided(self, run: Run | None) -> None:
        if run:
            self._feed.forget(run.id)
            self.notify(questions.outcome(run), timeout=4, markup=False)
            self.dismiss()

    async def _load(self) -> None:
        try:
            whole = await self._client.call(GetPending(self._pending.run.id))
        except RunwatchError as error:
            self._sheet.set_notice(("It can't be shown", "bold error"), (printable(error.message), ""))
        else:
            self._sheet.show(await asyncio.to_thread(pending_fields, whole))

    def _describe(self) -> None:
        run = self._pending.run
        asker = [(run_text.author(run), "bold foreground"), (f" asked at {clock.brief(run.created_at)}", "")]
        left = [time_left(self._pending), (" left", "muted")] if self._waiting else []
        batch = [(f"one of batch {run.batch}", "muted")] if run.batch else []
        self._asker.update(as_content(joined([asker, left, batch])))
        self._standing.update(as_content([self._what_next()]))
        self.refresh_bindings()

    def _what_next(self) -> Part:
        if self._feed.error:
            return printable(self._feed.error.message), "error"
        if not self._waiting:
            return "It no longer waits: it was decided, cancelled, or has expired.", "warning"
        if is_own(self._pending):
            return "Nobody approves their own: this needs another admin, or the owner.", "warning"
        if self._sheet.end_shown:
            return "Exactly this will run, and nothing else.", "muted"
        if below := self._sheet.rows_below:
            more = f"↓ {counted(below, 'more line')}"
            return f"{more}. To approve, scroll to the last, or press {first_key('lines.last')}.", "warning"
        return "", ""
