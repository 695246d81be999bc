"""The widget that paints a log's rows, and lets the keys and the mouse scroll and select them."""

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
from runwatch.core.model.terminal import ALL_COLUMNS
from runwatch.core.model.units import format_size
from runwatch.tui.output.row import Overlay
from runwatch.tui.output.viewport import MatchSpans, ScreenRow, Viewport
from runwatch.tui.styled_text import Part, as_segments, role_style, width_of
from runwatch.tui.widgets.lists import LineView

GUTTERS = {Stream.STDOUT: ("  ", ""), Stream.STDERR: ("▎ ", "error"), Stream.SYSTEM: ("» ", "accent")}
TIME_WIDTH = len("09:41:00.000 ")
MIN_TEXT_WIDTH = 12

# These differ by more than colour, for terminals that have none.
MATCH = "not reverse not dim bold underline background on warning"
SELECTED = "not reverse background on primary"

WORD_REACH = 2000  # how many columns are played to find the end of a word
_IN_WORD = re.compile(r"""[^\s"'`()\[\]{}<>,;=]*""")


class Point(NamedTuple):
    """A place in a pane: a line's key, and a column in that line."""

    key: int
    column: int = 0


class Selection(NamedTuple):
    """What the user has selected: whole lines by keyboard, or characters by mouse."""

    anchor: Point
    head: Point  # the end that moves
    lines: bool = True  # whole lines, or else characters
    anchored: bool = True  # if not, the anchor moves with the head

    @property
    def keys(self) -> range:
        first, last = sorted((self.anchor.key, self.head.key))
        return range(first, last + 1)

    def moved(self, head: Point) -> "Selection":
        return self._replace(head=head, anchor=self.anchor if self.anchored else head)

    def columns(self, key: int) -> tuple[int, int]:
        """Return the range of columns that is selected on one of its lines."""
        if self.lines:
            return 0, ALL_COLUMNS
        first, last = sorted((self.anchor, self.head))
        return first.column if key == first.key else 0, last.column + 1 if key == last.key else ALL_COLUMNS


@dataclass
class Painter:
    """Paints one row of a pane: its gutter, its text, and the matches and selection on it."""

    numbers: bool = False
    times: bool = False
    digits: int = 1
    current: int | None = None  # the number of the line that the user last jumped to
    selection: Selection | None = None

    def gutter_width(self, width: int) -> int:
        numbers, times = self._prefix_widths(width)
        return 2 + numbers + times

    def paint(
        self,
        screen_row: ScreenRow,
        width: int,
        wrap: bool,
        match_spans: MatchSpans,
        colors: Mapping[str, str],
    ) -> list[Segment]:
        entry, _, start, end = screen_row
        row = entry.row(ALL_COLUMNS if wrap else end)
        ending: list[Part] = []
        if not wrap and len(row) > end:
            omitted = f" … {format_size(entry.line.omitted)} omitted"
            ending = [(omitted, "italic accent") if entry.line.omitted else ("…", "muted")]
            end = max(end - width_of(ending), start)
        overlays: list[Overlay] = []
        if entry.line.stream is Stream.SYSTEM:
            overlays.append((0, ALL_COLUMNS, role_style("italic accent", colors)))
        if match_spans:
            match = role_style(MATCH, colors)
            overlays += [(first, last, match) for first, last in entry.match_columns(match_spans, start, end)]
            if ending and not entry.line.omitted and _matches_beyond(screen_row, match_spans, end):
                ending = [("…", MATCH)]
        if self.selection and entry.key in self.selection.keys:
            first, last = self.selection.columns(entry.key)
            while last < len(row) and not row.cells[last]:
                last += 1
            overlays.append((first, last, role_style(SELECTED, colors)))
        gutter = as_segments(self._gutter(screen_row, width), colors)
        return [*gutter, *row.segments(start, end, overlays), *as_segments(ending, colors)]

    def _prefix_widths(self, width: int) -> tuple[int, int]:
        """Return the widths of the line number and of the time. Each is 0 if it is off or does not fit."""
        numbers = self.digits + 1 if self.numbers and width - self.digits > MIN_TEXT_WIDTH else 0
        return numbers, TIME_WIDTH if self.times and width - numbers - TIME_WIDTH > MIN_TEXT_WIDTH else 0

    def _gutter(self, screen_row: ScreenRow, width: int) -> list[Part]:
        entry, line = screen_row.entry, screen_row.entry.line
        numbers, times = self._prefix_widths(width)
        prefix = f"{line.number + 1:>{numbers - 1}} " if numbers else ""
        if times:
            prefix += f"{line.time.astimezone():%H:%M:%S.%f}"[: TIME_WIDTH - 1] + " "
        pointer = " "
        if self.selection and self.selection.lines:
            if entry.key in self.selection.keys:
                pointer = "▶" if entry.key == self.selection.head.key and not screen_row.nth else "│"
        elif line.number == self.current and not screen_row.nth:
            pointer = "▶"
        mark, role = GUTTERS[line.stream]
        return [
            (" " * len(prefix) if screen_row.nth else prefix, "muted"),
            (mark[0], role),
            (pointer, "bold primary"),
        ]


