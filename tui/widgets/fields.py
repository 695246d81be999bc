"""The fields of forms and filters.

The text fields mend two faults of Textual's own, which send a pasted escape sequence to the terminal as it
is, and which act on editing keys out of order.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult, RenderResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input, Static

from runwatch.core.model.display import printable
from runwatch.tui.actions import LIST_FILTER
from runwatch.tui.keymap import bindings, typed_by
from runwatch.tui.messages import drain_queues, post_and_wait
from runwatch.tui.styled_text import Part, as_content, shorten, spread, width_of

# These would reorder the rest of the row, so that a command reads as another.
_DIRECTION_MARKS = (0x61C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_NO_CONTROLS = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0), *_DIRECTION_MARKS])

MAX_FILTER_LENGTH = 500


class LineField(Input):
    """A text field of one line."""

    def __init__(
        self, hint: str = "", *, text: str = "", name: str | None = None, selects: bool = False
    ) -> None:
        """With `selects`, it selects its text when it gets the focus, so that typing replaces it."""
        super().__init__(text, hint, id=name, classes="field", compact=True, select_on_focus=selects)
        self.cursor_blink = False

    def put(self, text: str) -> None:
        """Replace the text, and put the cursor at its end."""
        self.value = text
        self.cursor_position = len(text)

    def check_consume_key(self, key: str, character: str | None = None) -> bool:
        return super().check_consume_key(key, character or typed_by(key))

    async def on_key(self, event: events.Key) -> None:
        await edit_in_order(self, Input.BINDINGS, event)

    def render_line(self, y: int) -> Strip:
        return strip_controls(super().render_line(y))


async def edit_in_order(field: Widget, editing_keys: Iterable[BindingType], event: events.Key) -> None:
    """Carry out an editing key at once, if it is one of the field's.

    When keys arrive together, as they do over SSH, Textual would act on a backspace only after the letters
    that were typed after it.
    """
    for binding in Binding.make_bindings(editing_keys):
        if (
            binding.key == event.key
            and not binding.priority
            and await field.app.run_action(binding.action, field)
        ):
            event.stop().prevent_default()
            return


def strip_controls(strip: Strip) -> Strip:
    """Return a painted line without the characters that would act on the terminal."""
    return Strip(Segment(segment.text.translate(_NO_CONTROLS), segment.style) for segment in strip)


class Option(NamedTuple):
    """One of a `Chooser`'s values, with its label and a note to show beside that."""

    value: str
    label: str
    aside: Part = ("", "")


class Chooser(Widget, can_focus=True):
    """A field that holds one of a few options, and steps through them."""

    DEFAULT_CSS = "Chooser { height: 1; text-wrap: nowrap; }"

    class Changed(Message):
        """The user has chosen another option."""

    def __init__(self, name: str) -> None:
        super().__init__(id=name, classes="field")
        self.value = ""
        self._options: Sequence[Option] = ()
        self._right_arrow_end = 0

    def offer(self, options: Sequence[Option], default: str = "") -> None:
        """Replace the options. The value stays if it is among them, and otherwise becomes `default`."""
        self._options = options
        if self.value not in [option.value for option in options]:
            self.value = default
        self.refresh()

    def turn(self, steps: int) -> None:
        """Step to another option, wrapping round at the ends."""
        if self._options:
            self.value = self._options[(self._index + steps) % len(self._options)].value
            self.refresh()
            self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None and offset.x < self._right_arrow_end:
            self.turn(1 if offset.x > 1 else -1)

    def render(self) -> RenderResult:
        if not self._options:
            return ""
        _, label, (aside, role) = self._options[self._index]
        width = self.size.width
        count = [(f" {self._index + 1} of {len(self._options)}", "muted")]
        name = shorten(printable(label), width // 2)
        chosen = [("◂ ", "primary"), (name, "foreground"), (" ▸  ", "primary")]
        self._right_arrow_end = width_of(chosen)
        about = (shorten(printable(aside), width - width_of(chosen + count)), role)
        return as_content(spread([*chosen, about], count, width))

    @property
    def _index(self) -> int:
        return next((index for index, option in enumerate(self._options) if option.value == self.value), 0)


class FilterBar(HorizontalGroup):
    """The line in which a list's filter is typed. It shows only while it has the focus or some text."""

    BINDINGS = bindings(LIST_FILTER)
    DEFAULT_CSS = """
    FilterBar {
        display: none;
        background: $selection;
        Static { width: 3; padding: 0 1; color: $primary; text-style: bold; }
        LineField, LineField:focus { width: 1fr; background: $selection; background-tint: transparent; }
        LineField > .input--placeholder { color: $muted; }
    }
    """

    class Changed(Message):
        """The filter's text has changed."""

    class Left(Message):
        """The user has finished typing, so the list should have the focus again."""

    def __init__(self, hint: str) -> None:
        super().__init__()
        self._field = LineField(hint, selects=True).remove_class("field")

    def compose(self) -> ComposeResult:
        yield Static("/")
        yield self._field

    @property
    def text(self) -> str:
        return self._field.value[:MAX_FILTER_LENGTH].strip()

    @property
    def typing(self) -> bool:
        """Whether it has the focus."""
        return self.screen.focused is self._field

    def open(self) -> None:
        self.display = True
        self.screen.set_focus(self._field)

    def empty(self) -> None:
        """Clear the filter and hide it."""
        self._field.value = ""
        self.display = False

    async def action_keep(self) -> None:
        await drain_queues(self._field)
        await post_and_wait(self, self.Left())
        self.display = bool(self.text)

    async def action_clear(self) -> None:
        await drain_queues(self._field)
        self._field.value = ""
        await self.action_keep()

    def on_input_changed(self, message: Input.Changed) -> None:
        message.stop()
        self.post_message(self.Changed())

    def on_descendant_blur(self) -> None:
        self.display = self.typing or bool(self.text)
