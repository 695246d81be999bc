"""A list that can have a row of headings, which does not scroll."""

from rich.segment import Segment
from textual import events
from textual.strip import Strip

from runwatch.tui.keymap import bound_key
from runwatch.tui.widgets.row_list import Key, RowList


class HeadedList(RowList[Key]):
    HEADING_ROWS = 1
    DOUBLE_CLICK = ""  # the id of the action that it stands for

    def headings(self, width: int) -> str:
        raise NotImplementedError

    def clicked(self, key: Key, column: int, twice: bool) -> None:
        """The cursor is already on the row."""
        if twice and self.DOUBLE_CLICK:
            self.app.simulate_key(bound_key(self.DOUBLE_CLICK))

    @property
    def page_rows(self) -> int:
        return max(self.size.height - self.HEADING_ROWS, 0)

    def render_line(self, y: int) -> Strip:
        if not self.count:
            return super().render_line(y)
        if y >= self.HEADING_ROWS:
            return super().render_line(y - self.HEADING_ROWS)
        width = self.size.width
        row = self.strip([(" " + self.headings(width - 2), "muted")]).adjust_cell_length(width)
        return Strip(Segment.apply_style(row, self.rich_style), width)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        if (offset := event.get_content_offset(self)) is None or offset.y < self.HEADING_ROWS:
            return
        index = self.top + offset.y - self.HEADING_ROWS
        if index < self.count and self.selectable(key := self.keys[index]):
            self.select(key)
            self.clicked(key, offset.x - 1, event.chain == 2)
