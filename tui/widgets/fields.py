"""Text fields. Textual's own send a pasted escape sequence to the terminal as it is."""

from rich.segment import Segment
from textual.strip import Strip
from textual.widgets import Input, TextArea

_NO_CONTROLS = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)])


class LineField(Input):
    def render_line(self, y: int) -> Strip:
        return _harmless(super().render_line(y))


class LinesField(TextArea):
    def render_line(self, y: int) -> Strip:
        return _harmless(super().render_line(y))


def _harmless(strip: Strip) -> Strip:
    return Strip(Segment(segment.text.translate(_NO_CONTROLS), segment.style) for segment in strip)
