"""Labelled text: the pane that describes a list's selected row, and the text of a dialog."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import chop_cells
from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.geometry import Size
from textual.strip import Strip
from textual.widgets import Static

from runwatch.core.model.descriptions import Detail
from runwatch.core.model.display import printable
from runwatch.tui.actions import LINES
from runwatch.tui.keymap import bindings
from runwatch.tui.styled_text import Part, as_content, detail_label, fit, role_style
from runwatch.tui.widgets.lists import LineView, wrap_text

MAX_WORD_WRAP = 2000  # longer text is cut anywhere, since wrapping at spaces would be too slow
DIALOG_ROWS = 6  # of the terminal, which a page leaves to the dialog around it


class Details(LineView):
    """Describes a list's selected row. It is a virtual list, since a command in it can be a megabyte long."""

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
        self._details: list[Detail] = []
        self._rows: list[list[Part]] = []
        self.set_notice(("The selected row's details appear here.", "muted"))

    @property
    def count(self) -> int:
        return len(self._rows)

    def show(self, title: str, details: Sequence[Detail]) -> None:
        """Show a record's fields, leaving out empty ones. A new title scrolls back to the top."""
        details = [detail for detail in details if detail.text]
        if title != self._title:
            self._title, self.top = title, 0
            self.border_title = as_content([(printable(title), "")])
        if details != self._details:
            self._details = details
            self._lay_out()

    def draw_row(self, index: int, width: int) -> Strip:
        return self.strip(self._rows[index])

    def on_resize(self) -> None:
        self._lay_out()

    def _lay_out(self) -> None:
        indent = max((len(detail.label) for detail in self._details), default=0) + 3
        width = self.size.width - indent - 1
        self._rows = [
            [(fit("" if number else f" {detail_label(detail)}", indent), "muted"), (row, detail.role)]
            for detail in (self._details if width > 0 else ())
            for number, row in enumerate(_wrap(detail.text_with_symbol, width))
        ]
        self.move_to(self.top)


def _wrap(text: str, width: int) -> list[str]:
    wrap = wrap_text if len(text) <= MAX_WORD_WRAP else chop_cells
    return [row for line in text.split("\n") for row in wrap(printable(line), width) or [""]]


class Paragraph(NamedTuple):
    """A paragraph of a `Page`. Its text must already be printable."""

    text: str
    role: str = "foreground"
    label: Part | None = None  # in a column of its own


class Page(VerticalScroll, inherit_bindings=False):
    """The text of a dialog. It is as tall as its paragraphs, and scrolls if the terminal is not."""

    BINDINGS = bindings(LINES)
    DEFAULT_CSS = """
    Page { height: auto; scrollbar-gutter: stable; scrollbar-size-horizontal: 0; }
    Page > Static { padding-right: 1; }
    """

    def __init__(self, paragraphs: Sequence[Paragraph], *, label_width: int = 0) -> None:
        super().__init__()
        self._paragraphs = paragraphs
        self._label_width = label_width
        self._text = Static()

    def compose(self) -> ComposeResult:
        self._text.update(self._lay_out())
        yield self._text

    def show(self, paragraphs: Sequence[Paragraph]) -> None:
        if paragraphs != self._paragraphs:
            self._paragraphs = paragraphs
            self._text.update(self._lay_out())

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        height = super().get_content_height(container, viewport, width)
        return max(min(height, viewport.height - DIALOG_ROWS), 1)

    def action_step(self, rows: int) -> None:
        self.scroll_relative(y=rows, animate=False, immediate=True)

    def action_page(self, pages: int) -> None:
        self.action_step(pages * max(self.size.height - 1, 1))

    def action_first(self) -> None:
        self.action_step(-self.max_scroll_y)

    def action_last(self) -> None:
        self.action_step(self.max_scroll_y)

    def _lay_out(self) -> Group:
        colors, blocks = self.app.theme_variables, []
        for text, role, label in self._paragraphs:
            cells = [Text.styled(text, role_style(role, colors))]
            block = Table.grid(expand=True)
            if label:
                block.add_column(width=self._label_width)
                cells.insert(0, Text.styled(fit(label[0], self._label_width), role_style(label[1], colors)))
            block.add_column(ratio=1, overflow="fold")
            block.add_row(*cells)
            blocks.append(block)
        return Group(*blocks)
