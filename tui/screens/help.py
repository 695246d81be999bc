"""The two dialogs that explain the dashboard: the help, and who the user is and what they may do."""

from collections.abc import Iterator, Sequence

from textual.app import ComposeResult
from textual.containers import VerticalGroup

from runwatch.core.client.credentials import is_remote
from runwatch.core.model.access import Identity
from runwatch.core.model.descriptions import Detail, describe_identity
from runwatch.core.model.display import printable
from runwatch.tui import clock
from runwatch.tui.access import rights
from runwatch.tui.actions import ACTIONS, HELP, IDENTITY, Scope
from runwatch.tui.keymap import bindings, key_labels
from runwatch.tui.run_text import SYMBOLS
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.styled_text import detail_label, fit
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.details import Page, Paragraph

KEYS_WIDTH = 13


class Help(Dialog[None]):
    """Lists the keys that the user may use, and what the symbols mean."""

    BINDINGS = bindings(HELP)

    def __init__(self, current: Sequence[Scope]) -> None:
        """`current` has the scopes that apply now, which come first."""
        super().__init__()
        others = dict.fromkeys(action.scope for action in ACTIONS if action.scope not in current)
        paragraphs = [
            *(paragraph for scope in current for paragraph in _scope_paragraphs(scope)),
            Paragraph("Symbols", "bold accent"),
            *(Paragraph(meaning, label=symbol) for symbol, meaning in SYMBOLS),
            Paragraph(""),
            *(paragraph for scope in others for paragraph in _scope_paragraphs(scope)),
        ]
        self._page = Page(paragraphs[:-1], label_width=KEYS_WIDTH)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Help"
            yield self._page
            yield KeyBar()


def _scope_paragraphs(scope: Scope) -> Iterator[Paragraph]:
    if not (actions := [each for each in ACTIONS if each.scope is scope and rights().allows(each.id)]):
        return
    yield Paragraph(scope.title, "bold accent")
    for action in actions:
        keys = fit(" ".join(key_labels(action)), KEYS_WIDTH - 1)
        yield Paragraph(action.summary, label=(keys, "bold primary"))
    yield Paragraph("")


class WhoAmI(Dialog[None]):
    """Shows the user's name and role, and their workspace with its limits."""

    BINDINGS = bindings(IDENTITY)

    def __init__(self, identity: Identity) -> None:
        super().__init__()
        self._page = Page(list(_identity_paragraphs(identity)), label_width=13)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Who I am"
            yield from (self._page, KeyBar())


def _identity_paragraphs(identity: Identity) -> Iterator[Paragraph]:
    """Yield the model's description of the user, and then how they signed in."""
    details = describe_identity(
        identity, now=clock.now(), format_time=lambda time: f"{time.astimezone():%a %Y-%m-%d %H:%M %Z}"
    )
    if identity.workspace:
        details.append(Detail("signed in", "with an SSH key" if is_remote() else "with a token"))
    for detail in details:
        if detail.text:
            yield Paragraph(printable(detail.text), detail.role, (detail_label(detail), "muted"))
