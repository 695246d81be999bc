"""Plays one line of output as a terminal would, and keeps only the characters and colours left on the row.

Nothing else comes out, so output can never act on the user's own terminal.
"""

import re

from rich.cells import get_character_cell_size, split_graphemes
from rich.segment import Segment

from runwatch.core.model.output import CHANGES_ROW, TOKEN
from runwatch.tui.output.pen import PLAIN, SGR, Pen, changed
from runwatch.tui.output.row import Row

TAB = 8
WIDEST_MOVE = 1000  # the cursor stops here, as at a terminal's edge
MOST_PER_CELL = 16  # code points: enough for any emoji, and a bound on stacked accents
WHOLE = 1 << 20  # more columns than any line that is read has

_TOKEN = re.compile(TOKEN)
_CHANGES_ROW = re.compile(CHANGES_ROW)
_GOES_BACK = re.compile(r"[\r\x08]|(?:\x1b\[|\x9b)[0-9]*[DGK`]")


def draw(text: str, pen: Pen, columns: int) -> list[Segment]:
    """The first `columns` cells of the row."""
    return play(text, pen, columns).segments(0, columns)


def play(text: str, pen: Pen, columns: int = WHOLE) -> Row:
    """At least the first `columns` cells. What the line writes on other rows is set side by side."""
    if text.isascii() and text.isprintable():
        return Row(text, pen)
    rows: list[Row] = []
    for part in _CHANGES_ROW.split(text):
        cursor = _Cursor(pen, columns)
        row, pen = cursor.play(part.rstrip("\r")), cursor.pen
        if row:
            rows += [Row(" ", PLAIN), row]
            if (columns := columns - len(row) - 1) <= 0:
                break
    return Row.joined(rows[1:])


class _Cursor:
    def __init__(self, pen: Pen, columns: int) -> None:
        self.pen = pen
        self._at = 0
        self._columns = columns
        self._cells: list[str] = []
        self._pens: list[Pen] = []

    def play(self, text: str) -> Row:
        goes_back = _GOES_BACK.search(text)
        for token in _TOKEN.finditer(text):
            if token.lastgroup == "text":
                self._write(token[0])
            elif token.lastgroup == "control":
                self._control(token[0])
            elif token.lastgroup == "sequence":
                if colors := SGR.fullmatch(token[0]):
                    self.pen = changed(self.pen, colors[1])
                elif re.fullmatch("[0-9]{0,9}", token["parameters"]):
                    self._command(token["final"], int(token["parameters"] or 0))
            if len(self._cells) >= self._columns and not goes_back:
                break
        return Row(self._cells, self._pens)

    def _write(self, text: str) -> None:
        room = max(self._columns - self._at, 0)
        if text.isascii() or all(get_character_cell_size(character) == 1 for character in set(text)):
            self._put(self._at, list(text[:room]), self.pen)
            self._at += len(text)
            return
        shown = text[: room * MOST_PER_CELL]
        cells: list[str] = []
        for start, end, width in split_graphemes(shown)[0]:
            # A joiner at the end would swallow the next character when the row is measured.
            grapheme = shown[start:end][:MOST_PER_CELL].rstrip("\u200d")
            if width:
                cells += [grapheme, *[""] * (width - 1)]
            elif "\u200d" not in grapheme:
                self._accent(grapheme.replace("\ufe0f", ""))
        self._put(self._at, cells, self.pen)
        self._at += len(cells) + len(text) - len(shown)

    def _control(self, character: str) -> None:
        if character == "\r":
            self._at = 0
        elif character == "\b":
            self._at = max(self._at - 1, 0)
        elif character == "\t":
            width = TAB - self._at % TAB
            if len(self._cells) <= self._at < self._columns:  # kept, to be copied as a tab
                self._put(self._at, ["\t", *[""] * (width - 1)], PLAIN)
            self._at += width

    def _command(self, final: str, number: int) -> None:
        count = max(number, 1)
        if final in ("C", "G", "`"):
            wanted = self._at + count if final == "C" else count - 1
            self._at = min(wanted, max(len(self._cells), WIDEST_MOVE))
        elif final == "D":
            self._at = max(self._at - count, 0)
        elif final == "X":
            self._erase(self._at, self._at + count)
        elif (final == "K" and number <= 2) or (final == "J" and not number):
            self._erase(0 if number else self._at, self._at + 1 if number == 1 else len(self._cells))

    def _accent(self, marks: str) -> None:
        if 0 < self._at <= len(self._cells) and self._cells[base := self._start_of(self._at - 1)] != "\t":
            self._cells[base] = (self._cells[base] + marks)[:MOST_PER_CELL].rstrip("\u200d")

    def _erase(self, start: int, end: int) -> None:
        end = min(end, len(self._cells))
        self._put(start, [" "] * (end - start), PLAIN)
        if end == len(self._cells):
            del self._cells[start:], self._pens[start:]

    def _put(self, start: int, cells: list[str], pen: Pen) -> None:
        if not cells:
            return
        end = start + len(cells)
        gap = start - len(self._cells)
        self._cells += [" "] * gap
        self._pens += [PLAIN] * gap
        if gap < 0:
            self._blank_if_cut(start)
            self._blank_if_cut(end)
        self._cells[start:end] = cells
        self._pens[start:end] = [pen] * len(cells)

    def _blank_if_cut(self, edge: int) -> None:
        """Writing over a part of a wide character blanks the rest of it."""
        if edge < len(self._cells) and not self._cells[edge]:
            at = self._start_of(edge)
            while at < edge or (at < len(self._cells) and not self._cells[at]):
                self._cells[at] = " "
                at += 1

    def _start_of(self, at: int) -> int:
        while not self._cells[at]:
            at -= 1
        return at
