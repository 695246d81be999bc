"""Paints one row of a pane: its gutter, its text, and what is marked on it."""

from collections.abc import Mapping
from dataclasses import dataclass

from rich.segment import Segment

from runwatch.core.model.output import Stream
from runwatch.core.model.units import format_size
from runwatch.tui.output.entry import Marks
from runwatch.tui.output.row import Overlay
from runwatch.tui.output.selection import Selection
from runwatch.tui.output.terminal import WHOLE
from runwatch.tui.output.viewport import Visual
from runwatch.tui.parts import Part, as_segments, role_style, width_of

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
        self, visual: Visual, width: int, wrap: bool, marks: Marks, colors: Mapping[str, str]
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

    def _gutter(self, visual: Visual, width: int) -> list[Part]:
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


def _matches_beyond(visual: Visual, marks: Marks, end: int) -> bool:
    last = marks.get(visual.entry.parts[0], [])[-1:]
    return any(visual.entry.row(end).columns_of(*span)[1] > end for span in last)
