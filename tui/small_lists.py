"""The small lists, built on Textual's DataTable and OptionList, and the panels that give a table its keys.

They take styled parts and never markup, answer to the remappable keys of every list, mark the cursor's row
with a bar that shows without colour too, and say why they are empty. Lists that can be huge use the
virtual list in `widgets/` instead. Nothing here is loaded for the dashboard's first frame.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from textual import events
from textual.app import ComposeResult
from textual.css.styles import RulesMap
from textual.message import Message
from textual.strip import Strip
from textual.style import Style
from textual.visual import RenderOptions, Visual
from textual.widget import Widget
from textual.widgets import DataTable, OptionList

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.columns import fit_columns
from runwatch.core.model.descriptions import Detail
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.tui.actions import LINES
from runwatch.tui.keymap import bindings, bound_key, first_key
from runwatch.tui.styled_text import Part, as_content, as_segments, shorten, shorten_start, spread, width_of
from runwatch.tui.widgets.lists import wrap_text

GAP = 2  # between columns: DataTable pads each cell on both sides
MAX_NOTICE_WIDTH = 70

TableRow = Mapping[str, list[Part]]  # a table's cells, by heading


class Column(NamedTuple):
    """A column of a `Table`. It is as wide as its widest cell, and is left out if all its cells are empty."""

    heading: str
    reserve: int = 0  # its least width, so that the table holds still as its cells change
    shrink_to: int | None = None  # how narrow it may become when there is too little room
    keep_end: bool = False  # cut the start of a long cell, since the end of a name or an image says the most


@dataclass
class _Cell:
    """A cell for Rich to render. It looks its colours up only then, so that it follows the theme."""

    parts: list[Part]
    table: "Table"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> list[Segment]:
        return as_segments(self.parts, self.table.app.theme_variables)


class Table(DataTable[_Cell], inherit_bindings=False, inherit_css=False):
    """A table of records that fits its columns to its width, and keeps the cursor on its record.

    While the columns don't fit, they are left out in `drop_order`. `double_click` is the id of the action
    that a double click on a row stands for.
    """

    BINDINGS = bindings(LINES)
    COMPONENT_CLASSES = DataTable.COMPONENT_CLASSES  # not inherited without the CSS
    DEFAULT_CSS = """
    Table {
        height: 1fr;
        overflow: hidden auto;
        border: round $line;
        border-title-color: $muted;
        border-title-style: bold;
        border-subtitle-color: $muted;
        & > .datatable--header { color: $muted; }
        &:focus { border: round $primary; border-title-color: $primary; }
        &:focus:nocolor { border: heavy $primary; }
        &:focus > .datatable--cursor { background: $selection; }
    }
    """

    def __init__(
        self,
        columns: Sequence[Column],
        *,
        drop_order: Sequence[str],
        double_click: str,
        show_header: bool = True,
    ) -> None:
        super().__init__(show_header=show_header, cursor_type="row", cursor_foreground_priority="renderable")
        self._all_columns = {column.heading: column for column in columns}
        self._drop_order = drop_order
        self._double_click = double_click
        self._records: Mapping[str, TableRow] = {}
        self._keys: list[str] = []
        self._widths: dict[str, int] = {}
        self._notice: Sequence[Part] = ()

    @property
    def selected(self) -> str | None:
        """The key of the row under the cursor."""
        return self._keys[self.cursor_row] if self._keys else None

    def show(self, rows: Mapping[str, TableRow]) -> None:
        """Replace the rows, given by key. If the selected one is gone, the cursor stays where it was."""
        self._records = rows
        widths = self._fit_columns()
        if list(rows) != self._keys or widths != self._widths:
            self._rebuild(widths)
            return
        for key, row in rows.items():
            for heading in widths:
                if (cell := self._cell(row, heading)) != self.get_cell(key, heading):
                    self.update_cell(key, heading, cell)

    def select(self, key: str) -> None:
        self.move_cursor(row=self.get_row_index(key))

    def set_notice(self, *paragraphs: Part) -> None:
        """Set what the table says while it has no rows."""
        if paragraphs != self._notice:
            self._notice = paragraphs
            self.refresh()

    def set_failure(self, title: str, error: RunwatchError) -> None:
        """Say why there are no rows, and how to try again."""
        retry = f"Press {first_key('app.refresh')} to try again."
        self.set_notice((title, "bold error"), (printable(error.message), "foreground"), (retry, "muted"))

    def action_step(self, rows: int) -> None:
        self.move_cursor(row=self.cursor_row + rows)

    def action_page(self, pages: int) -> None:
        self.action_step(pages * max(self.size.height - self.show_header - 1, 1))

    def action_first(self) -> None:
        self.move_cursor(row=0)

    def action_last(self) -> None:
        self.move_cursor(row=self.row_count - 1)

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2 and event.style.meta.get("row") == self.cursor_row:
            self.app.simulate_key(bound_key(self._double_click))

    def on_resize(self) -> None:
        self.show(self._records)
        self.move_cursor()  # scrolls the cursor back into view

    def render_line(self, y: int) -> Strip:
        if not self._keys:
            return _notice_line(self, self._notice, y)
        line, row = super().render_line(y), y - self.show_header
        if row >= 0 and row + self.scroll_offset.y == self.cursor_row:
            return _mark_cursor(self, line, active=self.has_focus)
        return line

    def _fit_columns(self) -> dict[str, int]:
        wanted, minimums = {}, {}
        for heading, column in self._all_columns.items() if self._records else ():
            if widest := max(column.reserve, *(width_of(row[heading]) for row in self._records.values())):
                wanted[heading] = max(widest, len(heading) if self.show_header else 0)
            if column.shrink_to:
                minimums[heading] = column.shrink_to
        # A table that has not been laid out yet is about as wide as the screen.
        room = (self.size.width or self.app.size.width) - GAP
        return fit_columns(wanted, room, gap=GAP, minimums=minimums, drop_order=self._drop_order)

    def _rebuild(self, widths: dict[str, int]) -> None:
        selected, old_row, old_scroll = self.selected, self.cursor_row, self.scroll_y
        self._keys, self._widths = list(self._records), widths
        self.clear(columns=True)
        for heading, width in widths.items():
            self.add_column(heading, width=width, key=heading)
        for key, row in self._records.items():
            self.add_row(*(self._cell(row, heading) for heading in widths), key=key)
        new_row = self._keys.index(selected) if selected and selected in self._records else old_row
        if old_scroll:
            # Keep the cursor on its line of the screen. DataTable would measure its new length only later.
            self.virtual_size = self.virtual_size.with_height(self.row_count + self.show_header)
            self.scroll_to(y=old_scroll + new_row - old_row, animate=False, immediate=True)
        self.move_cursor(row=new_row)

    def _cell(self, row: TableRow, heading: str) -> _Cell:
        """Return a cell, with its last part cut to fit the column."""
        *whole, (text, role) = row[heading] or [("", "")]
        cut = shorten_start if self._all_columns[heading].keep_end else shorten
        return _Cell([*whole, (cut(text, self._widths[heading] - width_of(whole)), role)], self)


class Panel(Widget):
    """Holds a table, handles the keys that act on its selected record, and describes that record."""

    class Changed(Message):
        """The details of the selected record may read differently."""

    def __init__(self, client: AsyncSupervisorClient, table: Table) -> None:
        super().__init__()
        self.client = client
        self.table = table

    def describe(self) -> tuple[str, list[Detail]]:
        """Return the title and the lines of the details pane for the selected record."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield self.table

    def on_data_table_row_highlighted(self) -> None:
        self.selection_changed()

    def selection_changed(self) -> None:
        """Update the details and the footer, because another record is selected or its data changed."""
        self.post_message(self.Changed())
        self.refresh_bindings()


