"""The base of every list and of the output pane: it draws only the rows in sight."""

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.tui.actions import LINES
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.parts import Part, as_segments

WHEEL_ROWS = 3
_CONSOLE = Console()


class LineView(Widget, can_focus=True):
    """It scrolls by itself, because each change to a ScrollView's length lays the whole screen out again."""

    BINDINGS = bindings(LINES)

    def __init__(self) -> None:
        super().__init__()
        self.auto_links = False
        self.top = 0
        self._notice: list[Part] = []
        self._notice_rows: list[Part] = []
        self._base = Style()
        self._width = 0

    @property
    def count(self) -> int:
        raise NotImplementedError

    def draw_row(self, index: int, width: int) -> Strip:
        raise NotImplementedError

    def action_step(self, rows: int) -> None:
        self.move_to(self.top + rows)

    def action_page(self, pages: int) -> None:
        self.action_step(pages * max(self.page_rows - 1, 1))

    def action_first(self) -> None:
        self.action_step(-self.count)

    def action_last(self) -> None:
        self.action_step(self.count)

    @property
    def page_rows(self) -> int:
        return self.size.height

    @property
    def last_top(self) -> int:
        return max(self.count - self.page_rows, 0)

    def move_to(self, top: int) -> None:
        self.top = max(min(top, self.last_top), 0)
        self.refresh()

    def set_notice(self, *paragraphs: Part) -> None:
        """What to say while there are no rows."""
        before, self._notice = self._notice, list(paragraphs)
        if not self.count and self._notice != before:
            self.refresh()

    def set_failure(self, what: str, error: RunwatchError) -> None:
        retry = f"Press {first_key('app.refresh')} to try again."
        self.set_notice((what, "bold error"), (printable(error.message), "foreground"), (retry, "muted"))

    def strip(self, parts: list[Part]) -> Strip:
        return Strip(as_segments(parts, self.app.theme_variables))

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base, self._width = self.rich_style, self.size.width - 1
        if not self.count:
            width = min(self.size.width - 2, 70)
            self._notice_rows = [(row, role) for text, role in self._notice for row in wrapped(text, width)]
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        width = self._width
        if not self.count:
            row = self._notice_row(y)
        elif self.top + y < self.count:
            row = self.draw_row(self.top + y, width)
        else:
            row = Strip([])
        segments = [*row.adjust_cell_length(width), self._scrollbar_cell(y)]
        return Strip(Segment.apply_style(segments, self._base), width + 1)

    def _notice_row(self, y: int) -> Strip:
        index = y - max((self.size.height - len(self._notice_rows)) // 2, 0)
        if not 0 <= index < len(self._notice_rows):
            return Strip([])
        row = self.strip([self._notice_rows[index]])
        return Strip([Segment(" " * ((self.size.width - row.cell_length) // 2)), *row])

    def _scrollbar_cell(self, y: int) -> Segment:
        if self.last_top:
            length = max(self.page_rows * self.page_rows // self.count, 1)
            start = round((self.page_rows - length) * self.top / self.last_top)
            if start <= y < start + length:
                return as_segments([("▐", "muted" if self.has_focus else "line")], self.app.theme_variables)[
                    0
                ]
        return Segment(" ")

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.move_to(self.top - WHEEL_ROWS)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.move_to(self.top + WHEEL_ROWS)


def wrapped(text: str, width: int) -> list[str]:
    return [row.plain.rstrip() for row in Text(text).wrap(_CONSOLE, max(width, 4))]
