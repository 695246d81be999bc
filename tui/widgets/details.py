"""The panel that says all about a list's selected row."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import chop_cells
from textual.geometry import Size
from textual.strip import Strip

from runwatch.core.model.display import printable
from runwatch.tui.styled_text import Part, as_content, fit
from runwatch.tui.widgets.lists import LineView, wrap_text

# Wrapping at spaces is too slow for a command of a megabyte.
LONGEST_PROSE = 2000


class Fact(NamedTuple):
    label: str
    text: str | None  # left out if empty
    role: str = "foreground"


class Details(LineView):
    DEFAULT_CSS = """
    Details {
        height: 30%;
        min-height: 4;
        max-height: 11;
        border: round $line;
        border-title-color: $muted;
        border-title-style: bold;
        &:focus { height: 70%; max-height: 100%; border: round $primary; border-title-color: $primary; }
        &:focus:nocolor { border: heavy $primary; }
    }
    .beside > Details, .beside > Details:focus {
        dock: right;
        width: 30%;
        min-width: 46;
        height: 100%;
        max-height: 100%;
    }
    """
    SCOPED_CSS = False

    def __init__(self) -> None:
        super().__init__()
        self._title = ""
        self._facts: list[Fact] = []
        self._rows: list[list[Part]] = []
        self.set_notice(("The selected row's details appear here.", "muted"))

    @property
    def count(self) -> int:
        return len(self._rows)

    @property
    def _focus_sort_key(self) -> tuple[int, int]:
        """Textual goes by place on the screen, where this can be level with the first of several lists."""
        return sys.maxsize, 0

    def show(self, title: str, facts: Sequence[Fact]) -> None:
        facts = [fact for fact in facts if fact.text]
        if title != self._title:
            self._title, self.top = title, 0
            self.border_title = as_content([(printable(title), "")])
        if facts != self._facts:
            self._facts = facts
            self._lay_out()

    def draw_row(self, index: int, width: int) -> Strip:
        return self.strip(self._rows[index])

    def on_resize(self) -> None:
        self._lay_out()

    def _lay_out(self) -> None:
        indent = max((len(fact.label) for fact in self._facts), default=0) + 3
        width = self.size.width - indent - 1
        self._rows = [
            [(fit("" if number else f" {label}", indent), "muted"), (row, role)]
            for label, text, role in (self._facts if width > 0 else ())
            for number, row in enumerate(_rows(text or "", width))
        ]
        self.move_to(self.top)


def _rows(text: str, width: int) -> list[str]:
    wrap = wrap_text if len(text) <= LONGEST_PROSE else chop_cells
    return [row for line in text.split("\n") for row in wrap(printable(line), width) or [""]]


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
            for row in wrap_text(text, width - indent - 2):
                self._rows.append([(fit(lead, indent), lead_role), (row, role)])
                lead = ""
