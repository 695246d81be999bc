"""The terminal emulator, which the output pane and the log search share so that both see the same text.

It plays one line of output onto cells. Only characters and their colours come out, so output can never act
on the user's own terminal. A general emulator would not do: it needs a screen of fixed size and all earlier
output, whereas any line of a log must be readable by itself, at any length.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from unicodedata import category, east_asian_width

TAB_WIDTH = 8
MAX_MOVE = 1000  # a cursor move stops at this column, as at a terminal's edge
MAX_CELL_LENGTH = 16  # in code points: enough for any emoji, and a bound on stacked accents
ALL_COLUMNS = 1 << 20  # more than a pane's longest line has, and a bound on what cursor moves can make
JOINER, EMOJI_SELECTOR = "\u200d", "\ufe0f"

# Sequences that change no text as long as the cursor never goes back: colours, and erasing to the right.
INERT_SEQUENCE = r"\x1b\[(?:[0-9;:]*m|0?K)"
SAVE_CURSOR = ("\x1b7", "\x1b[s")
RESTORE_CURSOR = ("\x1b8", "\x1b[u")
SAVE_OR_RESTORE = re.compile(r"(\x1b[78]|\x1b\[[su])")

# Besides C0 and C1 without the tab, these are the marks that would reorder the rest of a row.
_CONTROLS = r"\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
_CONTROL = re.compile(f"[{_CONTROLS}]")
_TOKEN = re.compile(
    rf"(?s)(?P<text>[^\t{_CONTROLS}]+)"
    r"|(?P<sequence>(?:\x1b\[|\x9b)(?P<parameters>[0-?]*)[ -/]*(?P<final>[@-~]?))"
    r"|(?:\x1b[]PX^_k]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c]*\x07?"  # titles, links, the clipboard and the like
    r"|\x1b[ -/]*[0-~]?"
    r"|(?P<control>.)"
)
_INERT = re.compile(INERT_SEQUENCE)
_SGR = re.compile(r"\x1b\[([0-9;:]{0,128})m")
_COUNT = re.compile("[0-9]{0,9}")
_GOES_BACK = re.compile(r"[\r\x08]|\x1b8|(?:\x1b\[|\x9b)[0-9]*[DGKu`]")
_ABSOLUTE_MOVE = re.compile(r"\x1b\[[0-9;]{0,20}[Hfd]")

# Blinking is left out on purpose.
_SETS = {1: "bold", 2: "dim", 3: "italic", 4: "underline", 7: "reverse", 8: "conceal", 9: "strike"}
_CLEARS = {22: {"bold", "dim"}} | {code + 20: {name} for code, name in _SETS.items() if code > 2}

Color = int | tuple[int, int, int]  # a number in the palette of 256, or red, green and blue


class Pen(NamedTuple):
    """The colours and attributes that text is written with, as SGR escape sequences set them."""

    color: Color | None = None
    background: Color | None = None
    attributes: frozenset[str] = frozenset()


PLAIN = Pen()


class Cells(NamedTuple):
    """A row of a terminal. Plain ASCII stays a `str` with a single pen, which costs nothing to make."""

    characters: Sequence[str]  # one for each column; the rest of a wide character, or of a tab, is ""
    pens: list[Pen] | Pen


def play_line(line: str, pen: Pen = PLAIN, columns: int = ALL_COLUMNS) -> Cells:
    """Return the cells that a line leaves on a terminal, or at least the first `columns` of them.

    Whatever the line writes after moving up or down is set beside the rest, with a space between.
    """
    if line.isascii() and line.isprintable():
        return Cells(line, pen)
    return _Terminal(pen, columns).play(drop_status_bars(line).rstrip("\r"))


def plain_text(line: str) -> str:
    """Return the text of the cells that `play_line` gives, without playing a line that only has colours."""
    bare = line if line.isprintable() else _INERT.sub("", line.rstrip("\r"))
    only_text = bare.isprintable() or not _CONTROL.search(bare)
    # An accent with no character before it is dropped, which takes the emulator.
    if only_text and (bare.isascii() or all(_width(part[0]) for part in bare.split("\t") if part)):
        return bare
    return "".join(play_line(line, columns=ALL_COLUMNS + 2 * len(line)).characters)


def join_cells(rows: Sequence[Cells]) -> Cells:
    """Return the rows end to end."""
    if len(rows) == 1:
        return rows[0]
    all_characters: list[str] = []
    all_pens: list[Pen] = []
    for characters, pens in rows:
        all_characters += characters
        all_pens += pens if isinstance(pens, list) else [pens] * len(characters)
    return Cells(all_characters, all_pens)


def drop_status_bars(line: str) -> str:
    """Remove what a line writes at a fixed place on the screen before it restores the cursor.

    That is how `apt` draws its progress bar. On a terminal it is no part of the lines that scroll.
    """
    if "\x1b" not in line:
        return line
    parts, saved = SAVE_OR_RESTORE.split(line), False
    for at in range(1, len(parts), 2):
        if parts[at] in SAVE_CURSOR:
            saved = True
        elif saved and (move := _ABSOLUTE_MOVE.search(parts[at - 1])):
            parts[at - 1] = parts[at - 1][: move.start()]
    return "".join(parts)


def pen_after(line: str, pen: Pen) -> Pen:
    """Return the pen that a line leaves to the next one, without playing its text."""
    if "\x1b" not in line:
        return pen
    saved = None
    for part in SAVE_OR_RESTORE.split(line):
        if part in SAVE_CURSOR:
            saved = pen
        elif part in RESTORE_CURSOR:
            pen = saved or pen
        else:
            last_reset = max(part.rfind("\x1b[0m"), part.rfind("\x1b[m"), 0)
            for parameters in _SGR.findall(part, last_reset):
                pen = _apply_sgr(pen, parameters)
    return pen


@lru_cache(256)
def sgr_sequence(pen: Pen) -> str:
    """Return the escape sequence that sets a pen, whatever was set before."""
    codes = [0, *(code for code, name in _SETS.items() if name in pen.attributes)]
    for code, color in ((38, pen.color), (48, pen.background)):
        if color is not None:
            codes += (code, 5, color) if isinstance(color, int) else (code, 2, *color)
    return f"\x1b[{';'.join(map(str, codes))}m"


class _Terminal:
    """The cursor and the rows that it has written on, while one line is played."""

    def __init__(self, pen: Pen, columns: int) -> None:
        self._pen = pen
        self._columns = columns
        self._row = _Row()
        self._rows = [self._row]
        self._at = 0
        self._saved: tuple[_Row, int, Pen] | None = None
        self._earlier_cells = 0  # in the rows that the cursor has left

    def play(self, line: str) -> Cells:
        goes_back = _GOES_BACK.search(line)
        for token in _TOKEN.finditer(line):
            if token.lastgroup == "text":
                self._write(token[0])
            elif token.lastgroup == "control":
                self._control(token[0])
            elif token[0] in SAVE_CURSOR:
                self._saved = self._row, self._at, self._pen
            elif token[0] in RESTORE_CURSOR and self._saved:
                self._row, self._at, self._pen = self._saved
            elif token.lastgroup == "sequence":
                if colors := _SGR.fullmatch(token[0]):
                    self._pen = _apply_sgr(self._pen, colors[1])
                elif _COUNT.fullmatch(token["parameters"]):
                    self._command(token["final"], int(token["parameters"] or 0))
            # Stop once nothing that follows can change the columns that were asked for.
            settled = self._earlier_cells + (0 if goes_back else len(self._row.cells))
            if settled >= self._columns + (ALL_COLUMNS if goes_back and self._saved else 0):
                break
        written = [Cells(row.cells, row.pens) for row in self._rows if row.cells]
        return join_cells([cells for row in written for cells in (Cells(" ", PLAIN), row)][1:])

    def _write(self, text: str) -> None:
        room = max(self._columns - self._at, 0)
        if text.isascii() or all(_width(character) == 1 for character in set(text)):
            self._row.put(self._at, list(text[:room]), self._pen)
            self._at += len(text)
            return
        shown = text[: room * MAX_CELL_LENGTH]
        accents, cells = _split_into_cells(shown)
        if accents:
            self._row.add_accents(self._at - 1, accents)
        self._row.put(self._at, cells, self._pen)
        self._at += len(cells) + len(text) - len(shown)

    def _control(self, character: str) -> None:
        if character == "\r":
            self._at = 0
        elif character == "\b":
            self._at = max(self._at - 1, 0)
        elif character == "\t":
            width = TAB_WIDTH - self._at % TAB_WIDTH
            if len(self._row.cells) <= self._at < self._columns:  # kept, so that it is copied as a tab
                self._row.put(self._at, ["\t", *[""] * (width - 1)], PLAIN)
            self._at += width

    def _command(self, final: str, number: int) -> None:
        """Carry out a control sequence that moves the cursor or erases. Any other does nothing."""
        row, count = self._row, max(number, 1)
        if final in ("C", "G", "`"):  # right, or to a column
            wanted = self._at + count if final == "C" else count - 1
            self._at = min(wanted, max(len(row.cells), MAX_MOVE))
        elif final == "D":  # left
            self._at = max(self._at - count, 0)
        elif final in ("A", "B", "E", "F"):  # up or down
            self._earlier_cells += len(row.cells)
            self._row, self._at = _Row(), 0
            self._rows.append(self._row)
        elif final == "X":  # erase characters
            row.erase(self._at, self._at + count)
        elif (final == "K" and number <= 2) or (final == "J" and not number):  # erase right, left or both
            row.erase(0 if number else self._at, self._at + 1 if number == 1 else len(row.cells))


class _Row:
    """Cells that can be written over, and that never hold half of a wide character."""

    def __init__(self) -> None:
        self.cells: list[str] = []
        self.pens: list[Pen] = []

    def put(self, start: int, cells: list[str], pen: Pen) -> None:
        if not cells:
            return
        end, gap = start + len(cells), start - len(self.cells)
        self.cells += [" "] * gap
        self.pens += [PLAIN] * gap
        if gap < 0:
            self._blank_if_cut(start)
            self._blank_if_cut(end)
        self.cells[start:end] = cells
        self.pens[start:end] = [pen] * len(cells)

    def erase(self, start: int, end: int) -> None:
        end = min(end, len(self.cells))
        self.put(start, [" "] * (end - start), PLAIN)
        if end == len(self.cells):
            del self.cells[start:], self.pens[start:]

    def add_accents(self, column: int, accents: str) -> None:
        if 0 <= column < len(self.cells) and self.cells[base := self._start_of(column)] != "\t":
            self.cells[base] = (self.cells[base] + accents)[:MAX_CELL_LENGTH]

    def _blank_if_cut(self, edge: int) -> None:
        """Blank the wide character or the tab that reaches across the left edge of this column."""
        if edge < len(self.cells) and not self.cells[edge]:
            at = self._start_of(edge)
            while at < edge or (at < len(self.cells) and not self.cells[at]):
                self.cells[at] = " "
                at += 1

    def _start_of(self, at: int) -> int:
        while not self.cells[at]:
            at -= 1
        return at


def _split_into_cells(text: str) -> tuple[str, list[str]]:
    """Return the accents that the text begins with, which belong to the cell before it, and its own cells."""
    cells = [""]  # the first collects those accents
    base, joining = 0, False
    for character in text:
        width = _width(character)
        if width and not joining:
            base = len(cells)
            cells += [character, ""][:width]
        elif len(cells[base]) < MAX_CELL_LENGTH:
            cells[base] += character
            # The selector turns a narrow symbol such as ⚠ into an emoji, which is wide.
            is_narrow = 0 < base == len(cells) - 1
            is_symbol = not cells[base][:1].isalpha() or "\N{INFORMATION SOURCE}" in cells[base]
            if character == EMOJI_SELECTOR and is_narrow and is_symbol:
                cells.append("")
        joining = character == JOINER and base > 0
    return cells[0], cells[1:]


@lru_cache(4096)
def _width(character: str) -> int:
    """Return how many cells a character takes: none if it combines with the one before."""
    code, kind = ord(character), category(character)
    if kind == "Cn":  # newer than this Python's Unicode, so go by its block: emoji and ideographs are wide
        return 2 if 0x1F300 <= code <= 0x1FAFF or 0x20000 <= code <= 0x3FFFD else 1
    is_mark = kind in ("Mn", "Mc", "Me", "Cf") and character != "\N{SOFT HYPHEN}"
    ends_hangul_syllable = 0x1160 <= code <= 0x11FF or 0xD7B0 <= code <= 0xD7FF
    is_skin_tone = 0x1F3FB <= code <= 0x1F3FF
    if is_mark or ends_hangul_syllable or is_skin_tone:
        return 0
    return 2 if east_asian_width(character) in "WF" else 1


@lru_cache(4096)
def _apply_sgr(pen: Pen, parameters: str) -> Pen:
    color, background, attributes = pen
    groups = [[int(number or 0) for number in group.split(":")] for group in parameters.split(";")]
    while groups:
        code, *arguments = groups.pop(0)
        if code in (38, 48, 58):  # an extended colour for the text, the background or the underline
            if not arguments and groups:
                taken = 2 if groups[0] == [5] else 4
                arguments, groups = [group[0] for group in groups[:taken]], groups[taken:]
            if code == 38:
                color = _extended_color(arguments, color)
            elif code == 48:
                background = _extended_color(arguments, background)
        elif code == 0:
            color, background, attributes = PLAIN
        elif code == 4 and arguments == [0]:
            attributes -= {"underline"}
        elif code in _SETS:
            attributes |= {_SETS[code]}
        elif code in _CLEARS:
            attributes -= _CLEARS[code]
        elif 30 <= code <= 39 or 90 <= code <= 97:
            color = _basic_color(code)
        elif 40 <= code <= 49 or 100 <= code <= 107:
            background = _basic_color(code)
    return Pen(color, background, attributes)


def _basic_color(code: int) -> Color | None:
    return None if code % 10 == 9 else code % 10 + (8 if code >= 90 else 0)


def _extended_color(arguments: list[int], default: Color | None) -> Color | None:
    match arguments:
        case [5, number] if number < 256:
            return number
        case [2, red, green, blue] | [2, _, red, green, blue] if max(red, green, blue) < 256:
            return red, green, blue
    return default
