"""The dialog that asks for a path or a user."""

import os
from contextlib import suppress

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from runwatch.core.model.display import printable
from runwatch.tui.actions import bindings
from runwatch.tui.actions.files import PATH
from runwatch.tui.parts import as_content, shorten
from runwatch.tui.screens.dialog import Dialog
from runwatch.tui.tabs.delivery import catch_up
from runwatch.tui.typed import local_path
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import LineField


class Ask(Dialog[str | None]):
    BINDINGS = bindings(PATH)
    DEFAULT_CSS = """
    Ask .field { margin-top: 1; }
    Ask #names { height: 2; color: $muted; display: none; }
    """

    def __init__(self, title: str, question: str, text: str, *, local: bool = False) -> None:
        """A `local` path is of this machine, and can be completed."""
        super().__init__()
        self._title, self._question, self._local = title, question, local
        self._field = LineField(text=text, selects=not local)
        self._names = Static(id="names")

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = as_content([(printable(self._title), "")])
            yield Static(as_content([(shorten(printable(self._question), 200), "muted")]))
            yield from (self._field, self._names, KeyBar())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "complete" or self._local

    async def action_accept(self) -> None:
        await catch_up(self._field)
        self.dismiss(self._field.value.strip())

    async def action_complete(self) -> None:
        await catch_up(self._field)
        folder, slash, start = self._field.value.rpartition("/")
        names = _names_in(local_path(folder + slash) or ".", start)
        if names:
            self._field.put(folder + slash + os.path.commonprefix(names))  # noqa: RUF071
        said = "  ".join(names[:40]) if names else "No name there starts so."
        self._names.update(as_content([(printable(said), "")]))
        self._names.display = len(names) != 1


def _names_in(folder: str, start: str) -> list[str]:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return sorted(
            entry.name + "/" * entry.is_dir()
            for entry in entries
            if entry.name.startswith(start) and entry.name.isprintable() and (start or entry.name[0] != ".")
        )
    return []
