"""The few lines of a log that a pane holds: those in sight, and a margin around them."""

from bisect import bisect_right

from runwatch.core.model.output import Line, LinePage
from runwatch.tui.output import frames
from runwatch.tui.output.entry import Entry
from runwatch.tui.output.pen import PLAIN, Pen, pen_after


class Window:
    def __init__(self) -> None:
        self.start = self.end = self.total = 0  # keys
        self.entries: list[Entry] = []
        self.folded = False  # lines that were drawn over are left out

    def replace(
        self, start: int, page: LinePage, *, filtered: bool, fold: bool, keep: int | None = None
    ) -> None:
        """Nothing is folded if that would hide or change the line numbered `keep`."""
        self.start, self.end, self.total = start, start + len(page.lines), page.total
        pen, drawn = pen_after(page.colors, PLAIN), None
        if fold and not filtered and frames.redraws(page.lines):
            drawn = frames.last_frame(page.lines, pen)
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
                entry if entry and (entry.line, entry.pen) == (line, pen) else Entry(key, line, pen)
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
