"""A played line's cells, as the pane measures, wraps and paints them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, groupby

from rich.color import Color as RichColor
from rich.segment import Segment
from rich.style import Style

from runwatch.core.model.terminal import EMOJI_SELECTOR, JOINER, Cells, Color, Pen

Overlay = tuple[int, int, Style]  # a style that is laid over the cells from one column up to another


class Row:
    """One line of output on cells. Columns count cells, and offsets count the characters of `text()`."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self._pens = cells
        self._wrapped: tuple[int, list[int]] = (0, [])  # the last width that was asked for, and its answer

    def __len__(self) -> int:
        return len(self.cells)

    def text(self, start: int = 0, end: int | None = None) -> str:
        """Return the text in a range of columns."""
        return "".join(self.cells[self.character_at(start) : end])

    def character_at(self, column: int) -> int:
        """Return the first column of the character that covers this column."""
        while 0 < column < len(self) and not self.cells[column]:
            column -= 1
        return column

    def columns_of(self, start: int, end: int) -> tuple[int, int]:
        """Return the range of columns that shows a range of offsets."""
        if isinstance(self.cells, str):
            return start, end
        last = bisect_left(self._end_offsets, end) + 1
        while last < len(self) and not self.cells[last]:
            last += 1
        return bisect_right(self._end_offsets, start), last

    def offset_of(self, column: int) -> int:
        """Return the offset of the character in a column."""
        column = min(self.character_at(max(column, 0)), len(self))
        return column if isinstance(self.cells, str) or not column else self._end_offsets[column - 1]

    def wrap_points(self, width: int) -> list[int]:
        """Return the column at which each screen row begins when wrapped. A wide character is never cut."""
        if self._wrapped[0] != width:
            starts = [0]
            while (start := starts[-1] + width) < len(self):
                whole = self.character_at(start)
                starts.append(whole if whole > starts[-1] and self.cells[whole] != "\t" else start)
            self._wrapped = (width, starts)
        return self._wrapped[1]

    def segments(self, start: int, end: int, overlays: Iterable[Overlay] = ()) -> list[Segment]:
        """Return a range of columns as styled text."""
        glyphs = self._glyphs(start, end)
        if isinstance(self._pens, list):
            styles = list(map(_style, self._pens[start:end]))
        else:
            styles = [_style(self._pens)] * len(glyphs)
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
    def _end_offsets(self) -> list[int]:
        return list(accumulate(map(len, self.cells)))

    def _glyphs(self, start: int, end: int) -> Sequence[str]:
        """Return what to paint in each column. Spaces stand for tabs and for cut wide characters."""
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
            elif len(glyph) > 1:
                # Rich would count a stray selector as a second cell, and the cell after a joiner as none.
                is_wide = at + 1 < len(glyphs) and not glyphs[at + 1]
                glyphs[at] = (glyph if is_wide else glyph.replace(EMOJI_SELECTOR, "")).rstrip(JOINER)
        return glyphs


@lru_cache(1024)
def _style(pen: Pen) -> Style:
    colors = Style(color=_rich_color(pen.color), bgcolor=_rich_color(pen.background))
    return colors + Style.parse(" ".join(pen.attributes) or "none")


def _rich_color(color: Color | None) -> RichColor | None:
    if color is None:
        return None
    return RichColor.from_ansi(color) if isinstance(color, int) else RichColor.from_rgb(*color)
