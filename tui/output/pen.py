"""Colours and attributes, as SGR escape sequences set them."""

import re
from functools import lru_cache
from typing import NamedTuple

from rich.color import Color
from rich.style import Style

SGR = re.compile(r"\x1b\[([0-9;:]{0,128})m")

# Blinking is left out on purpose.
_SETS = {1: "bold", 2: "dim", 3: "italic", 4: "underline", 7: "reverse", 8: "conceal", 9: "strike"}
_CLEARS = {22: {"bold", "dim"}} | {code + 20: {name} for code, name in _SETS.items() if code > 2}


class Pen(NamedTuple):
    color: Color | None = None
    background: Color | None = None
    attributes: frozenset[str] = frozenset()


PLAIN = Pen()


@lru_cache(1024)
def style_of(pen: Pen) -> Style:
    return Style(color=pen.color, bgcolor=pen.background) + Style.parse(" ".join(pen.attributes) or "none")


def pen_after(text: str, pen: Pen) -> Pen:
    """The pen that `text` leaves to the next line."""
    if "\x1b" in text:
        last_reset = max(text.rfind("\x1b[0m"), text.rfind("\x1b[m"), 0)
        for parameters in SGR.findall(text, last_reset):
            pen = changed(pen, parameters)
    return pen


@lru_cache(4096)
def changed(pen: Pen, parameters: str) -> Pen:
    color, background, attributes = pen
    groups = [[int(number or 0) for number in group.split(":")] for group in parameters.split(";")]
    while groups:
        code, *arguments = groups.pop(0)
        if code in (38, 48, 58):
            if not arguments and groups:
                taken = 2 if groups[0] == [5] else 4
                arguments, groups = [group[0] for group in groups[:taken]], groups[taken:]
            if code == 38:
                color = _extended(arguments) or color
            elif code == 48:
                background = _extended(arguments) or background
        elif code == 0:
            color, background, attributes = PLAIN
        elif code == 4 and arguments == [0]:
            attributes -= {"underline"}
        elif code in _SETS:
            attributes |= {_SETS[code]}
        elif code in _CLEARS:
            attributes -= _CLEARS[code]
        elif 30 <= code <= 39 or 90 <= code <= 97:
            color = _basic(code)
        elif 40 <= code <= 49 or 100 <= code <= 107:
            background = _basic(code)
    return Pen(color, background, attributes)


def _basic(code: int) -> Color | None:
    return None if code % 10 == 9 else Color.from_ansi(code % 10 + (8 if code >= 90 else 0))


def _extended(arguments: list[int]) -> Color | None:
    match arguments:
        case [5, number] if number < 256:
            return Color.from_ansi(number)
        case [2, red, green, blue] | [2, _, red, green, blue] if max(red, green, blue) < 256:
            return Color.from_rgb(red, green, blue)
    return None


@lru_cache(256)
def sequence_for(pen: Pen) -> str:
    """The escape sequence that sets it, whatever was set before."""
    codes = ["0", *(str(code) for code, name in _SETS.items() if name in pen.attributes)]
    codes += pen.color.get_ansi_codes() if pen.color else ()
    codes += pen.background.get_ansi_codes(foreground=False) if pen.background else ()
    return f"\x1b[{';'.join(codes)}m"
