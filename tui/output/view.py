"""The rows of a log on the screen."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rich.segment import Segment
from textual import events
from textual.message import Message
from textual.strip import Strip

from runwatch.core.model.logs import Span
from runwatch.core.model.output import Stream
from runwatch.core.model.units import format_size
from runwatch.tui.output.row import Overlay
from runwatch.tui.output.terminal import WHOLE
from runwatch.tui.output.viewport import Marks, ScreenRow, Viewport
from runwatch.tui.styled_text import Part, as_segments, role_style, width_of
from runwatch.tui.widgets.lists import LineView


class Point(NamedTuple):
    key: int
    column: int = 0


class Selection(NamedTuple):
    anchor: Point
    head: Point  # the end that moves
    lines: bool = True
    anchored: bool = True  # else the anchor moves with the head

    @property
    def keys(self) -> range:
        first, last = sorted((self.anchor.key, self.head.key))
        return range(first, last + 1)

    def moved(self, head: Point) -> "Selection":
        return self._replace(head=head, anchor=self.anchor if self.anchored else head)

    def columns(self, key: int) -> tuple[int, int]:
        """From and up to, on one of its lines."""
        if self.lines:
            return 0, WHOLE
        first, last = sorted((self.anchor, self.head))
        return first.column if key == first.key else 0, last.column + 1 if key == last.key else WHOLE


GUTTERS = {Stream.STDOUT: ("  ", ""), Stream.STDERR: ("▎ ", "error"), Stream.SYSTEM: ("» ", "accent")}
TIME_WIDTH = len("09:41:00.000 ")
LEAST_TEXT = 12

# Each differs from the others by more than colour.
MATCH = "not reverse not dim bold underline background on warning"
SELECTED = "not reverse background on primary"


@dataclass
class Painter:
    numbers: bool = False
    times: bool = False
    digits: int = 1
    current: int | None = None  # the number of the line that was gone to
    selection: Selection | None = None

    def gutter_width(self, width: int) -> int:
        numbers, times = self._fitting(width)
        return 2 + numbers + times

    def paint(
        self, visual: ScreenRow, width: int, wrap: bool, marks: Marks, colors: Mapping[str, str]
    ) -> list[Segment]:
        entry, _, start, end = visual
        row = entry.row(WHOLE if wrap else end)
        ending: list[Part] = []
        if not wrap and len(row) > end:
            omitted = f" … {format_size(entry.line.omitted)} omitted"
            ending = [(omitted, "italic accent") if entry.line.omitted else ("…", "muted")]
            end = max(end - width_of(ending), start)
        overlays: list[Overlay] = []
        if entry.line.stream is Stream.SYSTEM:
            overlays.append((0, WHOLE, role_style("italic accent", colors)))
        if marks:
            match = role_style(MATCH, colors)
            overlays += [(first, last, match) for first, last in entry.marked(marks, start, end)]
            if ending and not entry.line.omitted and _matches_beyond(visual, marks, end):
                ending = [("…", MATCH)]
        if self.selection and entry.key in self.selection.keys:
            first, last = self.selection.columns(entry.key)
            while last < len(row) and not row.cells[last]:
                last += 1
            overlays.append((first, last, role_style(SELECTED, colors)))
        gutter = as_segments(self._gutter(visual, width), colors)
        return [*gutter, *row.segments(start, end, overlays), *as_segments(ending, colors)]

    def _fitting(self, width: int) -> tuple[int, int]:
        numbers = self.digits + 1 if self.numbers and width - self.digits > LEAST_TEXT else 0
        return numbers, TIME_WIDTH if self.times and width - numbers - TIME_WIDTH > LEAST_TEXT else 0

    def _gutter(self, visual: ScreenRow, width: int) -> list[Part]:
        entry, line = visual.entry, visual.entry.line
        numbers, times = self._fitting(width)
        facts = f"{line.number + 1:>{numbers - 1}} " if numbers else ""
        if times:
            facts += f"{line.time.astimezone():%H:%M:%S.%f}"[: TIME_WIDTH - 1] + " "
        pointer = " "
        if self.selection and self.selection.lines:
            if entry.key in self.selection.keys:
                pointer = "▶" if entry.key == self.selection.head.key and not visual.nth else "│"
        elif line.number == self.current and not visual.nth:
            pointer = "▶"
        mark, role = GUTTERS[line.stream]
        return [
            (" " * len(facts) if visual.nth else facts, "muted"),
            (mark[0], role),
            (pointer, "bold primary"),
        ]


def _matches_beyond(visual: ScreenRow, marks: Marks, end: int) -> bool:
    last = marks.get(visual.entry.parts[0], [])[-1:]
    return any(visual.entry.row(end).columns_of(*span)[1] > end for span in last)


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
