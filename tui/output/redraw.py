"""Collapses a display that redraws several lines, as `docker pull` and pip do, into its last frame.

This module only follows the cursor from row to row, and collects the text that was written on each. The
terminal emulator then plays that text. A newline that goes past the bottom makes a row, which keeps the
number of the line that made it.
"""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from runwatch.core.model.output import OMISSION, Line
from runwatch.core.model.terminal import (
    PLAIN,
    RESTORE_CURSOR,
    SAVE_CURSOR,
    SAVE_OR_RESTORE,
    Pen,
    drop_status_bars,
    pen_after,
    sgr_sequence,
)

SCREEN_HEIGHT = 200  # the cursor goes no further up than this, as at the top of a terminal
MAX_WRITES = 8  # a row keeps only its latest writes, which are taken to cover the earlier ones

_MOVE_UP = re.compile(r"\x1b\[[0-9]{0,9}[AF]")
_ROW_COMMAND = re.compile(
    rf"\x1b\[(?P<count>[0-9]{{0,9}})(?P<move>[ABEF])|(?P<erase_below>\x1b\[0?J)|{SAVE_OR_RESTORE.pattern}"
)


def redraws(line: Line) -> bool:
    """Return whether a line goes back to an earlier row: up, or to a cursor that an earlier line saved."""
    if "\x1b" not in line.text:
        return False
    first = SAVE_OR_RESTORE.search(line.text)
    return bool(_MOVE_UP.search(line.text) or (first and first[0] in RESTORE_CURSOR))


def last_frame(lines: list[Line], pen: Pen) -> list[tuple[Line, Pen]]:
    """Return the rows that consecutive lines leave on a terminal, each with the pen that it begins with.

    A stream that does not redraw is never drawn over, as its order against the other is only approximate.
    """
    redrawing = {line.stream for line in lines if redraws(line)}
    screen, untouched = _Screen(pen, lines[0].number), []
    for line in lines:
        if line.stream in redrawing:
            screen.play(line)
        else:
            untouched.append((line, PLAIN))
    return sorted(screen.finish() + untouched, key=lambda row: row[0].number)


@dataclass
class _Row:
    line: Line
    pen: Pen
    writes: list[str] = field(default_factory=list)  # each begins at the first column


class _Screen:
    def __init__(self, pen: Pen, first_number: int) -> None:
        self._rows: list[_Row] = []
        self._at = 0
        self._pen = pen
        self._first_number = first_number
        self._saved_row: int | None = None
        self._saved_pen = (pen, "")  # as a pen and the text written since, which is seldom worth reading

    def play(self, line: Line) -> None:
        rows = self._rows
        if self._at == len(rows):
            rows.append(_Row(line, self._pen))
        text, omitted = _playable_text(line)
        if not redraws(line):
            rows[self._at].line = replace(line, number=rows[self._at].line.number)
        position = 0
        for command in _ROW_COMMAND.finditer(text):
            # All but a move stay in the row's text, where the emulator erases or restores the column.
            if command["move"]:
                self._write(text[position : command.start()], line)
                position, count = command.end(), min(int(command["count"] or 1) or 1, SCREEN_HEIGHT)
                if command["move"] in "BE":
                    self._at = min(self._at + count, len(rows) - 1)
                else:
                    self._move_up(count, line)
            elif command["erase_below"]:
                for row in rows[self._at + 1 :]:
                    row.writes.clear()
            elif command[0] in SAVE_CURSOR:
                self._saved_row, self._saved_pen = self._at, (self._pen, text[position : command.start()])
            elif self._saved_row not in (None, self._at):
                self._write(text[position : command.start()], line)
                position = command.start()
                self._restore_cursor()
        self._write(text[position:], line)
        if omitted:
            rows[self._at].line = replace(rows[self._at].line, omitted=omitted, cut=0)
        self._at += 1

    def finish(self) -> list[tuple[Line, Pen]]:
        while len(self._rows) > self._at and not self._rows[-1].writes:
            self._rows.pop()
        finished = []
        for row in self._rows:
            text = "\r".join(row.writes)
            finished.append(
                (row.line if text == row.line.text else replace(row.line, text=text, cut=0), row.pen)
            )
        return finished

    def _move_up(self, count: int, line: Line) -> None:
        # The display may have begun before these lines, so add the rows above that it reaches.
        added = max(min(count - self._at, self._first_number, SCREEN_HEIGHT - len(self._rows)), 0)
        numbers = range(self._first_number - added, self._first_number)
        self._rows[:0] = [_Row(Line(number, line.time, line.stream, ""), PLAIN) for number in numbers]
        self._first_number -= added
        if self._saved_row is not None:
            self._saved_row += added
        self._at = max(self._at + added - count, 0, len(self._rows) - SCREEN_HEIGHT)

    def _restore_cursor(self) -> None:
        pen, written_since = self._saved_pen
        self._pen = pen_after(written_since, pen)
        self._saved_pen = (self._pen, "")
        self._at = max(self._saved_row or 0, len(self._rows) - SCREEN_HEIGHT)

    def _write(self, text: str, line: Line) -> None:
        if not text:
            return
        row = self._rows[self._at]
        if row.writes:
            row.writes.append(sgr_sequence(self._pen) + text)
            del row.writes[:-MAX_WRITES]
        else:
            row.pen = self._pen
            row.writes.append(text)
        if row.line.time != line.time:
            row.line = replace(row.line, time=line.time, stream=line.stream)
        self._pen = pen_after(text, self._pen)


def _playable_text(line: Line) -> tuple[str, int]:
    """Return the text to play, and how many bytes it lacks.

    Of a very long line that moves up, only the whole updates at its two ends are played.
    """
    if not line.omitted:
        return drop_status_bars(line.text) if redraws(line) else line.text, 0
    if not _MOVE_UP.search(line.text):
        return line.text, 0
    head, tail = line.text[: line.cut], line.text[line.cut + len(OMISSION) :]
    last = max((move.start() for move in _MOVE_UP.finditer(head)), default=len(head))
    first = _MOVE_UP.search(tail)
    return drop_status_bars(head[:last] + "\r" + tail[first.start() if first else 0 :]), line.omitted
