"""A text field of several lines. It is apart from the others because it is slow to import."""

from textual import events
from textual.strip import Strip
from textual.widgets import TextArea

from runwatch.tui.keymap import typed_by
from runwatch.tui.widgets.fields import edit_in_order, strip_controls


class LinesField(TextArea):
    def __init__(self, hint: str, *, name: str) -> None:
        super().__init__(
            placeholder=hint, id=name, classes="field", compact=True, highlight_cursor_line=False
        )
        self.cursor_blink = False

    def put(self, text: str) -> None:
        self.text = text
        self.move_cursor(self.document.end)

    def check_consume_key(self, key: str, character: str | None = None) -> bool:
        return super().check_consume_key(key, character or typed_by(key))

    async def on_key(self, event: events.Key) -> None:
        await edit_in_order(self, event)

    def render_line(self, y: int) -> Strip:
        return strip_controls(super().render_line(y))
