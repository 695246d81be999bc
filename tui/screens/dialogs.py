"""The base of every screen that opens over the main one."""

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
from runwatch.tui.styled_text import as_content, shorten
from runwatch.tui.tabs import notify_error, notify_on_error
from runwatch.tui.theming import host_role
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.details import Page, Paragraph
from runwatch.tui.widgets.fields import LineField

Result = TypeVar("Result")


class Dialog(ModalScreen[Result]):
    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        """Textual closes the screen on top, which after a double click or a late reply is another one."""
        return super().dismiss(result) if self.is_active else AwaitComplete()


LONGEST_SUBJECT = 300


class Confirm(Dialog[bool]):
    BINDINGS = bindings(CONFIRM)

    def __init__(
        self,
        question: str,
        *,
        subject: str,
        target: str | Sequence[str],
        effect: str,
        danger: bool = False,
    ) -> None:
        """Several targets (HOST/NAME) are all named, a host at a time."""
        super().__init__(classes="danger" if danger else "")
        self._question = question
        what = Paragraph(shorten(printable(subject), LONGEST_SUBJECT), "bold foreground")
        said = Paragraph(printable(effect), "muted")
        if isinstance(target, str):
            where = Paragraph(printable(target), f"bold {host_role(target, 'accent')}", ("in", "muted"))
            self._page = Page([what, where, Paragraph(""), said], label_width=3)
        else:
            names: dict[str, list[str]] = {}
            for host, _, name in (each.partition("/") for each in target):
                names.setdefault(host, []).append(name)
            hosts = [
                Paragraph(printable(", ".join(found)), label=(host, f"bold {host_role(host, 'accent')}"))
                for host, found in names.items()
            ]
            width = min(max(map(len, names), default=0), 20) + 2
            self._page = Page([what, said, Paragraph(""), *hosts], label_width=width)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = as_content([(printable(self._question), "")])
            yield self._page
            yield KeyBar()

    async def guard(self, owner: Widget, deed: Callable[[], Awaitable[None]], failure: str) -> None:
        """Asks; on a yes, `owner` does the deed in the background, and tells of a failure."""

        def answered(yes: bool | None) -> None:
            if yes:
                owner.run_worker(notify_on_error(owner, deed(), failure))

        await owner.app.push_screen(self, answered)

    def action_answer(self, yes: bool) -> None:
        self.dismiss(yes)


class Prompt(Dialog[Result | None], Generic[Result]):
    BINDINGS = bindings(VALUE)
    DEFAULT_CSS = """
    Prompt {
        HorizontalGroup { margin-bottom: 1; }
        .label { width: auto; padding-right: 2; color: $primary; text-style: bold; }
    }
    """

    def __init__(
        self, title: str, deed: Callable[[str], Awaitable[Result]], *, label: str, hint: str, note: str
    ) -> None:
        super().__init__()
        self._title = printable(title)
        self._deed = deed
        self._label = label
        self._idle = asyncio.Event()
        self._idle.set()
        self._field = LineField(hint)
        self._outcome = Static(as_content([(printable(note), "muted")]))

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = as_content([(self._title, "")])
            yield HorizontalGroup(Static(self._label, classes="label"), self._field)
            yield from (self._outcome, KeyBar())

    async def action_submit(self) -> None:
        await drain_queues(self._field)
        if self._idle.is_set():
            self._idle.clear()
            # The app owns it, so that a failure is told even if the dialog has been closed.
            self.app.run_worker(self._submit())
            await hold_keys(self._idle.wait())

    async def _submit(self) -> None:
        self._field.remove_class("wrong")
        self._outcome.update(as_content([("Asking its host…", "muted")]))
        try:
            result = await self._deed(self._field.value.strip())
        except RunwatchError as error:
            if self.is_active:
                self._field.add_class("wrong")
                self._outcome.update(as_content([("✗ " + printable(error.message), "error")]))
            else:
                notify_error(self.app.screen, self._title, error)
        else:
            self.dismiss(result)
        self._idle.set()
