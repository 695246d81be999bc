"""Text fields. Textual's own send a pasted escape sequence to the terminal as it is."""

from rich.segment import Segment
from textual import events
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input

from runwatch.tui.keymap import typed_by

# These would reorder the rest of the row, so that a command reads as another.
_DIRECTION_MARKS = (0x61C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_NO_CONTROLS = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0), *_DIRECTION_MARKS])


class LineField(Input):
    def __init__(
        self, hint: str = "", *, text: str = "", name: str | None = None, selects: bool = False
    ) -> None:
        """One that `selects` does so to its text when it gets the focus, so that typing replaces it."""
        super().__init__(text, hint, id=name, classes="field", compact=True, select_on_focus=selects)
        self.cursor_blink = False

    def put(self, text: str) -> None:
        self.value = text
        self.cursor_position = len(text)

    def check_consume_key(self, key: str, character: str | None = None) -> bool:
        return super().check_consume_key(key, character or typed_by(key))

    async def on_key(self, event: events.Key) -> None:
        await edit_in_order(self, event)

    def render_line(self, y: int) -> Strip:
        return harmless(super().render_line(y))


async def edit_in_order(field: Widget, event: events.Key) -> None:
    """Textual acts on a backspace only after the letters behind it, when keys come together as over SSH."""
    for binding in field._bindings.key_to_bindings.get(event.key, ()):
        if not binding.priority and await field.app.run_action(binding.action, field):
            event.stop().prevent_default()
            return


def harmless(strip: Strip) -> Strip:
    return Strip(Segment(segment.text.translate(_NO_CONTROLS), segment.style) for segment in strip)
