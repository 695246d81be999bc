"""The one dialog that asks before anything that can't be taken back."""

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.screen import ModalScreen
from textual.widgets import Static

from runwatch.core.model.display import printable
from runwatch.tui.actions import bindings
from runwatch.tui.actions.frame import CONFIRM
from runwatch.tui.parts import as_content, shorten
from runwatch.tui.widgets.bars import KeyBar

LONGEST_SUBJECT = 300


class Confirm(ModalScreen[bool]):
    BINDINGS = bindings(CONFIRM)

    def __init__(
        self, question: str, *, subject: str, target: str, effect: str, danger: bool = False
    ) -> None:
        super().__init__(classes="danger" if danger else "")
        self._question = question
        self._body = [
            (shorten(printable(subject), LONGEST_SUBJECT), "bold foreground"),
            ("\nin ", "muted"),
            (printable(target), "bold accent"),
            (f"\n\n{printable(effect)}", "muted"),
        ]

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = as_content([(printable(self._question), "")])
            yield Static(as_content(self._body))
            yield KeyBar()

    def action_answer(self, yes: bool) -> None:
        self.dismiss(yes)
