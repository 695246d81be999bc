"""NO_COLOR. Textual's answer is shades of grey; this one sends no colour, and keeps what a colour marked."""

import math

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter

from runwatch.tui.theming import Colors

NEAR = 24  # a dialog dims what is behind it, which moves each colour a little

_PLAIN = Style(color="default", bgcolor="default")


class WithoutColor(LineFilter):
    """The selection is underlined, and any other background of its own is reversed."""

    def __init__(self) -> None:
        super().__init__()
        self._grounds: dict[tuple[int, int, int], Style] = {}

    def use(self, colors: Colors) -> None:
        self._grounds = {
            Color.parse(colors.selection).rgb: Style(underline=True),
            Color.parse(colors.background).rgb: Style(),
            Color.parse(colors.surface).rgb: Style(),
        }

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(text, style and self._plain(style), control) for text, style, control in segments]

    def _plain(self, style: Style) -> Style:
        if style.bgcolor is None or style.bgcolor.is_default:
            return style + _PLAIN
        color = style.bgcolor.get_truecolor()
        nearest = min(self._grounds, key=lambda ground: math.dist(ground, color))
        mark = self._grounds[nearest] if math.dist(nearest, color) < NEAR else Style(reverse=True)
        return style + _PLAIN + mark
