"""The virtual lists, which paint only the rows in sight. They are for what is huge or changes all the time.

`LineView` scrolls rows, and `RowList` adds a cursor and headings. Small lists use Textual's own widgets
instead: see `small_lists.py`.
"""

from collections.abc import Sequence
from typing import Generic, TypeVar

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.tui.actions import LINES
from runwatch.tui.keymap import bindings, bound_key, first_key
from runwatch.tui.styled_text import Part, as_segments, role_style

WHEEL_ROWS = 3  # scrolled by one step of the mouse wheel
_CONSOLE = Console()

Key = TypeVar("Key")


class LineView(Widget, can_focus=True):
    """Rows that scroll, or a notice while there are none. A subclass gives `count` and `draw_row`.

    It is no ScrollView, because each change to the length of one of those lays the whole screen out again.
    """

    BINDINGS = bindings(LINES)

    def __init__(self) -> None:
        super().__init__()
        self.auto_links = False
        self.top = 0
        self._notice: list[Part] = []
        self._notice_rows: list[Part] = []
        self._base_style = Style()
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
        """How many rows fit on the screen."""
        return self.size.height

    @property
    def last_top(self) -> int:
        """The index of the top row when it is scrolled to the end."""
        return max(self.count - self.page_rows, 0)

    def move_to(self, top: int) -> None:
        """Scroll so that this row is at the top, as far as the rows allow."""
        self.top = max(min(top, self.last_top), 0)
        self.refresh()

    def set_notice(self, *paragraphs: Part) -> None:
        """Set what to say while there are no rows."""
        before, self._notice = self._notice, list(paragraphs)
        if not self.count and self._notice != before:
            self.refresh()

    def set_failure(self, what: str, error: RunwatchError) -> None:
        """Say why there are no rows, and how to try again."""
        retry = f"Press {first_key('app.refresh')} to try again."
        self.set_notice((what, "bold error"), (printable(error.message), "foreground"), (retry, "muted"))

    def strip(self, parts: list[Part]) -> Strip:
        """Return styled parts as a line, in the theme's colours."""
        return Strip(as_segments(parts, self.app.theme_variables))

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base_style, self._width = self.rich_style, self.size.width - 1
        if not self.count:
            width = min(self.size.width - 2, 70)
            self._notice_rows = [(row, role) for text, role in self._notice for row in wrap_text(text, width)]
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
        return Strip(Segment.apply_style(segments, self._base_style), width + 1)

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
                role = "muted" if self.has_focus else "line"
                return Segment("▐", role_style(role, self.app.theme_variables))
        return Segment(" ")

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.move_to(self.top - WHEEL_ROWS)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.move_to(self.top + WHEEL_ROWS)