def _matches_beyond(screen_row: ScreenRow, match_spans: MatchSpans, end: int) -> bool:
    """Return whether a line has a match to the right of the column `end`."""
    last = match_spans.get(screen_row.entry.parts[0], [])[-1:]
    return any(screen_row.entry.row(end).columns_of(*span)[1] > end for span in last)


class OutputView(LineView):
    """The rows of a log on the screen. It calls `on_change` after each move, so that lines can be fetched."""

    class Left(Message):
        """The user wants to go back to where they came from."""

    class Selected(Message):
        """The user has finished selecting with the mouse."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__()
        self.viewport = Viewport()
        self.painter = Painter()
        self.match_spans: dict[str, list[Span]] = {}
        self._on_change = on_change
        # The key of a line to reveal once it has been fetched, and whether to reveal its match too.
        self._destination: tuple[int, bool] | None = None
        self._painted: object = None
        self._drag_start: Point | None = None
        self._on_scrollbar = False

    @property
    def count(self) -> int:
        return max(self.viewport.cache.total, self.top + len(self.viewport.rows)) if self.viewport.rows else 0

    @property
    def last_top(self) -> int:
        return self.top if self.viewport.following else super().last_top

    @property
    def seeking(self) -> bool:
        """Whether it is waiting for a line that the user has jumped to."""
        return self._destination is not None

    def reset(self) -> None:
        self.viewport.reset()
        self.painter.selection = self.painter.current = self._destination = None
        self.set_notice()
        self.update()

    def update(self) -> None:
        """Lay out and repaint, after any change to the lines, the position or the options."""
        viewport, painter = self.viewport, self.painter
        entries = viewport.cache.entries
        painter.digits = len(str(entries[-1].line.number + 1)) if entries else 1
        viewport.width = max(self.size.width - 1 - painter.gutter_width(self.size.width), 1)
        viewport.height = self.size.height
        viewport.lay_out()
        self._seek()
        self.top = viewport.rows[0].entry.key if viewport.rows else 0
        if (fingerprint := self._fingerprint()) != self._painted:
            self._painted = fingerprint
            self.refresh()
        self._on_change()

    def go_to(self, key: int, *, to_match: bool = False) -> None:
        """Stop following and reveal a line, or with `to_match` its first match, once it is fetched."""
        viewport = self.viewport
        viewport.following, self._destination = False, (key, to_match)
        if not viewport.cache.holds(key):
            viewport.top, viewport.skip = max(key - viewport.height // 3, 0), 0
        self.update()

    def select(self, selection: Selection | None) -> None:
        self.painter.selection = selection
        if selection:
            self.viewport.following = False
        self.update()

    def move_to(self, top: int) -> None:
        self.scroll_rows(top - self.top)

    def scroll_rows(self, rows: int) -> None:
        """Scroll by screen rows. Reaching the end resumes following."""
        viewport = self.viewport
        self._destination = None
        if not viewport.rows or (rows >= 0 and viewport.following):
            return
        viewport.scroll(rows)
        if viewport.at_end and viewport.cache.holds(viewport.top) and not self.painter.selection:
            viewport.follow()
        self.update()

    def action_step(self, rows: int) -> None:
        selection, cache = self.painter.selection, self.viewport.cache
        if not selection or not selection.lines:
            return self.scroll_rows(rows)
        index = cache.index_of(selection.head.key) + rows
        held = cache.holds(selection.head.key) and 0 <= index < len(cache.entries)
        return self._move_head(selection, cache.entries[index].key if held else selection.head.key + rows)

    def action_first(self) -> None:
        self._destination = None
        if self.painter.selection and self.painter.selection.lines:
            self._move_head(self.painter.selection, 0)
        elif self.viewport.top or self.viewport.skip:
            self.viewport.jump(0)
            self.update()

    def action_last(self) -> None:
        if self.painter.selection and self.painter.selection.lines:
            self._move_head(self.painter.selection, self.viewport.cache.total)
        else:
            self.follow()

    def follow(self) -> None:
        self.painter.selection = self._destination = None
        self.viewport.follow()
        self.update()

    def pan(self, direction: int) -> None:
        """Scroll sideways by half a screen, but not past the end of every line in sight."""
        viewport = self.viewport
        edge = viewport.column + viewport.width
        if direction < 0 or any(len(row.entry.row(edge)) > edge for row in viewport.rows):
            viewport.column = max(viewport.column + direction * max(viewport.width // 2, 1), 0)
            self.update()

    def on_resize(self) -> None:
        self.update()

    def on_show(self) -> None:
        self.update()

    def draw_row(self, index: int, width: int) -> Strip:
        if (y := index - self.top) >= len(self.viewport.rows):
            return Strip([])
        return Strip(
            self.painter.paint(
                self.viewport.rows[y],
                width + 1,
                self.viewport.wrap,
                self.match_spans,
                self.app.theme_variables,
            )
        )

    def _move_head(self, selection: Selection, key: int) -> None:
        """Move the selection's head to a line, and scroll to keep it in sight."""
        viewport = self.viewport
        key = max(min(key, viewport.cache.total - 1), 0)
        self.painter.selection = selection.moved(Point(key))
        keys = [row.entry.key for row in viewport.rows]
        if keys and key < keys[0]:
            viewport.jump(key)
        elif keys and key > keys[-1] and not viewport.wrap:
            viewport.scroll(key - keys[-1])
        elif key not in keys:
            return self.go_to(key)
        return self.update()

    def _seek(self) -> None:
        """Reveal the destination of `go_to`, if its line has arrived."""
        viewport = self.viewport
        if self._destination and viewport.height and viewport.cache.holds(self._destination[0]):
            key, to_match = self._destination
            entry = viewport.cache.entries[viewport.cache.index_of(key)]
            viewport.reveal(entry, *next(entry.match_columns(self.match_spans if to_match else {}), (0, 0)))
            if not to_match or all(part in self.match_spans for part in entry.parts):
                self._destination = None

    def _fingerprint(self) -> object:
        """Return a value that changes only if a repaint would differ, so that repeated output costs none."""
        viewport, painter, count = self.viewport, self.painter, self.count
        thumb = count and (viewport.height**2 // count, 4 * viewport.height * self.top // count)
        placed = painter.numbers or painter.times or painter.selection or painter.current is not None
        rows = [
            (line if placed else (line.text, line.stream, line.omitted), entry.pen, start, end, marked)
            for entry, _, start, end in viewport.rows
            for line, marked in [(entry.line, [self.match_spans.get(part) for part in entry.parts])]
        ]
        return thumb, viewport.wrap, tuple(vars(painter).values()), rows

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1 and self.viewport.rows:
            self.capture_mouse()
            self._on_scrollbar = event.x == self.size.width - 1 and self.last_top > 0
            self._drag_start = None if self._on_scrollbar else self._point(event)
            self.select(None)
            if self._on_scrollbar:
                self._drag_scrollbar(event.y)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._on_scrollbar:
            self._drag_scrollbar(event.y)
        elif (
            self._drag_start
            and self.viewport.rows
            and (self.painter.selection or self._point(event) != self._drag_start)
        ):
            self.select(Selection(self._drag_start, self._point(event), lines=False))
            if beyond := min(event.y, 0) or max(event.y - self.size.height + 1, 0):
                self.scroll_rows(beyond)
                self.select(Selection(self._drag_start, self._point(event), lines=False))

    def on_mouse_up(self) -> None:
        self.release_mouse()
        if self._drag_start and self.painter.selection:
            self.post_message(self.Selected())
        self._drag_start, self._on_scrollbar = None, False

    def on_click(self, event: events.Click) -> None:
        event.stop()
        if event.chain < 2 or event.y >= len(self.viewport.rows) or event.x == self.size.width - 1:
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
        screen_row = self.viewport.rows[max(min(event.y, len(self.viewport.rows) - 1), 0)]
        x = max(event.x - self.painter.gutter_width(self.size.width), 0)
        return Point(screen_row.entry.key, min(screen_row.start + x, screen_row.end - 1))

    def _word_at(self, point: Point, y: int) -> Selection | None:
        row = self.viewport.rows[y].entry.row(point.column + WORD_REACH)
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
            self.viewport.jump(max(self.viewport.cache.total - self.size.height, 0) * max(y, 0) // last)
            self.update()
