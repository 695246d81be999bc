"""All that a waiting run would do. It wraps at the edge, not at words, so that no blank is lost."""

import asyncio
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells
from textual.message import Message
from textual.strip import Strip

from runwatch.core.model.approvals import ReviewField, VisibleLine
from runwatch.tui.parts import Part, fit
from runwatch.tui.widgets.line_view import LineView

MARK = "bold warning"


class Sheet(LineView):
    DEFAULT_CSS = "Sheet { height: 1fr; }"

    class Scrolled(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.end_shown = False
        self._fields: Sequence[ReviewField] = ()
        self._rows: list[list[Part]] = []
        self._wrapped_for = 0
        self.set_notice(("Loading all of it…", "muted"))

    @property
    def count(self) -> int:
        return len(self._rows)

    @property
    def rows_below(self) -> int:
        return self.last_top - self.top

    def show(self, fields: Sequence[ReviewField]) -> None:
        self._fields = fields
        self.on_resize()

    def move_to(self, top: int) -> None:
        super().move_to(top)
        self.post_message(self.Scrolled())

    def draw_row(self, index: int, width: int) -> Strip:
        if index == self.count - 1 and not self.end_shown:
            self.end_shown = True
            self.post_message(self.Scrolled())
        return self.strip(self._rows[index])

    def on_resize(self) -> None:
        if self._fields and self.size.width not in (0, self._wrapped_for):
            self._wrapped_for = self.size.width
            self.run_worker(self._wrap, exclusive=True)  # type: ignore[arg-type]

    async def _wrap(self) -> None:
        # A megabyte of stdin takes seconds.
        self._rows = await asyncio.to_thread(rows_of, self._fields, self._wrapped_for - 2)
        self.move_to(self.top)


def rows_of(fields: Sequence[ReviewField], width: int) -> list[list[Part]]:
    indent = max(len(field.label) for field in fields) + 2
    return [
        [(fit("" if number else label, indent), "muted"), *row]
        for label, lines in fields
        for number, row in enumerate(row for line in lines for row in _wrapped(line, max(width - indent, 2)))
    ]


def _wrapped(line: VisibleLine, width: int) -> Iterator[list[Part]]:
    row: list[Part] = []
    used = 0
    for text, marked in line:
        role = MARK if marked else "foreground"
        if used + (size := cell_len(text)) <= width:
            row.append((text, role))
            used += size
            continue
        if not marked and width - used > 1:  # a mark is kept whole
            start = chop_cells(text[: width * 4], width - used)[0]
            row.append((start, role))
            text = text[len(start) :]
        for piece in chop_cells(text, width):
            if row:
                yield row
            row, used = [(piece, role)], cell_len(piece)
    yield row
