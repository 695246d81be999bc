"""A list with a cursor, which stays on its row however the rows around it change."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from textual import events
from textual.message import Message
from textual.strip import Strip

from runwatch.tui.parts import Part, role_style
from runwatch.tui.widgets.line_view import LineView

Key = TypeVar("Key")


class RowList(LineView, Generic[Key]):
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

    class Moved(Message):
        """The cursor is on another row."""

    class NearEnd(Message):
        """Time to fetch the next page."""

    def __init__(self) -> None:
        super().__init__()
        self.keys: Sequence[Key] = ()
        self.cursor = 0

    def row_parts(self, key: Key, width: int) -> list[Part]:
        raise NotImplementedError

    def selectable(self, key: Key) -> bool:
        return True

    @property
    def count(self) -> int:
        return len(self.keys)

    @property
    def selected(self) -> Key | None:
        return self.keys[self.cursor] if self.keys else None

    @property
    def lit(self) -> bool:
        """Whether the keys move its cursor."""
        return self.has_focus

    @property
    def near_end(self) -> bool:
        return 0 < self.count <= self.top + 2 * self.page_rows

    def set_keys(self, keys: Sequence[Key]) -> None:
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
        row = self.strip([("▌", "primary" if self.lit else "muted"), *parts]).adjust_cell_length(width)
        return row.apply_style(role_style("on selection" if self.lit else "", self.app.theme_variables))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None and self.top + offset.y < self.count:
            self._put_cursor(self._nearest(self.top + offset.y, -1))

    def on_resize(self) -> None:
        self._reveal()

    def _nearest(self, index: int, direction: int) -> int:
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
        """Scrolls to the cursor's row, and to the rows that only continue it."""
        end = self.cursor + 1
        while end < self.count and not self.selectable(self.keys[end]):
            end += 1
        if self.page_rows:
            self.move_to(min(max(self.top, end - self.page_rows), self.cursor))
