"""A list to choose from by typing a few letters."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalGroup

from runwatch.tui import fuzzy
from runwatch.tui.actions import PICKER
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import drain_queues
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.styled_text import Part, shorten, spread, width_of
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import LineField
from runwatch.tui.widgets.lists import RowList

Value = TypeVar("Value")


class Choice(NamedTuple):
    text: str  # printable
    aside: list[Part]


class ChoiceList(RowList[int], can_focus=False):
    """Its keys are places in `choices`. The focus stays in the field that narrows it."""

    DEFAULT_CSS = "ChoiceList { border: none; }"

    def __init__(self) -> None:
        super().__init__()
        self.choices: Sequence[Choice] = ()

    @property
    def lit(self) -> bool:
        return True

    def offer(self, places: Sequence[int]) -> None:
        self.keys, self.top, self.cursor = (), 0, 0
        self.set_keys(places)

    def row_parts(self, key: int, width: int) -> list[Part]:
        text, aside = self.choices[key]
        return spread([(shorten(text, width - width_of(aside) - 2), "foreground")], aside, width)


class Picker(Dialog[Value | None], Generic[Value]):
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
        self.rows.choices = [choice for choice, _ in choices]
        self._values = [value for _, value in choices]
        self._query = None
        self._narrow()

    def on_input_changed(self) -> None:
        self._narrow()

    def on_click(self, event: events.Click) -> None:
        if event.widget is self.rows and self.rows.top + event.y < self.rows.count:
            self.dismiss(self.selected)

    async def settle(self) -> None:
        """Makes the list answer to all that has been typed."""
        await drain_queues(self._field)
        self._narrow()

    async def action_step(self, rows: int) -> None:
        await self.settle()
        self.rows.action_step(rows)

    async def action_choose(self) -> None:
        await self.settle()
        if self.selected is not None:
            self.dismiss(self.selected)

    def _narrow(self) -> None:
        if self._query != self._field.value:
            self._query = self._field.value
            choices = self.rows.choices
            self.rows.offer(
                fuzzy.fuzzy_rank(self._query, range(len(choices)), lambda place: choices[place].text)
            )
            if choices:
                self.rows.set_notice((self.NO_MATCH, "muted"))
