"""Which rows of which lines a pane shows, and the few lines that it holds in memory for that.

A line's key is its place in what the pane lists: its number, or in a filter its index among the matches.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from runwatch.core.model.logs import Span
from runwatch.core.model.output import OMISSION, Line, LinePage, Stream
from runwatch.core.model.terminal import ALL_COLUMNS, PLAIN, Cells, Pen, join_cells, pen_after, play_line
from runwatch.core.model.units import format_size
from runwatch.tui.output import redraw
from runwatch.tui.output.row import Row

COLUMN_STEP = 256  # how much further than asked a line is played, to spare replays
TAIL_MARGIN = 20  # lines fetched beyond the screen while following
OMITTED_NOTE_WIDTH = 20  # the columns that a long line's note covers at the right edge
MAX_LINES = 2000  # the most that are read at once, to get past a display that redraws itself

_NOTE = Pen(attributes=frozenset({"italic", "reverse"}))

MatchSpans = Mapping[str, list[Span]]  # where a search matches, by the text of a line or of one of its ends


class LineEntry:
    """A line in the cache, which is played only as far to the right as has been needed."""

    def __init__(self, key: int, line: Line, pen: Pen) -> None:
        self.key = key
        self.line = line
        self.pen = PLAIN if line.stream is Stream.SYSTEM else pen
        self.parts = _parts(line)
        self.release()

    def release(self) -> None:
        """Free the cells that were played."""
        self._columns = 0
        self._pieces: list[Cells] = []
        self._row = Row(Cells("", PLAIN))
        self._ends: tuple[Row, ...] = ()  # its first and last parts, played apart

    @property
    def omission(self) -> str:
        return f"[… {format_size(self.line.omitted)} omitted …]"

    def row(self, columns: int = ALL_COLUMNS) -> Row:
        """Return the line on cells: more than its first `columns`, if it has more."""
        if columns >= self._columns:
            self._columns = limit = columns + COLUMN_STEP
            self._pieces = [play_line(self.parts[0], self.pen, limit)]
            if self.line.omitted and len(self._pieces[0].characters) < limit:
                self._pieces += [Cells(" ", PLAIN), play_line(self.omission, _NOTE)]
                for tail in self.parts[1:]:
                    self._pieces += [Cells(" ", PLAIN), play_line(tail, PLAIN, limit)]
            self._row = Row(join_cells(self._pieces))
            self._ends = (
                (self._row,) if len(self._pieces) == 1 else (Row(self._pieces[0]), Row(self._pieces[-1]))
            )
        return self._row

    def match_columns(
        self, match_spans: MatchSpans, start: int = 0, end: int = ALL_COLUMNS
    ) -> Iterator[Span]:
        """Yield the columns of each match that reaches into a range of columns."""
        whole = self.row(end)
        head, tail = self._ends[0], self._ends[-1]
        places = [(head, 0), *([(tail, len(whole) - len(tail))] if len(self._pieces) > 3 else [])]
        for part, (row, shift) in zip(self.parts, places, strict=False):
            spans = match_spans.get(part, [])
            for span in spans[bisect_right(spans, row.offset_of(start - shift), key=itemgetter(1)) :]:
                first, last = row.columns_of(*span)
                if first >= min(len(row), end - shift):
                    break
                yield shift + first, shift + last


def _parts(line: Line) -> tuple[str, ...]:
    """Return the texts to play. A very long line's two ends are apart, so neither runs into the other."""
    if not line.omitted or not line.cut:
        return (line.text,)
    head, tail = line.text[: line.cut], line.text[line.cut + len(OMISSION) :]
    if "\r" in head and "\r" in tail.rstrip("\r"):  # a progress bar: only its last frames show
        return (tail[tail.index("\r") :],)
    return head, tail


