"""A text field of several lines. It has a module of its own because Textual's TextArea is slow to import."""

from textual import events
from textual.strip import Strip
from textual.widgets import TextArea

from runwatch.tui.keymap import typed_by
from runwatch.tui.widgets.fields import edit_in_order, strip_controls


class LinesField(TextArea):
    """A text field of several lines, with the same two mends as `LineField`."""

    def __init__(self, hint: str, *, name: str) -> None:
        super().__init__(
            placeholder=hint, id=name, classes="field", compact=True, highlight_cursor_line=False
        )
        self.cursor_blink = False

    def put(self, text: str) -> None:
        """Replace the text, and put the cursor at its end."""
        self.text = text
        self.move_cursor(self.document.end)

    def check_consume_key(self, key: str, character: str | None = None) -> bool:
        return super().check_consume_key(key, character or typed_by(key))

    async def on_key(self, event: events.Key) -> None:
        await edit_in_order(self, TextArea.BINDINGS, event)

    def render_line(self, y: int) -> Strip:
        return strip_controls(super().render_line(y))
