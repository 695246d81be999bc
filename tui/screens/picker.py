"""A dialog in which a few typed letters narrow a list of choices, and the palette of actions built on it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.screen import Screen
from textual.widgets import OptionList

from runwatch.core.model.display import printable
from runwatch.tui import fuzzy
from runwatch.tui.actions import PICKER
from runwatch.tui.keymap import available, bindings, key_label
from runwatch.tui.messages import SwitchTheme, drain_queues
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.small_lists import Choice, ChoiceList
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import LineField

Value = TypeVar("Value")
Command = Callable[[], object]


class Picker(Dialog[Value | None], Generic[Value]):
    """Closes with the value of the choice that the user takes, or with None."""

    BINDINGS = bindings(PICKER)
    NO_MATCH = "Nothing matches; try fewer letters."

    def __init__(self, title: str, hint: str) -> None:
        super().__init__()
        self._title = title
        self._field = LineField(hint)
        self._values: list[Value] = []
        self._query: str | None = None
        self.rows = ChoiceList()

    @property
    def selected(self) -> Value | None:
        return None if self.rows.selected is None else self._values[self.rows.selected]

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = self._title
            yield from (self._field, self.rows, KeyBar())

    def offer(self, choices: Sequence[tuple[Choice, Value]]) -> None:
        """Replace the choices, each of which comes with the value that it stands for."""
        self.rows.choices = [choice for choice, _ in choices]
        self._values = [value for _, value in choices]
        self._query = None
        self._filter()

    async def settle(self) -> None:
        """Bring the list up to date with everything that has been typed so far."""
        await drain_queues(self._field)
        self._filter()

    async def action_step(self, rows: int) -> None:
        await self.settle()
        self.rows.action_step(rows)

    async def action_choose(self) -> None:
        await self.settle()
        if self.selected is not None:
            self.dismiss(self.selected)

    def on_input_changed(self) -> None:
        self._filter()

    def on_option_list_option_highlighted(self) -> None:
        self.refresh_bindings()

    def on_option_list_option_selected(self, message: OptionList.OptionSelected) -> None:
        self.dismiss(self.selected)

    def _filter(self) -> None:
        if self._query != self._field.value:
            self._query = self._field.value
            choices = self.rows.choices
            self.rows.offer(
                fuzzy.fuzzy_rank(self._query, range(len(choices)), lambda index: choices[index].text)
            )
            if choices:
                self.rows.set_notice((self.NO_MATCH, "muted"))
            if self.is_attached:
                self.refresh_bindings()


async def open_palette(screen: Screen[None], theme_names: Sequence[str]) -> None:
    """Offer the actions that apply to `screen` now, and the themes, and carry out the one that is chosen."""
    app = screen.app
    choices: list[tuple[Choice, Command]] = [
        (
            Choice(action.summary, [(key_label(active.binding.key), "bold primary")]),
            partial(app.run_action, action.handler, active.node),
        )
        for action, active in available(screen)
        if action.palette
    ]
    for name in theme_names:
        aside = [("in use", "muted")] if name == app.theme else []
        choices.append(
            (Choice(f"Theme: {printable(name)}", aside), partial(app.post_message, SwitchTheme(name)))
        )
    palette = Picker[Command]("Actions", "a few letters of an action's name")
    palette.offer(choices)

    def chosen(command: Command | None) -> None:
        if command:
            app.call_next(command)

    await app.push_screen(palette, chosen)
