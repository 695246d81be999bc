"""Prints records for people: as a table, or one at a time as labelled lines.

Every text is made printable here, and none is read as markup. Rich is imported only once there is a table
to print, since it takes longer to load than a command such as `logs` takes to run.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from runwatch.cli import console
from runwatch.core.model.columns import fit_columns
from runwatch.core.model.descriptions import Detail, ms_between
from runwatch.core.model.display import printable
from runwatch.core.model.units import DAY, HOUR, MINUTE, SECOND

GAP = 2
# In a pipe, one long value must not push every other row's later columns out of sight.
WIDEST_PADDING = 60
# The styles of `console` that Rich knows by another name.
_RICH_STYLES = {"orange": "color(208)", "purple": "magenta", "pink": "color(212)"}


class Cell(NamedTuple):
    text: str
    style: console.Style | None = None


class Column(NamedTuple):
    """A column of a table, and how it gives way on a narrow terminal."""

    title: str
    min_width: int | None = None  # it may be shortened to this; with None, never
    optional: bool = False  # it is left out where the others would not fit beside it


Row = Sequence[str | Cell | None]


class Table:
    """A table whose rows may come in batches. Later ones line up with the first as far as they can.

    A column with no title and no values is left out.
    """

    def __init__(self, *columns: Column) -> None:
        self._columns = columns
        self._widths = [0] * len(columns)

    def print(self, rows: Iterable[Row]) -> None:
        """Print rows at once, after the headings if they are the first."""
        from rich.cells import cell_len

        cells = [[_printable_cell(value) for value in row] for row in rows]
        if not cells:
            return
        if not any(self._widths):
            cells.insert(0, [Cell(column.title, "bold") for column in self._columns])
        for at, width in enumerate(self._widths):
            self._widths[at] = max(width, *(cell_len(row[at].text) for row in cells))
        widths = {at: width for at, width in enumerate(self._widths) if width}
        if room := console.terminal_width():
            lines = _lines_for_terminal(cells, self._fit(widths, room))
        else:
            lines = _lines_for_pipe(cells, widths)
        console.print_line("\n".join(line.rstrip() for line in lines))

    def _fit(self, widths: dict[int, int], room: int) -> dict[int, int]:
        """Return the width of each column that is shown on a terminal, by its position."""
        columns = list(enumerate(self._columns))
        minimums = {at: column.min_width for at, column in columns if column.min_width}
        drop_order = [at for at, column in reversed(columns) if column.optional]
        return fit_columns(widths, room, gap=GAP, minimums=minimums, drop_order=drop_order)


def _lines_for_terminal(rows: list[list[Cell]], widths: dict[int, int]) -> list[str]:
    """Have Rich draw the rows in colour, with each value shortened to its column's width."""
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    def styled(cell: Cell, width: int) -> Text:
        text = cell.text[: 8 * width]  # a command can be a megabyte long
        return Text.assemble((text, _RICH_STYLES.get(cell.style or "", cell.style or "")))

    table = RichTable.grid(padding=(0, GAP))
    for width in widths.values():
        table.add_column(width=width, no_wrap=True, overflow="ellipsis")
    for row in rows:
        table.add_row(*(styled(row[at], width) for at, width in widths.items()))
    screen = Console(
        width=sum(widths.values()) + GAP * len(widths),
        height=len(rows),
        color_system="256" if console.uses_color() else None,
    )
    with screen.capture() as captured:
        screen.print(table)
    return captured.get().splitlines()


def _lines_for_pipe(rows: list[list[Cell]], widths: dict[int, int]) -> list[str]:
    """Pad the rows for a script to read. A table of Rich's can't let a value be wider than its column."""
    from rich.cells import cell_len

    def padded(text: str, width: int) -> str:
        return text + " " * (min(width, WIDEST_PADDING) - cell_len(text))

    return [(" " * GAP).join(padded(row[at].text, width) for at, width in widths.items()) for row in rows]


def _printable_cell(value: str | Cell | None) -> Cell:
    text, style = value if isinstance(value, Cell) else (value or "", None)
    return Cell(printable(text), style)


def detail_cell(detail: Detail) -> Cell:
    """Return a detail's text as a cell, in the colour of its role."""
    return Cell(detail.text or "", console.role_style(detail.role))


def print_details(details: Iterable[Detail]) -> None:
    """Print each label and its whole text on a line. Those with no text are left out."""
    shown = [detail for detail in details if detail.text]
    indent = max(len(detail.label) for detail in shown) + GAP
    for detail in shown:
        value = console.styled(*_printable_cell(detail_cell(detail)))
        console.print_line(console.styled(detail.label.ljust(indent), "dim") + value)


def local_time(moment: datetime, *, year: bool = True) -> str:
    """Format a time in the caller's zone, to the second."""
    return moment.astimezone().strftime("%Y-" * year + "%m-%d %H:%M:%S")


def ago(moment: datetime) -> str:
    """Say how long ago a time was, in its largest unit, as `3h ago`."""
    ms = max(ms_between(moment, datetime.now(UTC)), 0)
    units = ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"))
    unit, name = next((pair for pair in units if ms >= pair[0]), (SECOND, "s"))
    return f"{ms // unit}{name} ago"
