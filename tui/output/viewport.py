"""One line in a pane, drawn no further than is needed."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from runwatch.core.model.logs import Span
from runwatch.core.model.output import OMISSION, Line, LinePage, Stream
from runwatch.core.model.units import format_size
from runwatch.tui.output import redraw
from runwatch.tui.output.pen import PLAIN, Pen, pen_after
from runwatch.tui.output.row import Row
from runwatch.tui.output.terminal import WHOLE, play

COLUMN_STEP = 256
_NOTE = Pen(attributes=frozenset({"italic", "reverse"}))

Marks = Mapping[str, list[Span]]  # where a search matches, by the text of a part


class PaneLine:
    def __init__(self, key: int, line: Line, pen: Pen) -> None:
        self.key = key  # its place in what the pane lists: all lines, or those that match
        self.line = line
        self.pen = PLAIN if line.stream is Stream.SYSTEM else pen
        self.parts = _parts(line)
        self.forget()

    def forget(self) -> None:
        """Lets go of what was drawn."""
        self._columns = 0
        self._rows: list[Row] = []
        self._row = Row("", PLAIN)

    @property
    def omission(self) -> str:
        return f"[… {format_size(self.line.omitted)} omitted …]"

    def row(self, columns: int = WHOLE) -> Row:
        """At least its first `columns` cells, and more if there are more."""
        if columns >= self._columns:
            self._columns = limit = columns + COLUMN_STEP
            self._rows = [play(self.parts[0], self.pen, limit)]
            if self.line.omitted and len(self._rows[0]) < limit:
                self._rows += [Row(" ", PLAIN), play(self.omission, _NOTE)]
                for tail in self.parts[1:]:
                    self._rows += [Row(" ", PLAIN), play(tail, PLAIN, limit)]
            self._row = Row.joined(self._rows)
        return self._row

    def marked(self, marks: Marks, start: int = 0, end: int = WHOLE) -> Iterator[Span]:
        """The columns of each match that reaches into this range of columns."""
        whole = self.row(end)
        head, tail = self._rows[0], self._rows[-1]
        places = [(head, 0), *([(tail, len(whole) - len(tail))] if len(self._rows) > 3 else [])]
        for part, (row, shift) in zip(self.parts, places, strict=False):
            spans = marks.get(part, [])
            for span in spans[bisect_right(spans, row.offset_of(start - shift), key=itemgetter(1)) :]:
                first, last = row.columns_of(*span)
                if first >= min(len(row), end - shift):
                    break
                yield shift + first, shift + last


def _parts(line: Line) -> tuple[str, ...]:
    """The two ends of a very long line are drawn apart, so that neither runs into the other."""
    if not line.omitted or not line.cut:
        return (line.text,)
    head, tail = line.text[: line.cut], line.text[line.cut + len(OMISSION) :]
    if "\r" in head and "\r" in tail.rstrip("\r"):  # a progress bar: only its last frames show
        return (tail[tail.index("\r") :],)
    return head, tail


class LineCache:
    def __init__(self) -> None:
        self.start = self.end = self.total = 0  # keys
        self.entries: list[PaneLine] = []
        self.folded = False  # lines that were drawn over are left out

    def replace(
        self, start: int, page: LinePage, *, filtered: bool, fold: bool, keep: int | None = None
    ) -> None:
        """Nothing is folded if that would hide or change the line numbered `keep`."""
        self.start, self.end, self.total = start, start + len(page.lines), page.total
        pen, drawn = pen_after(page.colors, PLAIN), None
        if fold and not filtered and redraw.redraws(page.lines):
            drawn = redraw.last_frame(page.lines, pen)
            kept = keep is not None and start <= keep < self.end and page.lines[keep - start]
            if kept and all(line != kept for line, _ in drawn):
                drawn = None
        self.folded = drawn is not None
        if drawn is None:
            drawn = [(line, PLAIN) for line in page.lines] if filtered else self._with_pens(page.lines, pen)
        held = {entry.key: entry for entry in self.entries}
        self.entries = []
        for key, (line, pen) in enumerate(drawn, start):
            entry = held.get(key := key if filtered else line.number)
            self.entries.append(
                entry if entry and (entry.line, entry.pen) == (line, pen) else PaneLine(key, line, pen)
            )
        if self.entries:
            self.start = min(start, self.entries[0].key)

    def holds(self, key: int) -> bool:
        return bool(self.entries) and self.start <= key < self.end

    def index_of(self, key: int) -> int:
        """Of the entry with that key, or else of the one before."""
        return max(bisect_right(self.entries, key, key=lambda entry: entry.key) - 1, 0)

    def _with_pens(self, lines: list[Line], pen: Pen) -> list[tuple[Line, Pen]]:
        drawn = []
        for line in lines:
            drawn.append((line, pen))
            pen = pen_after(line.text, pen)
        return drawn


TAIL_MARGIN = 20
OMITTED_NOTE = 20  # columns that it covers at the right edge
MOST_LINES = 2000  # read at once, to get past a display that redraws itself


class ScreenRow(NamedTuple):
    """One row of the screen."""

    entry: PaneLine
    nth: int  # among the rows of a wrapped line
    start: int  # columns of the line
    end: int


class Viewport:
    def __init__(self) -> None:
        self.width = self.height = 0
        self.wrap = False
        self.reset()

    def reset(self) -> None:
        self.window = LineCache()
        self.following = True
        self.top = self.skip = self.column = 0  # the first line's key, its rows above the top, the left edge
        self.rows: list[ScreenRow] = []  # they stay as they were until the lines for a new place arrive
        self.seen: int | None = 0  # lines past this one came while it was paused
        self._spread = 1

    @property
    def new_lines(self) -> int:
        return 0 if self.following or self.seen is None else max(self.window.total - self.seen, 0)

    @property
    def at_end(self) -> bool:
        return self._has_end() and (not self.rows or self.rows[-1] == next(self._backward_from_end(), None))

    def wanted(self, *, stale: bool) -> tuple[int, int] | None:
        """The first line to read (negative: from the end) and how many, if any are needed."""
        window = self.window
        if not self.height or (self._suffices() and not stale):
            return None
        if self.following:
            count = min((self.height + TAIL_MARGIN) * self._spread, MOST_LINES)
            return -count, count
        margin = min(self.height * self._spread, MOST_LINES // 3)
        steady = window.folded and self._suffices()  # another start would number its rows anew
        return (window.start if steady else max(self.top - margin, 0)), 3 * margin

    def received(self) -> None:
        if not self.window.folded:
            self._spread = 1
        if self.window.start >= self.window.total:  # the place is past the end
            self.following = True
        self.lay_out()
        if self.window.folded and not self._suffices():
            self._spread *= 4

    def lay_out(self) -> None:
        window = self.window
        if not window.total:
            self.rows = []
        elif self._has_end() and (self.following or self.top >= window.total):
            self._settle(list(islice(self._backward_from_end(), self.height))[::-1])
        elif not self.following and window.holds(self.top):
            rows = list(islice(self._forward(window.index_of(self.top), self.skip), self.height))
            if len(rows) < self.height and self._has_end():
                rows = list(islice(self._backward_from_end(), self.height))[::-1]
            self._settle(rows)

    def scroll(self, rows: int) -> None:
        """Past the lines that are held, a line is taken to be one row."""
        window = self.window
        if self.following and not self._has_end():
            self.top, self.skip = max(window.total - self.height, 0), 0
        self.following = False
        if not window.holds(self.top):
            return self.jump(self.top + rows)
        index = window.index_of(self.top)
        walk = self._forward(index, self.skip + 1) if rows > 0 else self._backward(index, self.skip)
        passed = list(islice(walk, abs(rows)))
        if (beyond := abs(rows) - len(passed)) and (window.end < window.total if rows > 0 else window.start):
            return self.jump(window.end - 1 + beyond if rows > 0 else window.start - beyond)
        if passed:
            self.top, self.skip = passed[-1].entry.key, passed[-1].nth
        return self.lay_out()

    def jump(self, key: int) -> None:
        self.following = False
        self.top, self.skip = max(min(key, self.window.total), 0), 0
        self.lay_out()

    def follow(self) -> None:
        self.following = True
        self.lay_out()

    def reveal(self, entry: PaneLine, start: int, end: int) -> None:
        """Brings these columns of a line that is held into sight, with some lines above."""
        clear = self.width - (OMITTED_NOTE if entry.line.omitted else 1)
        if not self.wrap and not self.column <= start <= end < self.column + clear:
            self.column = 0 if end < clear else max(start - self.width // 3, 0)
        nth = max(row.nth for row in self._rows_of(entry) if row.start <= start or not row.nth)
        self.lay_out()
        if not any(row.entry is entry and row.nth == nth for row in self.rows):
            above = islice(self._backward(self.window.index_of(entry.key), nth), self.height // 3)
            self.top, self.skip = min([(entry.key, nth), *((row.entry.key, row.nth) for row in above)])
            self.lay_out()

    def _settle(self, rows: list[ScreenRow]) -> None:
        self.rows = rows
        if rows:
            self.top, self.skip = rows[0].entry.key, rows[0].nth
            everything = self.following or self.seen is None
            self.seen = self.window.total if everything else max(self.seen or 0, rows[-1].entry.key + 1)

    def _has_end(self) -> bool:
        return self.window.end >= self.window.total

    def _suffices(self) -> bool:
        window = self.window
        if not (self._has_end() if self.following else window.holds(self.top) or not window.total):
            return False
        whole = self._has_end() and not window.start
        return len(self.rows) >= self.height or whole or self.height * self._spread >= MOST_LINES

    def _rows_of(self, entry: PaneLine) -> list[ScreenRow]:
        if not self.wrap:
            return [ScreenRow(entry, 0, self.column, self.column + self.width)]
        starts = entry.row().breaks(max(self.width, 2))
        ends = [*starts[1:], starts[-1] + self.width]
        return [ScreenRow(entry, nth, *columns) for nth, columns in enumerate(zip(starts, ends, strict=True))]

    def _forward(self, index: int, skip: int) -> Iterator[ScreenRow]:
        for entry in self.window.entries[index:]:
            yield from self._rows_of(entry)[skip:]
            skip = 0

    def _backward(self, index: int, before: int | None) -> Iterator[ScreenRow]:
        for entry in reversed(self.window.entries[: index + 1]):
            yield from reversed(self._rows_of(entry)[:before])
            before = None

    def _backward_from_end(self) -> Iterator[ScreenRow]:
        return self._backward(len(self.window.entries) - 1, None)
