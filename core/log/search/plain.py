"""The text that a line leaves on a terminal's row, without its colours."""

import re
from unicodedata import category, east_asian_width

from runwatch.core.model.output import CHANGES_ROW, TOKEN

TAB = 8
WIDEST_MOVE = 1000
INERT = r"\x1b\[(?:[0-9;:]*m|0?K)"  # they change no text, as long as the cursor never goes back

_TOKEN = re.compile(TOKEN)
_CHANGES_ROW = re.compile(CHANGES_ROW)
_INERT = re.compile(INERT)


def plain(line: str) -> str:
    if line.isprintable():
        return line
    if (bare := _INERT.sub("", line.rstrip("\r"))).replace("\t", "").isprintable():
        return bare
    return " ".join(filter(None, map(_played, _CHANGES_ROW.split(line))))


def _played(text: str) -> str:
    cells: list[str] = []  # the rest of a wide character, or of a tab, is ""
    cursor = 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "text":
            cursor = _write(cells, cursor, token[0])
        elif token[0] == "\t":
            stop = cursor + TAB - cursor % TAB
            if cursor >= len(cells):
                _put(cells, cursor, ["\t", *[""] * (stop - cursor - 1)])
            cursor = stop
        elif token[0] in ("\r", "\b"):
            cursor = max(cursor - 1, 0) if token[0] == "\b" else 0
        elif token.lastgroup == "sequence" and re.fullmatch("[0-9]{0,9}", token["parameters"]):
            cursor = _command(cells, cursor, token["final"], int(token["parameters"] or 0))
    return "".join(cells)


def _write(cells: list[str], cursor: int, text: str) -> int:
    if text.isascii():
        return _put(cells, cursor, list(text))
    new: list[str] = []
    for character in text:
        if category(character) not in ("Mn", "Me", "Cf"):
            new += [character, ""] if east_asian_width(character) in "WF" else [character]
        elif new:
            new[-1 if new[-1] else -2] += character
        elif 0 < cursor <= len(cells):
            cells[_start_of(cells, cursor - 1)] += character
    return _put(cells, cursor, new)


def _command(cells: list[str], cursor: int, final: str, number: int) -> int:
    count = max(number, 1)
    if final in ("C", "G", "`"):
        wanted = cursor + count if final == "C" else count - 1
        return min(wanted, max(len(cells), WIDEST_MOVE))
    if final == "D":
        return max(cursor - count, 0)
    if final == "X" or (final in ("K", "J") and number <= (2 if final == "K" else 0)):
        start = 0 if final == "K" and number else cursor
        end = cursor + count if final == "X" else cursor + 1 if number == 1 else len(cells)
        _put(cells, start, [" "] * (min(end, len(cells)) - start))
        if end >= len(cells):
            del cells[start:]
    return cursor


def _put(cells: list[str], start: int, new: list[str]) -> int:
    end = start + len(new)
    if new:
        cells += [" "] * (start - len(cells))
        for edge in (start, end):
            if edge < len(cells) and not cells[edge]:
                at = _start_of(cells, edge)
                while at < edge or (at < len(cells) and not cells[at]):
                    cells[at] = " "
                    at += 1
        cells[start:end] = new
    return end


def _start_of(cells: list[str], at: int) -> int:
    while not cells[at]:
        at -= 1
    return at