class RowList(LineView, Generic[Key]):
    """A list with a cursor, which stays on its row however the rows around it change.

    Each row has a key. A subclass calls `set_keys`, and gives `row_parts` and `headings`.
    """

    DEFAULT_CSS = """
    RowList {
        height: 1fr;
        border: round $line;
        border-title-color: $muted;
        border-title-style: bold;
        border-subtitle-color: $muted;
        &:focus { border: round $primary; border-title-color: $primary; }
        &:focus:nocolor { border: heavy $primary; }
    }
    """

    HEADING_ROWS = 1  # 0 for a list with no headings
    DOUBLE_CLICK = ""  # the id of the action that a double click stands for

    class Moved(Message):
        """The cursor is on another row."""

    class NearEnd(Message):
        """The end of the list is within two screens, so it is time to fetch the next page."""

    def __init__(self) -> None:
        super().__init__()
        self.keys: Sequence[Key] = ()
        self.cursor = 0

    def row_parts(self, key: Key, width: int) -> list[Part]:
        """Return a row's text, laid out in `width` cells."""
        raise NotImplementedError

    def headings(self, width: int) -> str:
        """Return the row of headings, which does not scroll."""
        raise NotImplementedError

    def selectable(self, key: Key) -> bool:
        """Return whether the cursor may be on a row. One that it skips continues the row above."""
        return True

    def clicked(self, key: Key, column: int, twice: bool) -> None:
        """Act on a click in a row, which the cursor is already on."""
        if twice and self.DOUBLE_CLICK:
            self.app.simulate_key(bound_key(self.DOUBLE_CLICK))

    @property
    def page_rows(self) -> int:
        return max(self.size.height - self.HEADING_ROWS, 0)

    @property
    def count(self) -> int:
        return len(self.keys)

    @property
    def selected(self) -> Key | None:
        return self.keys[self.cursor] if self.keys else None

    @property
    def near_end(self) -> bool:
        return 0 < self.count <= self.top + 2 * self.page_rows

    def set_keys(self, keys: Sequence[Key]) -> None:
        """Replace the rows. The cursor keeps its key, or else its place, and a scrolled list holds still."""
        before, was_at = self.selected, self.cursor
        in_sight = self.top <= was_at < self.top + self.page_rows
        self.keys = keys
        if before is not None and before in keys:
            self.cursor = keys.index(before)
        else:
            self.cursor = self._nearest(was_at, 1)
        self.move_to(self.top and self.top + self.cursor - was_at)
        if in_sight:
            self._reveal()
        if self.selected != before:
            self.post_message(self.Moved())

    def select(self, key: Key) -> None:
        self._put_cursor(self.keys.index(key))

    def action_step(self, rows: int) -> None:
        self._put_cursor(self._nearest(self.cursor + rows, 1 if rows > 0 else -1))

    def move_to(self, top: int) -> None:
        super().move_to(top)
        if self.near_end:
            self.post_message(self.NearEnd())

    def draw_row(self, index: int, width: int) -> Strip:
        parts = self.row_parts(self.keys[index], width - 1)
        if index != self.cursor:
            return self.strip([(" ", ""), *parts])
        row = self.strip([("▌", "primary" if self.has_focus else "muted"), *parts]).adjust_cell_length(width)
        return row.apply_style(role_style("on selection" if self.has_focus else "", self.app.theme_variables))

    def render_line(self, y: int) -> Strip:
        if not self.count:
            return super().render_line(y)
        if y >= self.HEADING_ROWS:
            return super().render_line(y - self.HEADING_ROWS)
        width = self.size.width
        row = self.strip([(" " + self.headings(width - 2), "muted")]).adjust_cell_length(width)
        return Strip(Segment.apply_style(row, self.rich_style), width)

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None or offset.y < self.HEADING_ROWS:
            return
        if (index := self.top + offset.y - self.HEADING_ROWS) < self.count:
            self._put_cursor(self._nearest(index, -1))
            if self.cursor == index:
                self.clicked(self.keys[index], offset.x - 1, event.chain == 2)

    def on_resize(self) -> None:
        self._reveal()

    def _nearest(self, index: int, direction: int) -> int:
        """Return the nearest selectable row to an index, looking in `direction` first."""
        index = max(min(index, self.count - 1), 0)
        for step in (direction, -direction):
            for candidate in range(index, self.count if step > 0 else -1, step):
                if self.keys and self.selectable(self.keys[candidate]):
                    return candidate
        return 0

    def _put_cursor(self, index: int) -> None:
        moved, self.cursor = index != self.cursor, index
        self._reveal()
        if moved:
            self.post_message(self.Moved())

    def _reveal(self) -> None:
        """Scroll to the cursor's row, and to the rows that continue it."""
        end = self.cursor + 1
        while end < self.count and not self.selectable(self.keys[end]):
            end += 1
        if self.page_rows:
            self.move_to(min(max(self.top, end - self.page_rows), self.cursor))


def wrap_text(text: str, width: int) -> list[str]:
    """Wrap plain text at spaces, into rows of at most `width` cells."""
    return [row.plain.rstrip() for row in Text(text).wrap(_CONSOLE, max(width, 4))]
