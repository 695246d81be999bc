"""The keys, from the table of actions, and what the marks on the screen mean."""

from collections.abc import Iterator, Sequence

from textual.app import ComposeResult
from textual.containers import VerticalGroup

from runwatch.tui.access.rights import rights
from runwatch.tui.actions import ACTIONS, Scope, bindings, key_labels
from runwatch.tui.actions.frame import HELP
from runwatch.tui.parts import fit
from runwatch.tui.run_text import SYMBOLS
from runwatch.tui.screens.dialog import Dialog
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.page import Page, Paragraph

KEYS_WIDTH = 13


class Help(Dialog[None]):
    BINDINGS = bindings(HELP)

    def __init__(self, current: Sequence[Scope]) -> None:
        """The scopes that apply now come first."""
        super().__init__()
        others = dict.fromkeys(action.scope for action in ACTIONS if action.scope not in current)
        paragraphs = [
            *(paragraph for scope in current for paragraph in _keys(scope)),
            Paragraph("Symbols", "bold accent"),
            *(Paragraph(meaning, label=symbol) for symbol, meaning in SYMBOLS),
            Paragraph(""),
            *(paragraph for scope in others for paragraph in _keys(scope)),
        ]
        self._page = Page(paragraphs[:-1], label_width=KEYS_WIDTH)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Help"
            yield self._page
            yield KeyBar()


def _keys(scope: Scope) -> Iterator[Paragraph]:
    if not (actions := [each for each in ACTIONS if each.scope is scope and rights().allows(each.id)]):
        return
    yield Paragraph(scope.title, "bold accent")
    for action in actions:
        keys = fit(" ".join(key_labels(action)), KEYS_WIDTH - 1)
        yield Paragraph(action.summary, label=(keys, "bold primary"))
    yield Paragraph("")
