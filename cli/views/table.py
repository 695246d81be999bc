"""Aligned columns that fit the terminal. Without a terminal, nothing is cut."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runwatch.cli import console
from runwatch.core.model.display import printable

GAP = "  "
# One long value must not push every other row's later columns out of sight.
WIDEST_PADDING = 60


class Cell(NamedTuple):
    text: str
    style: console.Style | None = None


class Column(NamedTuple):
    title: str
    least: int | None = None  # it may be cut to this width; with None, never
    optional: bool = False  # it is left out where the others would not fit beside it


Row = Sequence[str | Cell | None]


class Table:
    """Rows may come in batches: later ones line up with the first as far as they can.

    A column with no title and no values is left out.
    """

    def __init__(self, *columns: Column) -> None:
        self._columns = columns
        self._widths = [0] * len(columns)

    def print(self, rows: Iterable[Row]) -> None:
        cells = [[_cell(value) for value in row] for row in rows]
        if not cells:
            return
        if not any(self._widths):
            cells.insert(0, [Cell(column.title, "bold") for column in self._columns])
        for at in range(len(self._columns)):
            self._widths[at] = max(self._widths[at], *(width(row[at].text) for row in cells))
        room = console.terminal_width()
        widths = (
            self._fitted(room)
            if room
            else {at: min(n, WIDEST_PADDING) for at, n in enumerate(self._widths) if n}
        )
        console.print_line("\n".join(_line(row, widths, cut=bool(room)) for row in cells))

    def _fitted(self, room: int) -> dict[int, int]:
        """The width of each column that is shown."""
        least = {at: min(n, self._columns[at].least or n) for at, n in enumerate(self._widths) if n}
        for at in reversed(list(least)):
            if _total(least) > room and self._columns[at].optional:
                del least[at]
        widths = {at: min(self._widths[at], max(room, least[at])) for at in least}
        while _total(widths) > room and (loose := [at for at in widths if widths[at] > least[at]]):
            widths[max(loose, key=widths.__getitem__)] -= 1
        return widths


def print_fields(fields: Iterable[tuple[str, str | Cell | None]]) -> None:
    """A name and its value on each line, in full. Empty ones are left out."""
    shown = [(name, cell) for name, value in fields if (cell := _cell(value)).text]
    widest = max(len(name) for name, _ in shown)
    for name, cell in shown:
        console.print_line(console.styled(name.ljust(widest), "dim") + GAP + console.styled(*cell))


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _cell(value: str | Cell | None) -> Cell:
    text, style = value if isinstance(value, Cell) else (value or "", None)
    return Cell(printable(text), style)


def _total(widths: dict[int, int]) -> int:
    return sum(widths.values()) + len(GAP) * (len(widths) - 1)


def _line(row: Sequence[Cell], widths: dict[int, int], *, cut: bool) -> str:
    parts = []
    for at, room in widths.items():
        text = _cut(row[at].text, room) if cut else row[at].text
        parts.append(console.styled(text, row[at].style) + " " * (room - width(text)))
    return GAP.join(parts).rstrip()


def _cut(text: str, room: int) -> str:
    if width(text) <= room:
        return text
    text = text[: 2 * room]
    while width(text) >= room:
        text = text[:-1]
    return text + "…"
