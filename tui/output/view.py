"""The rows of a log on the screen, and moving through them. A loader fetches the lines that it wants."""

from collections.abc import Callable

from textual.message import Message
from textual.strip import Strip

from runwatch.core.model.logs import Span
from runwatch.tui.output.painting import Painter
from runwatch.tui.output.selection import Point, Selection
from runwatch.tui.output.viewport import Viewport
from runwatch.tui.widgets.line_view import LineView


class OutputView(LineView):
    class Left(Message):
        """The user wants to go back to where they came from."""

    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__()
        self.port = Viewport()
        self.painter = Painter()
        self.marks: dict[str, list[Span]] = {}
        self._changed = changed
        self._sought: tuple[int, bool] | None = None  # a line to reveal once it is held; and its match too
        self._painted: object = None

    @property
    def count(self) -> int:
        return max(self.port.window.total, self.top + len(self.port.rows)) if self.port.rows else 0

    @property
    def last_top(self) -> int:
        return self.top if self.port.following else super().last_top

    @property
    def seeking(self) -> bool:
        return self._sought is not None

    def reset(self) -> None:
        self.port.reset()
        self.painter.selection = self.painter.current = self._sought = None
        self.set_notice()
        self.update()

    def update(self) -> None:
        """After any change to what it holds, where it is, or how it shows it."""
        port, painter = self.port, self.painter
        entries = port.window.entries
        painter.digits = len(str(entries[-1].line.number + 1)) if entries else 1
        port.width = max(self.size.width - 1 - painter.gutter_width(self.size.width), 1)
        port.height = self.size.height
        port.lay_out()
        self._seek()
        self.top = port.rows[0].entry.key if port.rows else 0
        if (picture := self._picture()) != self._painted:
            self._painted = picture
            self.refresh()
        self._changed()

    def go_to(self, key: int, *, to_match: bool = False) -> None:
        port = self.port
        port.following, self._sought = False, (key, to_match)
        if not port.window.holds(key):
            port.top, port.skip = max(key - port.height // 3, 0), 0
        self.update()

    def select(self, selection: Selection | None) -> None:
        self.painter.selection = selection
        if selection:
            self.port.following = False
        self.update()

    def move_to(self, top: int) -> None:
        self.scroll_rows(top - self.top)

    def scroll_rows(self, rows: int) -> None:
        port = self.port
        self._sought = None
        if not port.rows or (rows >= 0 and port.following):
            return
        port.scroll(rows)
        if port.at_end and port.window.holds(port.top) and not self.painter.selection:
            port.follow()
        self.update()

    def action_step(self, rows: int) -> None:
        selection, window = self.painter.selection, self.port.window
        if not selection or not selection.lines:
            return self.scroll_rows(rows)
        index = window.index_of(selection.head.key) + rows
        held = window.holds(selection.head.key) and 0 <= index < len(window.entries)
        return self._move_head(selection, window.entries[index].key if held else selection.head.key + rows)

    def action_first(self) -> None:
        self._sought = None
        if self.painter.selection and self.painter.selection.lines:
            self._move_head(self.painter.selection, 0)
        elif self.port.top or self.port.skip:
            self.port.jump(0)
            self.update()

    def action_last(self) -> None:
        if self.painter.selection and self.painter.selection.lines:
            self._move_head(self.painter.selection, self.port.window.total)
        else:
            self.follow()

    def follow(self) -> None:
        self.painter.selection = self._sought = None
        self.port.follow()
        self.update()

    def pan(self, direction: int) -> None:
        port = self.port
        edge = port.column + port.width
        if direction < 0 or any(len(row.entry.row(edge)) > edge for row in port.rows):
            port.column = max(port.column + direction * max(port.width // 2, 1), 0)
            self.update()

    def on_resize(self) -> None:
        self.update()

    def on_show(self) -> None:
        self.update()

    def draw_row(self, index: int, width: int) -> Strip:
        if (y := index - self.top) >= len(self.port.rows):
            return Strip([])
        return Strip(
            self.painter.paint(
                self.port.rows[y], width + 1, self.port.wrap, self.marks, self.app.theme_variables
            )
        )

    def _move_head(self, selection: Selection, key: int) -> None:
        port = self.port
        key = max(min(key, port.window.total - 1), 0)
        self.painter.selection = selection.moved(Point(key))
        keys = [row.entry.key for row in port.rows]
        if keys and key < keys[0]:
            port.jump(key)
        elif keys and key > keys[-1] and not port.wrap:
            port.scroll(key - keys[-1])
        elif key not in keys:
            return self.go_to(key)
        return self.update()

    def _seek(self) -> None:
        port = self.port
        if self._sought and port.height and port.window.holds(self._sought[0]):
            key, to_match = self._sought
            entry = port.window.entries[port.window.index_of(key)]
            port.reveal(entry, *next(entry.marked(self.marks if to_match else {}), (0, 0)))
            if not to_match or all(part in self.marks for part in entry.parts):
                self._sought = None

    def _picture(self) -> object:
        """Whatever a repaint would show, so that a run that repeats itself costs none."""
        port, painter, count = self.port, self.painter, self.count
        thumb = count and (port.height**2 // count, 4 * port.height * self.top // count)
        placed = painter.numbers or painter.times or painter.selection or painter.current is not None
        rows = [
            (line if placed else (line.text, line.stream, line.omitted), entry.pen, start, end, marked)
            for entry, _, start, end in port.rows
            for line, marked in [(entry.line, [self.marks.get(part) for part in entry.parts])]
        ]
        return thumb, port.wrap, tuple(vars(painter).values()), rows
