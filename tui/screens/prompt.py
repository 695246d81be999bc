"""A dialog that asks for one value, and stays until the deed is done with it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widgets import Static

from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.tui.actions import bindings
from runwatch.tui.actions.frame import VALUE
from runwatch.tui.parts import as_content
from runwatch.tui.screens.dialog import Dialog
from runwatch.tui.tabs.base import complain
from runwatch.tui.tabs.delivery import catch_up, hold_keys
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import LineField

Result = TypeVar("Result")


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
        await catch_up(self._field)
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
                complain(self.app.screen, self._title, error)
        else:
            self.dismiss(result)
        self._idle.set()
