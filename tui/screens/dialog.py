"""The base of every screen that opens over the main one."""

from typing import TypeVar

from textual.await_complete import AwaitComplete
from textual.screen import ModalScreen

Result = TypeVar("Result")


class Dialog(ModalScreen[Result]):
    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        """Textual closes the screen on top, which after a double click or a late reply is another one."""
        return super().dismiss(result) if self.is_active else AwaitComplete()
