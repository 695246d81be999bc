"""The base class of dialogs, and the two general ones: a yes-or-no question, and a prompt for one value."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from textual.app import ComposeResult
from textual.await_complete import AwaitComplete
from textual.containers import HorizontalGroup, VerticalGroup
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Static

from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.tui.actions import CONFIRM, VALUE
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import drain_queues, hold_keys
from runwatch.tui.screens.compositor import EventCompositor
from runwatch.tui.styled_text import as_content, shorten
from runwatch.tui.tabs import notify_error, notify_on_error
from runwatch.tui.theming import host_role
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.details import Page, Paragraph
from runwatch.tui.widgets.fields import LineField

MAX_SUBJECT_WIDTH = 300

Result = TypeVar("Result")


class Dialog(ModalScreen[Result]):
    """A screen that opens over the main one."""

    def __init__(self, *, classes: str | None = None) -> None:
        super().__init__(classes=classes)
        self._compositor = EventCompositor()

    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        """Close the dialog if it is on top.

        Textual closes whichever screen is on top, and after a double click or a late reply that is another.
        """
        return super().dismiss(result) if self.is_active else AwaitComplete()


class Question(Dialog[bool]):
    """Shows a page of text under a question, and closes with the answer."""

    BINDINGS = bindings(CONFIRM)

    def __init__(self, question: str, page: Page, *, danger: bool = False) -> None:
        super().__init__(classes="danger" if danger else "")
        self._question = question
        self._page = page

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = as_content([(printable(self._question), "")])
            yield self._page
            yield KeyBar()

    async def guard(self, owner: Widget, work: Callable[[], Awaitable[None]], failure: str) -> None:
        """Ask the question, and on a yes run `work` in a worker of `owner`.

        If the work fails, a notification with the title `failure` says why.
        """

        def answered(yes: bool | None) -> None:
            if yes:
                owner.run_worker(notify_on_error(owner, work(), failure))

        await owner.app.push_screen(self, answered)

    def action_answer(self, yes: bool) -> None:
        self.dismiss(yes)


class Confirm(Question):
    """Asks before something that can't be undone, and says what it acts on, where, and with what effect.

    `target` is one place, or several targets written HOST/NAME, which are listed by host.
    """

    def __init__(
        self, question: str, *, subject: str, target: str | Sequence[str], effect: str, danger: bool = False
    ) -> None:
        what = Paragraph(shorten(printable(subject), MAX_SUBJECT_WIDTH), "bold foreground")
        consequence = Paragraph(printable(effect), "muted")
        if isinstance(target, str):
            where = Paragraph(printable(target), f"bold {host_role(target, 'accent')}", ("in", "muted"))
            page = Page([what, where, Paragraph(""), consequence], label_width=3)
        else:
            names_by_host: dict[str, list[str]] = {}
            for host, _, name in (each.partition("/") for each in target):
                names_by_host.setdefault(host, []).append(name)
            hosts = [
                Paragraph(printable(", ".join(names)), label=(host, f"bold {host_role(host, 'accent')}"))
                for host, names in names_by_host.items()
            ]
            width = min(max(map(len, names_by_host), default=0), 20) + 2
            page = Page([what, consequence, Paragraph(""), *hosts], label_width=width)
        super().__init__(question, page, danger=danger)


class Prompt(Dialog[Result | None], Generic[Result]):
    """Asks for one value, passes it to `submit`, and closes with the result.

    If `submit` raises a RunwatchError, the dialog shows it and stays open for a correction.
    """

    BINDINGS = bindings(VALUE)
    DEFAULT_CSS = """
    Prompt {
        HorizontalGroup { margin-bottom: 1; }
        .label { width: auto; padding-right: 2; color: $primary; text-style: bold; }
    }
    """

    def __init__(
        self, title: str, submit: Callable[[str], Awaitable[Result]], *, label: str, hint: str, note: str
    ) -> None:
        super().__init__()
        self._title = printable(title)
        self._submit = submit
        self._label = label
        self._idle = asyncio.Event()
        self._idle.set()
        self._field = LineField(hint)
        self._status = Static(as_content([(printable(note), "muted")]))

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = as_content([(self._title, "")])
            yield HorizontalGroup(Static(self._label, classes="label"), self._field)
            yield from (self._status, KeyBar())

    async def action_submit(self) -> None:
        await drain_queues(self._field)
        if self._idle.is_set():
            self._idle.clear()
            # The app owns the worker, so that a failure is reported even after the dialog has been closed.
            self.app.run_worker(self._send())
            await hold_keys(self._idle.wait())

    async def _send(self) -> None:
        self._field.remove_class("wrong")
        self._status.update(as_content([("Asking its host…", "muted")]))
        try:
            result = await self._submit(self._field.value.strip())
        except RunwatchError as error:
            if self.is_active:
                self._field.add_class("wrong")
                self._status.update(as_content([("✗ " + printable(error.message), "error")]))
            else:
                notify_error(self.app.screen, self._title, error)
        else:
            self.dismiss(result)
        self._idle.set()
