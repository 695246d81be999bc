"""The mouse in a pane: dragging selects characters, or moves the scrollbar."""

import re
from collections.abc import Callable

from textual import events
from textual.message import Message

from runwatch.tui.output.selection import Point, Selection
from runwatch.tui.output.view import OutputView

WORD_REACH = 2000
_IN_WORD = re.compile(r"""[^\s"'`()\[\]{}<>,;=]*""")


class PointedView(OutputView):
    class Selected(Message):
        """The user has let go of the button."""

    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__(changed)
        self._pressed: Point | None = None
        self._on_scrollbar = False

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1 and self.port.rows:
            self.capture_mouse()
            self._on_scrollbar = event.x == self.size.width - 1 and self.last_top > 0
            self._pressed = None if self._on_scrollbar else self._point(event)
            self.select(None)
            if self._on_scrollbar:
                self._drag_scrollbar(event.y)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._on_scrollbar:
            self._drag_scrollbar(event.y)
        elif (
            self._pressed
            and self.port.rows
            and (self.painter.selection or self._point(event) != self._pressed)
        ):
            self.select(Selection(self._pressed, self._point(event), lines=False))
            if beyond := min(event.y, 0) or max(event.y - self.size.height + 1, 0):
                self.scroll_rows(beyond)
                self.select(Selection(self._pressed, self._point(event), lines=False))

    def on_mouse_up(self) -> None:
        self.release_mouse()
        if self._pressed and self.painter.selection:
            self.post_message(self.Selected())
        self._pressed, self._on_scrollbar = None, False

    def on_click(self, event: events.Click) -> None:
        event.stop()
        if event.chain < 2 or event.y >= len(self.port.rows) or event.x == self.size.width - 1:
            return
        point = self._point(event)
        if event.chain > 2:
            self.select(Selection(point, point))
        elif word := self._word_at(point, event.y):
            self.select(word)
        else:
            return
        self.post_message(self.Selected())

    def _point(self, event: events.MouseEvent) -> Point:
        visual = self.port.rows[max(min(event.y, len(self.port.rows) - 1), 0)]
        x = max(event.x - self.painter.gutter_width(self.size.width), 0)
        return Point(visual.entry.key, min(visual.start + x, visual.end - 1))

    def _word_at(self, point: Point, y: int) -> Selection | None:
        row = self.port.rows[y].entry.row(point.column + WORD_REACH)
        start = end = row.character_at(point.column)
        while end < len(row) and _IN_WORD.fullmatch(row.cells[end]):
            end += 1
        while end > start > 0 and _IN_WORD.fullmatch(row.cells[row.character_at(start - 1)]):
            start -= 1
        return (
            Selection(Point(point.key, start), Point(point.key, end - 1), lines=False)
            if end > start
            else None
        )

    def _drag_scrollbar(self, y: int) -> None:
        last = self.size.height - 1
        if y >= last:
            self.follow()
        else:
            self.port.jump(max(self.port.window.total - self.size.height, 0) * max(y, 0) // last)
            self.update()