class CompactPanel(Panel):
    """A panel that takes only the lines that its rows need, and is hidden while it has none."""

    DEFAULT_CSS = """
    CompactPanel { display: none; min-height: 3; max-height: 20%; }
    CompactPanel:focus-within { max-height: 40%; }
    """

    class Emptied(Message):
        """The panel lost its last row while it had the focus, so the focus needs another place."""

    def show_rows(self, title: str, rows: Mapping[str, TableRow], error: RunwatchError | None) -> None:
        table = self.table
        table.show(rows)
        table.border_title = f"{title} · {len(rows):,}" if rows else title
        if error:
            table.set_notice((f"{title} can't be listed: {printable(error.message)}", "error"))
        self.styles.height = (len(rows) or 2) + 2  # with the borders
        if table.has_focus and not rows and not error:
            self.post_message(self.Emptied())
        self.display = bool(rows or error)
        self.selection_changed()

    def on_mount(self) -> None:
        self.on_descendant_blur()

    def on_descendant_focus(self) -> None:
        self.table.border_subtitle = ""

    def on_descendant_blur(self) -> None:
        hint = [(first_key("focus.next"), "primary"), (" to select", "muted")]
        self.table.border_subtitle = as_content(hint)


class Choice(NamedTuple):
    """A row of a `ChoiceList`."""

    text: str  # already made printable
    aside: list[Part]  # shown at the right edge


