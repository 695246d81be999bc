"""Text that scrolls: a list of labelled paragraphs, wrapped to fit."""

from collections.abc import Sequence
from typing import NamedTuple

from textual.geometry import Size
from textual.strip import Strip

from runwatch.tui.parts import Part, fit
from runwatch.tui.widgets.line_view import LineView, wrapped


class Paragraph(NamedTuple):
    text: str
    role: str = "foreground"
    label: Part | None = None  # in a column of its own


class Page(LineView):
    DEFAULT_CSS = "Page { height: auto; }"

    def __init__(self, paragraphs: Sequence[Paragraph], *, label_width: int = 0, margin: int = 6) -> None:
        """`margin` is how many of the terminal's rows it leaves to what is around it."""
        super().__init__()
        self._paragraphs = paragraphs
        self._label_width = label_width
        self._margin = margin
        self._rows: list[list[Part]] = []

    @property
    def count(self) -> int:
        return len(self._rows)

    def show(self, paragraphs: Sequence[Paragraph]) -> None:
        if paragraphs != self._paragraphs:
            self._paragraphs = paragraphs
            self._wrap(self.size.width)
            self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        self._wrap(width)
        return max(min(self.count, viewport.height - self._margin), 1)

    def draw_row(self, index: int, width: int) -> Strip:
        return self.strip(self._rows[index])

    def _wrap(self, width: int) -> None:
        self._rows = []
        for text, role, label in self._paragraphs:
            indent = self._label_width if label else 0
            lead, lead_role = label or ("", "")
            for row in wrapped(text, width - indent - 2):
                self._rows.append([(fit(lead, indent), lead_role), (row, role)])
                lead = ""
