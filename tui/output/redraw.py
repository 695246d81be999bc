"""Plays displays that redraw several lines, as `docker pull` and pip do, so that only their last frame shows.

Each newline that reaches past the bottom makes a row, which keeps the number of the line that made it.
"""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from runwatch.core.model.output import OMISSION, Line
from runwatch.tui.output.pen import PLAIN, Pen, pen_after, sequence_for

TALLEST = 200  # the cursor goes no further up, as at the top of a terminal
MOST_WRITES = 8  # of those to one row, the earlier ones are taken to be covered

_GOES_UP = re.compile(r"\x1b\[[0-9]{0,9}[AF]")
_MOVE = re.compile(r"\x1b\[([0-9]{0,9})([ABEF])|\x1b\[0?J")


@dataclass
class _Row:
    line: Line
    pen: Pen
    writes: list[str] = field(default_factory=list)


def redraws(lines: list[Line]) -> bool:
    return any("\x1b" in line.text and _GOES_UP.search(line.text) for line in lines)


def last_frame(lines: list[Line], pen: Pen) -> list[tuple[Line, Pen]]:
    """The rows that these consecutive lines leave, each with the pen it begins with.

    A stream that does not redraw is never drawn over: its order against the other is only approximate.
    """
    redrawing = {line.stream for line in lines if _GOES_UP.search(line.text)}
    played = _play([line for line in lines if line.stream in redrawing], pen, lines[0].number)
    apart = [(line, PLAIN) for line in lines if line.stream not in redrawing]
    return sorted(played + apart, key=lambda row: row[0].number)


def _play(lines: list[Line], pen: Pen, first: int) -> list[tuple[Line, Pen]]:
    rows: list[_Row] = []
    at = 0
    for line in lines:
        if at == len(rows):
            rows.append(_Row(line, pen))
        text, omitted = _playable(line)
        if not _GOES_UP.search(text):
            rows[at].line = replace(line, number=rows[at].line.number)
        position = 0
        for move in _MOVE.finditer(text):
            pen = _write(rows[at], text[position : move.start()], pen, line)
            position, count = move.end(), min(int(move[1] or 1) or 1, TALLEST)
            if not move[2]:
                rows[at].writes.append(rows[at].writes.pop() + "\x1b[K" if rows[at].writes else "\x1b[K")
                for row in rows[at + 1 :]:
                    row.writes.clear()
            elif move[2] in "BE":
                at = min(at + count, len(rows) - 1)
            else:
                # The display began before these lines: make room for the rows that it reaches.
                above = max(min(count - at, first, TALLEST - len(rows)), 0)
                rows[:0] = [_Row(_blank(line, first - n), PLAIN) for n in range(above, 0, -1)]
                first -= above
                at = max(at + above - count, 0, len(rows) - TALLEST)
        pen = _write(rows[at], text[position:], pen, line)
        if omitted:
            rows[at].line = replace(rows[at].line, omitted=omitted, cut=0)
        at += 1
    while len(rows) > at and not rows[-1].writes:
        rows.pop()
    return [(_finished(row), row.pen) for row in rows]


def _playable(line: Line) -> tuple[str, int]:
    """Of a very long line that redraws, whole updates from its two ends; and how much is left out."""
    if not line.omitted or not _GOES_UP.search(line.text):
        return line.text, 0
    head, tail = line.text[: line.cut], line.text[line.cut + len(OMISSION) :]
    last = max((move.start() for move in _GOES_UP.finditer(head)), default=len(head))
    first = _GOES_UP.search(tail)
    return head[:last] + "\r" + tail[first.start() if first else 0 :], line.omitted


def _write(row: _Row, text: str, pen: Pen, line: Line) -> Pen:
    if not text:
        return pen
    if not row.writes:
        row.pen = pen
        row.writes.append(text)
    else:
        row.writes.append(sequence_for(pen) + text)
        del row.writes[:-MOST_WRITES]
    if row.line.time != line.time:
        row.line = replace(row.line, time=line.time, stream=line.stream)
    return pen_after(text, pen)


def _blank(line: Line, number: int) -> Line:
    return Line(number, line.time, line.stream, "")


def _finished(row: _Row) -> Line:
    text = "\r".join(row.writes)
    return row.line if text == row.line.text else replace(row.line, text=text, cut=0)
