"""What a row of the table of actions is made of."""

from typing import NamedTuple


class Scope(NamedTuple):
    """Where actions apply: the widget or screen whose BINDINGS are `bindings(scope)`."""

    title: str  # its heading in the help and on the keys page
    within: tuple["Scope", ...] = ()  # scopes whose keys work at the same time, so that none may be shared
    typing: bool = False  # it holds a text field, so a key that types a character can't be one of its keys


class Action(NamedTuple):
    id: str  # what users remap, so it is kept for ever
    scope: Scope
    keys: str  # Textual's names, with commas between
    handler: str  # an action of the widget that holds the scope
    summary: str
    footer: str = ""  # its word in the footer, if it is shown there
    palette: bool = False
