"""The line where a list's filter is typed. It shows only while it has focus or text."""

from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.message import Message
from textual.widgets import Input, Static

from runwatch.tui.actions import LIST_FILTER
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import drain_queues, post_and_wait
from runwatch.tui.widgets.fields import LineField

LONGEST_FILTER = 500


class FilterBar(HorizontalGroup):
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
        pass

    class Left(Message):
        """The list is to have the focus again."""

    def __init__(self, hint: str) -> None:
        super().__init__()
        self._field = LineField(hint, selects=True).remove_class("field")

    def compose(self) -> ComposeResult:
        yield Static("/")
        yield self._field

    @property
    def text(self) -> str:
        return self._field.value[:LONGEST_FILTER].strip()

    @property
    def typing(self) -> bool:
        return self.screen.focused is self._field

    def open(self) -> None:
        self.display = True
        self.screen.set_focus(self._field)

    def empty(self) -> None:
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
