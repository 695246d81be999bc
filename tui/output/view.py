"""The rows of a run's output. It says which lines it wants; a loader fetches them."""

from textual.message import Message
from textual.strip import Strip

from runwatch.core.model.output import LinePage, Stream
from runwatch.core.model.requests.lines import ReadLines
from runwatch.core.model.runs import Run
from runwatch.core.model.units import format_size
from runwatch.tui.actions import bindings
from runwatch.tui.actions.output import OUTPUT
from runwatch.tui.output.window import Window
from runwatch.tui.parts import Part, role_style, width_of
from runwatch.tui.widgets.line_view import LineView

GUTTERS = {Stream.STDOUT: ("  ", ""), Stream.STDERR: ("▎ ", "error"), Stream.SYSTEM: ("» ", "accent")}
GUTTER_WIDTH = 2
TAIL_MARGIN = 20


class OutputView(LineView):
    BINDINGS = bindings(OUTPUT)

    class WantsLines(Message):
        def __init__(self, view: "OutputView") -> None:
            super().__init__()
            self.view = view

    class Changed(Message):
        """Its length has changed, or whether it follows."""

    class Left(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.run: Run | None = None
        self.following = True
        self.window = Window()
        self._column = 0
        self._stale = False

    @property
    def count(self) -> int:
        return self.window.total

    def show(self, run: Run) -> None:
        before, self.run = self.run, run
        if before is None or before.id != run.id or before.pruned != run.pruned:
            self.window, self.top, self._column = Window(), 0, 0
            self._set_following(True)
            self.set_notice()
            self.reload()
        elif (before.last_seq, before.status) != (run.last_seq, run.status):
            self.reload()

    def reload(self) -> None:
        self._stale = True
        self.post_message(self.WantsLines(self))

    def next_request(self) -> ReadLines | None:
        rows = self.page_rows
        if self.run is None or not rows or (not self._stale and self.window.holds(self.top, self.top + rows)):
            return None
        self._stale = False
        if self.following:
            return ReadLines(self.run.id, -(rows + TAIL_MARGIN), rows + TAIL_MARGIN)
        return ReadLines(self.run.id, max(self.top - rows, 0), 3 * rows)

    def receive(self, request: ReadLines, page: LinePage) -> None:
        if self.run is None or request.run != self.run.id:
            return
        before = self._in_sight()
        self.window.replace(page)
        self.top = self.last_top if self.following else min(self.top, self.last_top)
        self.set_notice((_why_empty(self.run), "muted"))
        if self._in_sight() != before:
            self.refresh()
        self.post_message(self.Changed())

    def move_to(self, top: int) -> None:
        super().move_to(top)
        self._set_following(self.top == self.last_top)
        self.post_message(self.WantsLines(self))

    def on_resize(self) -> None:
        self.move_to(self.last_top if self.following else self.top)

    def on_show(self) -> None:
        self.on_resize()

    def action_follow(self) -> None:
        self.action_last()

    def action_pan(self, direction: int) -> None:
        width = self.size.width - GUTTER_WIDTH - 1
        column = max(self._column + direction * (width // 2), 0)
        lines = filter(None, map(self.window.lines.get, range(self.top, self.top + self.page_rows)))
        edge = self._column + width
        if direction < 0 or any(self.window.drawn(line, edge).cell_length > edge for line in lines):
            self._column = column
            self.refresh()

    def action_leave(self) -> None:
        self.post_message(self.Left())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "follow" or not self.following

    def draw_row(self, index: int, width: int) -> Strip:
        if (line := self.window.lines.get(index)) is None:
            return Strip([])
        room = width - GUTTER_WIDTH
        text = self.window.drawn(line, self._column + room)
        end: list[Part] = []
        if line.omitted:
            end = [(f" … {format_size(line.omitted)} omitted", "italic accent")]
        elif text.cell_length > self._column + room:
            end = [("…", "muted")]
        text = text.crop(self._column, self._column + max(room - width_of(end), 0))
        if line.stream is Stream.SYSTEM:
            text = text.apply_style(role_style("italic accent", self.app.theme_variables))
        return Strip([*self.strip([GUTTERS[line.stream]]), *text, *self.strip(end)])

    def _in_sight(self) -> list[object]:
        """Whatever a repaint would show, so that a run that repeats itself costs none."""
        lines = map(self.window.lines.get, range(self.top, self.top + self.page_rows))
        thumb = self.count and (self.page_rows**2 // self.count, 4 * self.page_rows * self.top // self.count)
        return [thumb, *(line and (line.text, line.stream, line.omitted) for line in lines)]

    def _set_following(self, following: bool) -> None:
        if following != self.following:
            self.following = following
            self.refresh_bindings()
            self.post_message(self.Changed())


def _why_empty(run: Run) -> str:
    if run.pruned:
        return "This run's log was pruned."
    if not run.status.finished:
        return "No output yet."
    if run.stdout_bytes or run.stderr_bytes:
        return "This run's output was not kept."
    return "It printed nothing." if run.started_at else "It never ran."
