"""Plays one line of output as a terminal would, and keeps only the characters and colours left on the row.

Nothing else comes out, so output can never act on the user's own terminal.
"""

import re
from itertools import groupby

from rich.cells import split_graphemes
from rich.segment import Segment

from runwatch.tui.output.pen import PLAIN, SGR, Pen, changed, style_of

TAB = 8
MOST_PER_CELL = 16  # code points: enough for any emoji, and a bound on stacked accents

_CONTROLS = r"\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
_TOKEN = re.compile(
    rf"(?P<text>[^{_CONTROLS}]+)"
    r"|(?P<sequence>(?:\x1b\[|\x9b)(?P<parameters>[0-?]*)[ -/]*(?P<final>[@-~]?))"
    r"|(?:\x1b[]PX^_k]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c]*\x07?"  # titles, links, the clipboard and the like
    r"|\x1b[ -/]*[0-~]?"
    r"|(?P<control>.)",
    re.DOTALL,
)
_GOES_BACK = re.compile(r"[\r\x08]|(?:\x1b\[|\x9b)[0-9]*[DGK`]")


def draw(text: str, pen: Pen, columns: int) -> list[Segment]:
    """The first `columns` cells of the row."""
    if text.isascii() and text.isprintable():
        return [Segment(text[:columns], style_of(pen))]
    text = text.rstrip("\r")
    row = _Row(pen, columns)
    goes_back = _GOES_BACK.search(text)
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "text":
            row.write(token[0])
        elif token.lastgroup == "control":
            row.control(token[0])
        elif token.lastgroup == "sequence":
            if colors := SGR.fullmatch(token[0]):
                row.pen = changed(row.pen, colors[1])
            elif re.fullmatch("[0-9]{0,9}", token["parameters"]):
                row.command(token["final"], int(token["parameters"] or 0))
        if row.cursor > columns and not goes_back:
            break
    return row.segments()


class _Row:
    def __init__(self, pen: Pen, columns: int) -> None:
        self.pen = pen
        self.cursor = 0
        self._columns = columns
        self._cells: list[str] = []  # the right half of a wide character is ""
        self._pens: list[Pen] = []

    def write(self, text: str) -> None:
        room = max(self._columns - self.cursor, 0)
        if text.isascii():
            self._put(self.cursor, list(text[:room]), self.pen)
            self.cursor += len(text)
            return
        shown = text[: room * 4]
        cells: list[str] = []
        for start, end, width in split_graphemes(shown)[0]:
            # A joiner at the end would swallow the next character when the row is measured.
            grapheme = shown[start:end][:MOST_PER_CELL].rstrip("\u200d")
            if width:
                cells += [grapheme, *[""] * (width - 1)]
            elif "\u200d" not in grapheme:
                self._accent(grapheme.replace("\ufe0f", ""))
        self._put(self.cursor, cells, self.pen)
        self.cursor += len(cells) + len(text) - len(shown)

    def control(self, character: str) -> None:
        if character == "\r":
            self.cursor = 0
        elif character == "\b":
            self.cursor = max(self.cursor - 1, 0)
        elif character == "\t":
            self.cursor += TAB - self.cursor % TAB

    def command(self, final: str, number: int) -> None:
        count = max(number, 1)
        if final == "C":
            self.cursor += count
        elif final == "D":
            self.cursor = max(self.cursor - count, 0)
        elif final in ("G", "`"):
            self.cursor = count - 1
        elif final == "X":
            self._erase(self.cursor, self.cursor + count)
        elif final == "K" and number <= 2:
            self._erase(0 if number else self.cursor, self.cursor + 1 if number == 1 else len(self._cells))

    def segments(self) -> list[Segment]:
        runs = groupby(zip(self._cells, self._pens, strict=True), key=lambda cell: cell[1])
        return [Segment("".join(cell for cell, _ in cells), style_of(pen)) for pen, cells in runs]

    def _accent(self, marks: str) -> None:
        if 0 < self.cursor <= len(self._cells):
            base = self.cursor - (1 if self._cells[self.cursor - 1] else 2)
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
        # Writing over half of a wide character blanks its other half.
        if start < len(self._cells) and not self._cells[start]:
            self._cells[start - 1] = " "
        if end < len(self._cells) and not self._cells[end]:
            self._cells[end] = " "
        self._cells[start:end] = cells
        self._pens[start:end] = [pen] * len(cells)
