"""The one place from which a run is approved. It holds one request for good, whatever the list does."""

import asyncio
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells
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
    VisibleLine,
    pending_fields,
)
from runwatch.core.model.display import counted, printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import Run
from runwatch.tui import clock, run_text
from runwatch.tui.actions import REVIEW
from runwatch.tui.inbox.feed import InboxFeed, is_own
from runwatch.tui.inbox.table import time_left
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.screens.dialogs import Dialog, Prompt
from runwatch.tui.styled_text import Part, as_content, fit, joined
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.lists import LineView


class Review(Dialog[None]):
    BINDINGS = bindings(REVIEW)
    DEFAULT_CSS = """
    Review {
        #asker { margin-bottom: 1; }
        #standing { margin-top: 1; }
    }
    """

    def __init__(self, client: AsyncSupervisorClient, feed: InboxFeed, pending: PendingApproval) -> None:
        super().__init__()
        self._client = client
        self._feed = feed
        self._pending = pending
        self._asker, self._sheet, self._standing = Static(id="asker"), RequestView(), Static(id="standing")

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
        await self.app.push_screen(to_approve(self._client, self._pending.run), self._decided)

    async def action_deny(self) -> None:
        await self.app.push_screen(to_deny(self._client, self._pending.run), self._decided)

    def _decided(self, run: Run | None) -> None:
        if run:
            self._feed.forget(run.id)
            self.notify(outcome(run), timeout=4, markup=False)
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


MARK = "bold warning"


class RequestView(LineView):
    DEFAULT_CSS = "Sheet { height: 1fr; }"

    class Scrolled(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.end_shown = False
        self._fields: Sequence[ReviewField] = ()
        self._rows: list[list[Part]] = []
        self._wrapped_for = 0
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
        if self._fields and self.size.width not in (0, self._wrapped_for):
            self._wrapped_for = self.size.width
            self.run_worker(self._wrap, exclusive=True)  # type: ignore[arg-type]

    async def _wrap(self) -> None:
        # A megabyte of stdin takes seconds.
        self._rows = await asyncio.to_thread(rows_of, self._fields, self._wrapped_for - 2)
        self.move_to(self.top)


def rows_of(fields: Sequence[ReviewField], width: int) -> list[list[Part]]:
    indent = max(len(field.label) for field in fields) + 2
    return [
        [(fit("" if number else label, indent), "muted"), *row]
        for label, lines in fields
        for number, row in enumerate(row for line in lines for row in _wrapped(line, max(width - indent, 2)))
    ]


def _wrapped(line: VisibleLine, width: int) -> Iterator[list[Part]]:
    row: list[Part] = []
    used = 0
    for text, marked in line:
        role = MARK if marked else "foreground"
        if used + (size := cell_len(text)) <= width:
            row.append((text, role))
            used += size
            continue
        if not marked and width - used > 1:  # a mark is kept whole
            start = chop_cells(text[: width * 4], width - used)[0]
            row.append((start, role))
            text = text[len(start) :]
        for piece in chop_cells(text, width):
            if row:
                yield row
            row, used = [(piece, role)], cell_len(piece)
    yield row


HINT = "none; or a few words"


def to_approve(client: AsyncSupervisorClient, run: Run) -> Prompt[Run]:
    async def approve(reason: str) -> Run:
        return await client.call(ApproveRun(run.id, reason or None))

    return Prompt(
        f"Approve {run.id}?",
        approve,
        label="Reason",
        hint=HINT,
        note=f"It starts now: {run_text.what_and_where(run)}",
    )


def to_deny(client: AsyncSupervisorClient, run: Run) -> Prompt[Run]:
    async def deny(reason: str) -> Run:
        return await client.call(DenyRun(run.id, reason or None))

    return Prompt(
        f"Deny {run.id}?",
        deny,
        label="Reason",
        hint=HINT,
        note=f"It never runs: {run_text.what_and_where(run)}",
    )


def outcome(run: Run) -> str:
    return f"{'Approved' if run.approved_by else 'Denied'} {run_text.what_and_where(run)}."
