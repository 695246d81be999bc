"""One line in a pane, drawn no further than is needed."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from operator import itemgetter

from runwatch.core.model.logs import Span
from runwatch.core.model.output import OMISSION, Line, Stream
from runwatch.core.model.units import format_size
from runwatch.tui.output.pen import PLAIN, Pen
from runwatch.tui.output.row import Row
from runwatch.tui.output.terminal import WHOLE, play

COLUMN_STEP = 256
_NOTE = Pen(attributes=frozenset({"italic", "reverse"}))

Marks = Mapping[str, list[Span]]  # where a search matches, by the text of a part


class Entry:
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