class ChoiceList(OptionList, can_focus=False, inherit_bindings=False, inherit_css=False):
    """Shows some of its `choices`, one to a line. It leaves the focus to the field that narrows it."""

    BINDINGS = bindings(LINES)
    COMPONENT_CLASSES = OptionList.COMPONENT_CLASSES  # not inherited without the CSS
    DEFAULT_CSS = """
    ChoiceList {
        height: 1fr;
        overflow: hidden auto;
        scrollbar-gutter: stable;
        & > .option-list--option-highlighted { background: $selection; }
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.choices: Sequence[Choice] = ()
        self._offered: Sequence[int] = ()
        self._notice: Sequence[Part] = ()

    @property
    def selected(self) -> int | None:
        """The index in `choices` of the row under the cursor."""
        return None if self.highlighted is None else self._offered[self.highlighted]

    def offer(self, indexes: Sequence[int]) -> None:
        """Show the choices that have these indexes, in this order, with the cursor on the first."""
        self._offered = indexes
        self.clear_options()
        self.add_options(_Line(partial(self.row_parts, index)) for index in indexes)
        self.highlighted = 0

    def select(self, index: int) -> None:
        self.highlighted = self._offered.index(index)

    def set_notice(self, *paragraphs: Part) -> None:
        """Set what the list says while it has no rows."""
        self._notice = paragraphs
        self.refresh()

    def row_parts(self, key: int, width: int) -> list[Part]:
        """Lay out the choice whose index is `key` in `width` cells."""
        text, aside = self.choices[key]
        return spread([(shorten(text, width - width_of(aside) - 2), "foreground")], aside, width)

    def action_step(self, rows: int) -> None:
        self.highlighted = (self.highlighted or 0) + rows

    def action_page(self, pages: int) -> None:
        self.action_step(pages * max(self.size.height - 1, 1))

    def render_line(self, y: int) -> Strip:
        if not self._offered:
            return _notice_line(self, self._notice, y)
        line = super().render_line(y)
        return _mark_cursor(self, line, active=True) if y + self.scroll_offset.y == self.highlighted else line


class _Line(Visual):
    """An option of one line. It is laid out only when it is drawn, since a history has many."""

    def __init__(self, parts: Callable[[int], list[Part]]) -> None:
        self._parts = parts

    def render_strips(
        self, width: int, height: int | None, style: Style, options: RenderOptions
    ) -> list[Strip]:
        content = as_content([(" ", ""), *self._parts(width - 1)])  # the first cell is for the cursor's bar
        return content.truncate(width).render_strips(width, 1, style, options)

    def get_optimal_width(self, rules: RulesMap, container_width: int) -> int:
        return container_width

    def get_height(self, rules: RulesMap, width: int) -> int:
        return 1


def _mark_cursor(widget: Widget, line: Strip, *, active: bool) -> Strip:
    """Return a line with the cursor's bar in its first cell, which is blank."""
    bar = as_segments([("▌", "primary" if active else "muted")], widget.app.theme_variables)
    return Strip([*Segment.apply_style(bar, next(iter(line)).style), *line.crop(1)], line.cell_length)


def _notice_line(widget: Widget, paragraphs: Sequence[Part], y: int) -> Strip:
    """Return line `y` of an empty list, which shows these paragraphs in its middle."""
    width, height = widget.size
    rows = [
        (row, role) for text, role in paragraphs for row in wrap_text(text, min(width - 2, MAX_NOTICE_WIDTH))
    ]
    index = y - max((height - len(rows)) // 2, 0)
    parts = rows[index : index + 1] if index >= 0 else []
    indent = (" " * ((width - width_of(parts)) // 2), "")
    line = Strip(as_segments([indent, *parts], widget.app.theme_variables))
    return line.adjust_cell_length(width).apply_style(widget.rich_style)