class LineCache:
    """The lines that a pane holds: those in sight, and a margin around them."""

    def __init__(self) -> None:
        self.start = self.end = self.total = 0  # it holds the keys from `start` up to `end`
        self.entries: list[LineEntry] = []
        self.folded = False  # whether lines that were drawn over are left out

    def replace(
        self, start: int, page: LinePage, *, filtered: bool, fold: bool, keep: int | None = None
    ) -> None:
        """Hold a new page, reusing the entries that have not changed.

        With `fold`, a display that redraws itself is collapsed to its last frame, unless that would hide or
        change the line numbered `keep`.
        """
        self.start, self.end, self.total = start, start + len(page.lines), page.total
        pen, drawn = pen_after(page.colors, PLAIN), None
        if fold and not filtered and any(map(redraw.redraws, page.lines)):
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
                entry if entry and (entry.line, entry.pen) == (line, pen) else LineEntry(key, line, pen)
            )
        if self.entries:
            self.start = min(start, self.entries[0].key)

    def holds(self, key: int) -> bool:
        return bool(self.entries) and self.start <= key < self.end

    def index_of(self, key: int) -> int:
        """Return the index of the entry with this key, or of the one before if it was folded away."""
        return max(bisect_right(self.entries, key, key=lambda entry: entry.key) - 1, 0)

    def _with_pens(self, lines: list[Line], pen: Pen) -> list[tuple[Line, Pen]]:
        drawn = []
        for line in lines:
            drawn.append((line, pen))
            pen = pen_after(line.text, pen)
        return drawn


class ScreenRow(NamedTuple):
    """One row of the screen, which shows a range of a line's columns."""

    entry: LineEntry
    nth: int  # its place among the rows of a wrapped line
    start: int
    end: int


