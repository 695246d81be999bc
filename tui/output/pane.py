"""One pane, and what its keys do."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import counted, printable
from runwatch.core.model.errors import Conflict, RunwatchError
from runwatch.core.model.logs import SaveLog
from runwatch.core.model.output import Stream
from runwatch.core.model.units import format_size
from runwatch.tui.actions import OUTPUT
from runwatch.tui.form_input import local_path
from runwatch.tui.keymap import bindings
from runwatch.tui.output import captions, clipboard
from runwatch.tui.output.bar import BarPrompt
from runwatch.tui.output.clipboard import selected_text
from runwatch.tui.output.finder import SearchController
from runwatch.tui.output.frame import FramedLog
from runwatch.tui.output.subject import OutputSource
from runwatch.tui.output.view import OutputView, Point, Selection
from runwatch.tui.screens.dialogs import Confirm
from runwatch.tui.styled_text import Part

NEXT_STREAM = {None: Stream.STDERR, Stream.STDERR: Stream.STDOUT, Stream.STDOUT: None}
ROOMY_WIDTH, ROOMY_HEIGHT = 36, 4  # a smaller pane is zoomed before it asks anything


class OutputPane(FramedLog):
    BINDINGS = bindings(OUTPUT)

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__(client)
        self.finder = SearchController(self, self._in_turn)
        self._saver = LogSaver(self, self._say)
        self._turn = asyncio.Lock()
        self._message: list[Part] = []
        self._offered: object = None

    def start_over(self, *, same_source: bool) -> None:
        self._stop_waiting()
        if self.finder.search and not same_source:
            self.finder.clear()
        self._message = []
        super().start_over(same_source=same_source)
        self.finder.restart()

    def reload(self) -> None:
        if self.finder.search and self.finder.search.error:
            self.finder.restart()
        super().reload()

    def view_changed(self) -> None:
        if self.finder.search:
            self.finder.search.mark()
        super().view_changed()

    def why_empty(self, subject: OutputSource) -> str:
        if self.finder.filtering and self.finder.search:
            unseen = captions.not_searched(self.finder.search, subject)
            found = f"None found {unseen}." if unseen else "No lines match."
            return found if self.finder.search.caught_up else "Searching…"
        return super().why_empty(subject)

    def describe(self) -> None:
        if not self.is_attached:
            return
        selection = self.view.painter.selection
        left, right = (
            captions.selecting(selection) if selection and selection.lines else self.finder.describe()
        )
        self.bar.show(self._message or left, right)
        super().describe()
        if (
            offered := (self.view.port.following, bool(self.finder.search), bool(self.subject))
        ) != self._offered:
            self._offered = offered
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "follow":
            return not self.view.port.following
        if action == "match":
            return self.finder.search is not None
        return action == "leave" or self.subject is not None

    def on_descendant_blur(self) -> None:
        if self._message and not self.has_focus_within:
            self._say([])

    def on_pointed_view_selected(self) -> None:
        self.action_copy()

    def action_leave(self) -> None:
        self._stop_waiting()
        self._message = []
        if self.view.painter.selection:
            self.view.select(None)
        elif self.finder.search:
            self.finder.clear()
        else:
            self.view.painter.current = None
            self.view.update()
            self.post_message(OutputView.Left())

    def action_follow(self) -> None:
        self._stop_waiting()
        self._message = []
        self.view.follow()
        self.loader.reload()  # frames that were shown for a match are folded again

    def action_pan(self, direction: int) -> None:
        self.view.pan(direction)

    def action_wrap(self) -> None:
        port = self.view.port
        port.wrap, port.column, port.skip = not port.wrap, 0, 0
        self.view.update()

    def action_numbers(self) -> None:
        self.view.painter.numbers = not self.view.painter.numbers
        self.view.update()

    def action_times(self) -> None:
        self.view.painter.times = not self.view.painter.times
        self.view.update()

    def action_frames(self) -> None:
        self.loader.fold = not self.loader.fold
        self.loader.reload()
        self._say(
            [("Showing only the last frame" if self.loader.fold else "Showing every frame", "foreground")]
        )

    def action_stream(self) -> None:
        self.stream = NEXT_STREAM[self.stream]
        self.start_over(same_source=True)

    def action_search(self) -> None:
        self._make_room()
        self.finder.ask(filtering=False)

    def action_filter(self) -> None:
        self._message = []
        if self.finder.search:
            self.finder.toggle_filter()
        else:
            self._make_room()
            self.finder.ask(filtering=True)

    def action_match(self, direction: int) -> None:
        self._say([])
        self.finder.step(direction)

    def action_go_to(self) -> None:
        self._make_room()
        self.bar.ask(BarPrompt("Go to line", self._go_to))

    def action_select(self) -> None:
        self._message = []
        selection, rows = self.view.painter.selection, self.view.port.rows
        if selection and selection.lines:
            self.view.select(Selection(selection.head, selection.head, anchored=not selection.anchored))
        elif rows:
            point = self._current() or Point(rows[-1].entry.key)
            self.view.select(Selection(point, point))

    def action_copy(self) -> None:
        self._in_turn(partial(self._copy, self.view.painter.selection), "Not copied")

    def action_save(self) -> None:
        if self.subject:
            self._make_room()
            self._saver.ask(self.subject)

    def _go_to(self, answer: str | None) -> None:
        digits = (answer or "").strip().replace(",", "").replace("_", "")
        if not digits.isdecimal():
            self._say([(f"{printable(digits)} is not a line's number", "error")] if digits else [])
            return
        search = self.finder.search
        total = (
            search.state.lines
            if self.finder.filtering and search and search.state
            else self.view.port.window.total
        )
        if self.finder.filtering:
            self.finder.toggle_filter()
        if total:
            self.view.painter.current = line = max(min(int(digits), total) - 1, 0)
            self.loader.reload()
            self.view.go_to(line)
        self._say([(f"There are only {counted(total, 'line')}", "warning")] if int(digits) > total else [])

    def _current(self) -> Point | None:
        """The line that was gone to, unless the user has moved away."""
        view, search = self.view, self.finder.search
        if view.seeking and view.painter.current is not None:
            return Point(
                search.current.index
                if self.finder.filtering and search and search.current
                else view.painter.current
            )
        return next(
            (Point(row.entry.key) for row in view.port.rows if row.entry.line.number == view.painter.current),
            None,
        )

    async def _copy(self, selection: Selection | None) -> None:
        rows, listing = self.view.port.rows, self.loader.listing
        if not selection and (point := self._current()):
            selection = Selection(point, point)
        elif (
            not selection
            and rows
            and not (self.finder.search and not self.finder.filtering and not self.finder.search.current)
        ):
            selection = Selection(Point(rows[0].entry.key), Point(rows[-1].entry.key))
        if not selection or not listing:
            self._say([("Nothing to copy", "warning")])
            return
        copied = await selected_text(
            self.client, listing, self.view.port.window, selection, fold=self.loader.fold
        )
        if not copied.text.strip():
            self._say([("Nothing to copy", "warning")])
            return
        ways = await clipboard.copy(self.app, copied.text)
        one_part = not selection.lines and copied.lines == 1
        amount = counted(len(copied.text), "character") if one_part else counted(copied.lines, "line")
        lacking = f" without {format_size(copied.omitted)} of a long line" if copied.omitted else ""
        if selection.lines and self.view.painter.selection == selection:
            self.view.select(None)
        self._say(
            [
                (f"Copied {amount}", "bold success"),
                (lacking, "bold warning"),
                (f" through {' and '.join(ways)}", "muted"),
            ]
        )

    def _say(self, message: list[Part]) -> None:
        self._message = message
        self.describe()

    def _make_room(self) -> None:
        self._stop_waiting()
        self._message = []
        if self.size.width < ROOMY_WIDTH or self.size.height < ROOMY_HEIGHT:
            self.post_message(self.WantsZoom(self, toggle=False))

    def _in_turn(self, step: Callable[[], Awaitable[None]], failure: str = "Not found") -> None:
        """Keys typed ahead, such as a copy right after a search, wait for those before them."""

        async def take_turn() -> None:
            async with self._turn:
                try:
                    await step()
                except RunwatchError as error:
                    self.notify(
                        printable(error.message), title=failure, severity="error", timeout=10, markup=False
                    )

        self.run_worker(take_turn, group="turns")  # type: ignore[arg-type]

    def _stop_waiting(self) -> None:
        if self.is_attached:
            self.workers.cancel_group(self, "turns")


class LogSaver:
    def __init__(self, pane: FramedLog, say: Callable[[list[Part]], None]) -> None:
        self._pane, self._say = pane, say
        self._refused: dict[str, str] = {}  # by log: the name to offer again, to be mended

    def ask(self, subject: OutputSource) -> None:
        stream = self._pane.stream
        stem = subject.run.id if subject.run else re.sub(r"[^\w.-]+", "-", subject.target)
        offer = self._refused.pop(subject.log, f"{stem}.{stream}.log" if stream else f"{stem}.log")

        def answered(name: str | None) -> None:
            self._say([])
            if name and name.strip():
                # The screen owns the work, so that it goes on if this pane is unpinned.
                self._pane.screen.run_worker(self._save(subject, name.strip()))

        self._pane.bar.ask(BarPrompt(f"Save {stream or 'all output'} to", answered, text=offer))

    async def _save(self, subject: OutputSource, name: str) -> None:
        app = self._pane.app
        try:
            request = SaveLog(subject.log, _full_path(name), self._pane.stream)
            try:
                size = await self._write(request)
            except Conflict:
                path = Path(request.path)
                effect = "What it holds now will be lost."
                question = Confirm(
                    "Overwrite this file?",
                    subject=path.name,
                    target=str(path.parent),
                    effect=effect,
                    danger=True,
                )
                if not await app.push_screen_wait(question):
                    self._refused = {subject.log: name}
                    return
                size = await self._write(replace(request, overwrite=True))
        except (RunwatchError, OSError) as error:
            self._refused = {subject.log: name}
            app.notify(printable(str(error)), title="Not saved", severity="error", timeout=10, markup=False)
            return
        finally:
            self._say([])
        said = printable(request.path)
        if subject.incomplete:
            said += "\nThe log lacks some of the output, and so does the file."
        masked = bool(subject.run and subject.run.stdout_masks and request.stream is not Stream.STDERR)
        if masked:
            said += "\nSecrets are masked in the log, and so in the file."
        title = f"Saved {format_size(size)}" + (", the output so far" if subject.live else "")
        app.notify(
            said,
            title=title,
            severity="warning" if subject.incomplete or masked else "information",
            markup=False,
        )

    async def _write(self, request: SaveLog) -> int:
        size = 0
        async with aclosing(self._pane.client.stream(request)) as steps:
            async for saved in steps:
                size = saved.bytes
                self._say([(f"Saving… {saved.share:.0%}", "bold primary")])
        return size


def _full_path(name: str) -> str:
    path = local_path(name)
    return str(Path(path).absolute()) + "/" * path.endswith("/")
