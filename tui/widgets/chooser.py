"""A form's field that holds one of a few options."""

from collections.abc import Sequence
from typing import NamedTuple

from textual import events
from textual.app import RenderResult
from textual.message import Message
from textual.widget import Widget

from runwatch.core.model.display import printable
from runwatch.tui.parts import Part, as_content, shorten, spread, width_of


class Option(NamedTuple):
    value: str
    label: str
    aside: Part = ("", "")


class Chooser(Widget, can_focus=True):
    DEFAULT_CSS = "Chooser { height: 1; text-wrap: nowrap; }"

    class Changed(Message):
        pass

    def __init__(self, name: str) -> None:
        super().__init__(id=name, classes="field")
        self.value = ""
        self._options: Sequence[Option] = ()
        self._right_arrow_ends = 0

    def offer(self, options: Sequence[Option], default: str = "") -> None:
        """It keeps its value if that is among them."""
        self._options = options
        if self.value not in [option.value for option in options]:
            self.value = default
        self.refresh()

    def turn(self, steps: int) -> None:
        if self._options:
            self.value = self._options[(self._place + steps) % len(self._options)].value
            self.refresh()
            self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None and offset.x < self._right_arrow_ends:
            self.turn(1 if offset.x > 1 else -1)

    def render(self) -> RenderResult:
        if not self._options:
            return ""
        _, label, (aside, role) = self._options[self._place]
        width = self.size.width
        count = [(f" {self._place + 1} of {len(self._options)}", "muted")]
        name = shorten(printable(label), width // 2)
        chosen = [("◂ ", "primary"), (name, "foreground"), (" ▸  ", "primary")]
        self._right_arrow_ends = width_of(chosen)
        about = (shorten(printable(aside), width - width_of(chosen + count)), role)
        return as_content(spread([*chosen, about], count, width))

    @property
    def _place(self) -> int:
        return next((place for place, option in enumerate(self._options) if option.value == self.value), 0)
