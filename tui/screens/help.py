"""The keys, from the table of actions, and what the marks on the screen mean."""

from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from runwatch.tui.actions import ACTIONS, Scope, bindings, key_labels
from runwatch.tui.actions.frame import HELP, LINES, MAIN
from runwatch.tui.actions.output import OUTPUT
from runwatch.tui.actions.runs import RUN_LIST, RUNS
from runwatch.tui.actions.targets import TARGETS
from runwatch.tui.output.view import GUTTERS
from runwatch.tui.parts import Part, as_content, fit, joined
from runwatch.tui.widgets.bars import KeyBar

KEYS_WIDTH = 11
# Dialogs show their own keys.
LEFT = (RUNS, TARGETS, RUN_LIST, OUTPUT)
RIGHT = (MAIN, LINES)


class Help(ModalScreen[None]):
    BINDINGS = bindings(HELP)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Help"
            with VerticalScroll(), HorizontalGroup():
                for sections in ([*map(_keys, LEFT), _marks()], map(_keys, RIGHT)):
                    yield Static(as_content(joined(sections, ("\n\n", ""))))
            yield KeyBar()


def _keys(scope: Scope) -> list[Part]:
    parts = [(scope.title, "bold accent")]
    for action in ACTIONS:
        if action.scope is scope:
            keys = fit(" ".join(key_labels(action)), KEYS_WIDTH if scope in RIGHT else 7)
            parts += [(f"\n{keys}", "bold primary"), (action.summary, "foreground")]
    return parts


def _marks() -> list[Part]:
    marks = [[(mark, role), (stream.value, "muted")] for stream, (mark, role) in GUTTERS.items() if role]
    return joined(marks, ("   ", ""))
