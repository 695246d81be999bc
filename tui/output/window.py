"""The few lines of a log that a pane holds: those in sight, and a margin around them."""

from textual.strip import Strip

from runwatch.core.model.output import Line, LinePage, Stream
from runwatch.tui.output import terminal
from runwatch.tui.output.pen import PLAIN, Pen, pen_after

COLUMN_STEP = 256


class Window:
    def __init__(self) -> None:
        self.total = 0
        self.lines: dict[int, Line] = {}
        self._pens: dict[int, Pen] = {}
        self._drawn: dict[tuple[str, Pen, int], Strip] = {}

    def replace(self, page: LinePage) -> None:
        self.total = page.total
        held, pens = self.lines, self._pens
        self.lines = {line.number: line for line in page.lines}
        # Colours carry over from line to line, but not from before the lines that were ever held.
        pen = self._pens.get(page.lines[0].number, PLAIN) if page.lines else PLAIN
        self._pens = {}
        for line in page.lines:
            self._pens[line.number] = pen
            unchanged = held.get(line.number) == line and pens[line.number] == pen
            pen = (unchanged and pens.get(line.number + 1)) or pen_after(line.text, pen)
        texts = {line.text for line in page.lines}
        self._drawn = {key: strip for key, strip in self._drawn.items() if key[0] in texts}

    def holds(self, start: int, end: int) -> bool:
        start, end = max(start, 0), min(end, self.total)
        return start >= end or (start in self.lines and end - 1 in self.lines)

    def drawn(self, line: Line, columns: int) -> Strip:
        """At least its first `columns` cells, and one more if there are more."""
        pen = PLAIN if line.stream is Stream.SYSTEM else self._pens[line.number]
        key = (line.text, pen, (columns // COLUMN_STEP + 1) * COLUMN_STEP)
        if key not in self._drawn:
            if len(self._drawn) > 2 * len(self.lines):
                self._drawn.clear()
            self._drawn[key] = Strip(terminal.draw(*key))
        return self._drawn[key]
