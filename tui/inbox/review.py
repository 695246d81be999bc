"""The dialog in which a request is read and decided. Nowhere else in the dashboard is a run approved."""

import asyncio
from collections.abc import Sequence

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.message import Message
from textual.strip import Strip
from textual.widgets import Static

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.approvals import (
    ApproveRun,
    DenyRun,
    GetPending,
    PendingApproval,
    ReviewField,
    pending_fields,
    wrap_lines,
)
from runwatch.core.model.display import counted, printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import Run
from runwatch.tui import clock, run_text
from runwatch.tui.actions import REVIEW
from runwatch.tui.inbox.feed import InboxFeed, is_own, time_to_decide
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.screens.dialogs import Dialog, Prompt
from runwatch.tui.styled_text import Part, as_content, fit, joined
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.lists import LineView

MARK_ROLE = "bold warning"  # for the marks that stand for invisible characters


class Review(Dialog[None]):
    """Shows one request, whatever the list does, and allows approval only once its end has been shown."""

    BINDINGS = bindings(REVIEW)
    DEFAULT_CSS = """
    Review {
        #requester { margin-bottom: 1; }
        #status { margin-top: 1; }
    }
    """

    def __init__(self, client: AsyncSupervisorClient, feed: InboxFeed, pending: PendingApproval) -> None:
        super().__init__()
        self._client = client
        self._feed = feed
        self._pending = pending
        self._requester, self._view, self._status = Static(id="requester"), RequestView(), Static(id="status")

    @property
    def _waiting(self) -> bool:
        return self._pending.run.id in self._feed.requests

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = f"Request {self._pending.run.id}"
            yield from (self._requester, self._view, self._status, KeyBar())

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._update)
        self._update()
        self.set_interval(1, self._update)
        self.run_worker(self._load())

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._update)

    def on_request_view_scrolled(self) -> None:
        self._update()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        decidable = self._waiting and not is_own(self._pending)
        return {"approve": decidable and self._view.end_shown, "deny": decidable}.get(action, True)

    async def action_approve(self) -> None:
        await self._ask_for_reason("Approve", ApproveRun, "It starts now")

    async def action_deny(self) -> None:
        await self._ask_for_reason("Deny", DenyRun, "It never runs")

    async def _ask_for_reason(self, verb: str, decision: type[ApproveRun | DenyRun], effect: str) -> None:
        run = self._pending.run

        async def decide(reason: str) -> Run:
            return await self._client.call(decision(run.id, reason or None))

        note = f"{effect}: {run_text.what_and_where(run)}"
        prompt = Prompt(f"{verb} {run.id}?", decide, label="Reason", hint="none; or a few words", note=note)
        await self.app.push_screen(prompt, self._decided)

    def _decided(self, run: Run | None) -> None:
        if run:
            self._feed.forget(run.id)
            verdict = "Approved" if run.approved_by else "Denied"
            self.notify(f"{verdict} {run_text.what_and_where(run)}.", timeout=4, markup=False)
            self.dismiss()

    async def _load(self) -> None:
        try:
            whole = await self._client.call(GetPending(self._pending.run.id))
        except RunwatchError as error:
            self._view.set_notice(("It can't be shown", "bold error"), (printable(error.message), ""))
        else:
            self._view.show(await asyncio.to_thread(pending_fields, whole))

    def _update(self) -> None:
        run = self._pending.run
        requester = [
            (run_text.author(run), "bold foreground"),
            (f" asked at {clock.brief(run.created_at)}", ""),
        ]
        left = [time_to_decide(self._pending), (" left", "muted")] if self._waiting else []
        batch = [(f"one of batch {run.batch}", "muted")] if run.batch else []
        self._requester.update(as_content(joined([requester, left, batch])))
        self._status.update(as_content([self._status_line()]))
        self.refresh_bindings()

    def _status_line(self) -> Part:
        if self._feed.error:
            return printable(self._feed.error.message), "error"
        if not self._waiting:
            return "It no longer waits: it was decided, cancelled, or has expired.", "warning"
        if is_own(self._pending):
            return "Nobody approves their own: this needs another admin, or the owner.", "warning"
        if self._view.end_shown:
            return "Exactly this will run, and nothing else.", "muted"
        if below := self._view.rows_below:
            more = f"↓ {counted(below, 'more line')}"
            return f"{more}. To approve, scroll to the last, or press {first_key('lines.last')}.", "warning"
        return "", ""


class RequestView(LineView):
    """Shows everything that a waiting run would do."""

    DEFAULT_CSS = "RequestView { height: 1fr; }"

    class Scrolled(Message):
        """The view has scrolled, or has shown its last row for the first time."""

    def __init__(self) -> None:
        super().__init__()
        self.end_shown = False  # whether the last row has ever been drawn
        self._fields: Sequence[ReviewField] = ()
        self._rows: list[list[Part]] = []
        self._wrapped_width = 0
        self.set_notice(("Loading all of it…", "muted"))

    @property
    def count(self) -> int:
        return len(self._rows)

    @property
    def rows_below(self) -> int:
        return self.last_top - self.top

    def show(self, fields: Sequence[ReviewField]) -> None:
        self._fields = fields
        self.on_resize()

    def move_to(self, top: int) -> None:
        super().move_to(top)
        self.post_message(self.Scrolled())

    def draw_row(self, index: int, width: int) -> Strip:
        if index == self.count - 1 and not self.end_shown:
            self.end_shown = True
            self.post_message(self.Scrolled())
        return self.strip(self._rows[index])

    def on_resize(self) -> None:
        if self._fields and self.size.width not in (0, self._wrapped_width):
            self._wrapped_width = self.size.width
            self.run_worker(self._wrap, exclusive=True)  # type: ignore[arg-type]

    async def _wrap(self) -> None:
        # A megabyte of stdin takes seconds.
        self._rows = await asyncio.to_thread(wrap_fields, self._fields, self._wrapped_width - 2)
        self.move_to(self.top)


def wrap_fields(fields: Sequence[ReviewField], width: int) -> list[list[Part]]:
    """Lay out labelled fields as rows, each with its label on the first."""
    indent = max(len(field.label) for field in fields) + 2
    return [
        [
            (fit("" if number else label, indent), "muted"),
            *((text, MARK_ROLE if marked else "foreground") for text, marked in row),
        ]
        for label, lines in fields
        for number, row in enumerate(wrap_lines(lines, max(width - indent, 2), cell_len))
    ]
