"""A line as a terminal would hold it: a character and a pen for each cell."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, groupby

from rich.segment import Segment
from rich.style import Style

from runwatch.tui.output.pen import Pen, style_of

Overlay = tuple[int, int, Style]  # from a column, up to a column


class Row:
    def __init__(self, cells: Sequence[str], pens: list[Pen] | Pen) -> None:
        self.cells = cells  # the rest of a wide character, or of a tab, is ""
        self._pens = pens
        self._breaks: tuple[int, list[int]] = (0, [])

    def __len__(self) -> int:
        return len(self.cells)

    @classmethod
    def joined(cls, rows: Sequence["Row"]) -> "Row":
        if len(rows) == 1:
            return rows[0]
        cells: list[str] = []
        pens: list[Pen] = []
        for row in rows:
            cells += row.cells
            pens += row._pens if isinstance(row._pens, list) else [row._pens] * len(row)
        return cls(cells, pens)

    def text(self, start: int = 0, end: int | None = None) -> str:
        return "".join(self.cells[self.character_at(start) : end])

    def character_at(self, column: int) -> int:
        """The column where the character that covers this one begins."""
        while 0 < column < len(self) and not self.cells[column]:
            column -= 1
        return column

    def columns_of(self, start: int, end: int) -> tuple[int, int]:
        """Those that show a range of the characters of `text()`."""
        if isinstance(self.cells, str):
            return start, end
        last = bisect_left(self._ends, end) + 1
        while last < len(self) and not self.cells[last]:
            last += 1
        return bisect_right(self._ends, start), last

    def offset_of(self, column: int) -> int:
        """How many characters of `text()` come before the one in that column."""
        column = min(self.character_at(max(column, 0)), len(self))
        return column if isinstance(self.cells, str) or not column else self._ends[column - 1]

    def breaks(self, width: int) -> list[int]:
        """Where each row begins when it is wrapped. A wide character is never cut."""
        if self._breaks[0] != width:
            starts = [0]
            while (start := starts[-1] + width) < len(self):
                whole = self.character_at(start)
                starts.append(whole if whole > starts[-1] and self.cells[whole] != "\t" else start)
            self._breaks = (width, starts)
        return self._breaks[1]

    def segments(self, start: int, end: int, overlays: Iterable[Overlay] = ()) -> list[Segment]:
        glyphs = self._glyphs(start, end)
        if isinstance(self._pens, list):
            styles = list(map(style_of, self._pens[start:end]))
        else:
            styles = [style_of(self._pens)] * len(glyphs)
        for first, last, overlay in overlays:
            covered = slice(max(self.character_at(first) - start, 0), max(last - start, 0))
            styles[covered] = [style + overlay for style in styles[covered]]
        segments, at = [], 0
        for _, alike in groupby(styles, id):
            count = len(list(alike))
            segments.append(Segment("".join(glyphs[at : at + count]), styles[at]))
            at += count
        return segments

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(map(len, self.cells)))

    def _glyphs(self, start: int, end: int) -> Sequence[str]:
        """Spaces stand for tabs, and for a wide character that an edge cuts."""
        if isinstance(self.cells, str):
            return self.cells[start:end]
        glyphs = list(self.cells[start:end])
        if glyphs and end < len(self) and not self.cells[end]:
            glyphs[max(self.character_at(end) - start, 0)] = "\t"
        blank = True
        for at, glyph in enumerate(glyphs):
            blank = glyph == "\t" or (blank and not glyph)
            if blank:
                glyphs[at] = " "
        return glyphs