class Viewport:
    """A pane's position in a log, and the screen rows that follow from it."""

    def __init__(self) -> None:
        self.width = self.height = 0
        self.wrap = False
        self.reset()

    def reset(self) -> None:
        self.cache = LineCache()
        self.following = True
        self.top = 0  # the key of the first line in sight
        self.skip = 0  # how many of that line's wrapped rows are above the screen
        self.column = 0  # the first column in sight
        self.rows: list[ScreenRow] = []  # they stay as they were until the lines for a new place arrive
        self.seen: int | None = 0  # lines past this one came while it was paused
        self._read_ahead = 1  # a factor, which grows while folded lines leave too few rows

    @property
    def new_lines(self) -> int:
        """How many lines have come since the pane was paused, and have not been seen."""
        return 0 if self.following or self.seen is None else max(self.cache.total - self.seen, 0)

    @property
    def at_end(self) -> bool:
        return self._has_end() and (not self.rows or self.rows[-1] == next(self._backward_from_end(), None))

    def wanted(self, *, stale: bool) -> tuple[int, int] | None:
        """Return the first line to fetch and how many, if any. A negative line counts from the end."""
        cache = self.cache
        if not self.height or (self._has_enough() and not stale):
            return None
        if self.following:
            count = min((self.height + TAIL_MARGIN) * self._read_ahead, MAX_LINES)
            return -count, count
        margin = min(self.height * self._read_ahead, MAX_LINES // 3)
        steady = cache.folded and self._has_enough()  # another start would number its rows anew
        return (cache.start if steady else max(self.top - margin, 0)), 3 * margin

    def received(self) -> None:
        """Lay out after the cache has been given a new page."""
        if not self.cache.folded:
            self._read_ahead = 1
        if self.cache.start >= self.cache.total:  # the place is past the end
            self.following = True
        self.lay_out()
        if self.cache.folded and not self._has_enough():
            self._read_ahead *= 4

    def lay_out(self) -> None:
        """Work out the screen rows, if the cache holds the lines for this position."""
        cache = self.cache
        if not cache.total:
            self.rows = []
        elif self._has_end() and (self.following or self.top >= cache.total):
            self._set_rows(list(islice(self._backward_from_end(), self.height))[::-1])
        elif not self.following and cache.holds(self.top):
            rows = list(islice(self._forward(cache.index_of(self.top), self.skip), self.height))
            if len(rows) < self.height and self._has_end():
                rows = list(islice(self._backward_from_end(), self.height))[::-1]
            self._set_rows(rows)

    def scroll(self, rows: int) -> None:
        """Scroll by screen rows. Beyond the cache, each line is taken to be one row."""
        cache = self.cache
        if self.following and not self._has_end():
            self.top, self.skip = max(cache.total - self.height, 0), 0
        self.following = False
        if not cache.holds(self.top):
            return self.jump(self.top + rows)
        index = cache.index_of(self.top)
        walk = self._forward(index, self.skip + 1) if rows > 0 else self._backward(index, self.skip)
        passed = list(islice(walk, abs(rows)))
        if (beyond := abs(rows) - len(passed)) and (cache.end < cache.total if rows > 0 else cache.start):
            return self.jump(cache.end - 1 + beyond if rows > 0 else cache.start - beyond)
        if passed:
            self.top, self.skip = passed[-1].entry.key, passed[-1].nth
        return self.lay_out()

    def jump(self, key: int) -> None:
        self.following = False
        self.top, self.skip = max(min(key, self.cache.total), 0), 0
        self.lay_out()

    def follow(self) -> None:
        self.following = True
        self.lay_out()

    def reveal(self, entry: LineEntry, start: int, end: int) -> None:
        """Bring some columns of a cached line into sight, with a few lines above it."""
        clear = self.width - (OMITTED_NOTE_WIDTH if entry.line.omitted else 1)
        if not self.wrap and not self.column <= start <= end < self.column + clear:
            self.column = 0 if end < clear else max(start - self.width // 3, 0)
        nth = max(row.nth for row in self._rows_of(entry) if row.start <= start or not row.nth)
        self.lay_out()
        if not any(row.entry is entry and row.nth == nth for row in self.rows):
            above = islice(self._backward(self.cache.index_of(entry.key), nth), self.height // 3)
            self.top, self.skip = min([(entry.key, nth), *((row.entry.key, row.nth) for row in above)])
            self.lay_out()

    def _set_rows(self, rows: list[ScreenRow]) -> None:
        self.rows = rows
        if rows:
            self.top, self.skip = rows[0].entry.key, rows[0].nth
            everything = self.following or self.seen is None
            self.seen = self.cache.total if everything else max(self.seen or 0, rows[-1].entry.key + 1)

    def _has_end(self) -> bool:
        return self.cache.end >= self.cache.total

    def _has_enough(self) -> bool:
        """Return whether the cache fills the screen at this position, or as nearly as it can."""
        cache = self.cache
        if not (self._has_end() if self.following else cache.holds(self.top) or not cache.total):
            return False
        whole = self._has_end() and not cache.start
        return len(self.rows) >= self.height or whole or self.height * self._read_ahead >= MAX_LINES

    def _rows_of(self, entry: LineEntry) -> list[ScreenRow]:
        if not self.wrap:
            return [ScreenRow(entry, 0, self.column, self.column + self.width)]
        starts = entry.row().wrap_points(max(self.width, 2))
        ends = [*starts[1:], starts[-1] + self.width]
        return [ScreenRow(entry, nth, *columns) for nth, columns in enumerate(zip(starts, ends, strict=True))]

    def _forward(self, index: int, skip: int) -> Iterator[ScreenRow]:
        for entry in self.cache.entries[index:]:
            yield from self._rows_of(entry)[skip:]
            skip = 0

    def _backward(self, index: int, before: int | None) -> Iterator[ScreenRow]:
        for entry in reversed(self.cache.entries[: index + 1]):
            yield from reversed(self._rows_of(entry)[:before])
            before = None

    def _backward_from_end(self) -> Iterator[ScreenRow]:
        return self._backward(len(self.cache.entries) - 1, None)
