"""The output pane, and what its keys do."""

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
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.output import clipboard
from runwatch.tui.output.bar import BarPrompt
from runwatch.tui.output.clipboard import selected_text
from runwatch.tui.output.frame import LogFrame, OutputSource
from runwatch.tui.output.search import SearchController, not_searched
from runwatch.tui.output.view import OutputView, Point, Selection
from runwatch.tui.screens.dialogs import Confirm
from runwatch.tui.styled_text import Part

NEXT_STREAM = {None: Stream.STDERR, Stream.STDERR: Stream.STDOUT, Stream.STDOUT: None}
PROMPT_WIDTH, PROMPT_HEIGHT = 36, 4  # a smaller pane is zoomed before it asks anything


class OutputPane(LogFrame):
    """A log in its frame, with the keys to search, select, copy and save it."""

    BINDINGS = bindings(OUTPUT)

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__(client)
        self.searcher = SearchController(self, self._enqueue)
        self._saver = LogSaver(self, self._show_message)
        self._queue_lock = asyncio.Lock()
        self._message: list[Part] = []
        self._binding_state: object = None

    def reset(self, *, same_source: bool) -> None:
        self._cancel_queued()
        if self.searcher.search and not same_source:
            self.searcher.clear()
        self._message = []
        super().reset(same_source=same_source)
        self.searcher.restart()

    def reload(self) -> None:
        if self.searcher.search and self.searcher.search.error:
            self.searcher.restart()
        super().reload()

    def view_changed(self) -> None:
        if self.searcher.search:
            self.searcher.search.update_highlights()
        super().view_changed()

    def empty_text(self, source: OutputSource) -> str:
        if self.searcher.filtering and self.searcher.search:
            unseen = not_searched(self.searcher.search, source)
            found = f"None found {unseen}." if unseen else "No lines match."
            return found if self.searcher.search.caught_up else "Searching…"
        return super().empty_text(source)

    def update_labels(self) -> None:
        if not self.is_attached:
            return
        selection = self.view.painter.selection
        left, right = (
            _selection_labels(selection) if selection and selection.lines else self.searcher.labels()
        )
        self.bar.show(self._message or left, right)
        super().update_labels()
        if (
            state := (self.view.viewport.following, bool(self.searcher.search), bool(self.source))
        ) != self._binding_state:
            self._binding_state = state
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "follow":
            return not self.view.viewport.following
        if action == "match":
            return self.searcher.search is not None
        return action == "leave" or self.source is not None

    def on_descendant_blur(self) -> None:
        if self._message and not self.has_focus_within:
            self._show_message([])

    def on_output_view_selected(self) -> None:
        self.action_copy()

    def action_leave(self) -> None:
        """Undo one thing at each press: the selection, then the search, then the pane's focus."""
        self._cancel_queued()
        self._message = []
        if self.view.painter.selection:
            self.view.select(None)
        elif self.searcher.search:
            self.searcher.clear()
        else:
            self.view.painter.current = None
            self.view.update()
            self.post_message(OutputView.Left())

    def action_follow(self) -> None:
        self._cancel_queued()
        self._message = []
        self.view.follow()
        self.loader.reload()  # frames that were shown for a match are folded again

    def action_pan(self, direction: int) -> None:
        self.view.pan(direction)

    def action_wrap(self) -> None:
        viewport = self.view.viewport
        viewport.wrap, viewport.column, viewport.skip = not viewport.wrap, 0, 0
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
        self._show_message(
            [("Showing only the last frame" if self.loader.fold else "Showing every frame", "foreground")]
        )

    def action_stream(self) -> None:
        self.stream = NEXT_STREAM[self.stream]
        self.reset(same_source=True)

    def action_search(self) -> None:
        self._prepare_for_prompt()
        self.searcher.ask(filtering=False)

    def action_filter(self) -> None:
        self._message = []
        if self.searcher.search:
            self.searcher.toggle_filter()
        else:
            self._prepare_for_prompt()
            self.searcher.ask(filtering=True)

    def action_match(self, direction: int) -> None:
        self._show_message([])
        self.searcher.step(direction)

    def action_go_to(self) -> None:
        self._prepare_for_prompt()
        self.bar.ask(BarPrompt("Go to line", self._go_to))

    def action_select(self) -> None:
        """Start selecting lines, or switch between moving the selection's start and extending it."""
        self._message = []
        selection, rows = self.view.painter.selection, self.view.viewport.rows
        if selection and selection.lines:
            self.view.select(Selection(selection.head, selection.head, anchored=not selection.anchored))
        elif rows:
            point = self._current_point() or Point(rows[-1].entry.key)
            self.view.select(Selection(point, point))

    def action_copy(self) -> None:
        self._enqueue(partial(self._copy, self.view.painter.selection), "Not copied")

    def action_save(self) -> None:
        if self.source:
            self._prepare_for_prompt()
            self._saver.ask(self.source)

    def _go_to(self, answer: str | None) -> None:
        digits = (answer or "").strip().replace(",", "").replace("_", "")
        if not digits.isdecimal():
            self._show_message([(f"{printable(digits)} is not a line's number", "error")] if digits else [])
            return
        search = self.searcher.search
        total = (
            search.state.lines
            if self.searcher.filtering and search and search.state
            else self.view.viewport.cache.total
        )
        if self.searcher.filtering:
            self.searcher.toggle_filter()
        if total:
            self.view.painter.current = line = max(min(int(digits), total) - 1, 0)
            self.loader.reload()
            self.view.go_to(line)
        self._show_message(
            [(f"There are only {counted(total, 'line')}", "warning")] if int(digits) > total else []
        )

    def _current_point(self) -> Point | None:
        """Return the line that the user last jumped to, unless they have scrolled away from it."""
        view, search = self.view, self.searcher.search
        if view.seeking and view.painter.current is not None:
            return Point(
                search.current.index
                if self.searcher.filtering and search and search.current
                else view.painter.current
            )
        return next(
            (
                Point(row.entry.key)
                for row in view.viewport.rows
                if row.entry.line.number == view.painter.current
            ),
            None,
        )

    async def _copy(self, selection: Selection | None) -> None:
        """Copy the selection, or else the current line, or else the lines in sight."""
        rows, line_query = self.view.viewport.rows, self.loader.line_query
        if not selection and (point := self._current_point()):
            selection = Selection(point, point)
        elif (
            not selection
            and rows
            and not (
                self.searcher.search and not self.searcher.filtering and not self.searcher.search.current
            )
        ):
            selection = Selection(Point(rows[0].entry.key), Point(rows[-1].entry.key))
        if not selection or not line_query:
            self._show_message([("Nothing to copy", "warning")])
            return
        copied = await selected_text(
            self.client, line_query, self.view.viewport.cache, selection, fold=self.loader.fold
        )
        if not copied.text.strip():
            self._show_message([("Nothing to copy", "warning")])
            return
        routes = await clipboard.copy(self.app, copied.text)
        one_part = not selection.lines and copied.lines == 1
        amount = counted(len(copied.text), "character") if one_part else counted(copied.lines, "line")
        lacking = f" without {format_size(copied.omitted)} of a long line" if copied.omitted else ""
        if selection.lines and self.view.painter.selection == selection:
            self.view.select(None)
        self._show_message(
            [
                (f"Copied {amount}", "bold success"),
                (lacking, "bold warning"),
                (f" through {' and '.join(routes)}", "muted"),
            ]
        )

    def _show_message(self, message: list[Part]) -> None:
        self._message = message
        self.update_labels()

    def _prepare_for_prompt(self) -> None:
        self._cancel_queued()
        self._message = []
        if self.size.width < PROMPT_WIDTH or self.size.height < PROMPT_HEIGHT:
            self.post_message(self.ZoomRequested(self, toggle=False))

    def _enqueue(self, step: Callable[[], Awaitable[None]], failure: str = "Not found") -> None:
        """Run a step after those before it, so that a copy typed right after a search copies the match."""

        async def run_in_order() -> None:
            async with self._queue_lock:
                try:
                    await step()
                except RunwatchError as error:
                    self.notify(
                        printable(error.message), title=failure, severity="error", timeout=10, markup=False
                    )

        self.run_worker(run_in_order, group="queue")  # type: ignore[arg-type]

    def _cancel_queued(self) -> None:
        if self.is_attached:
            self.workers.cancel_group(self, "queue")


def _selection_labels(selection: Selection) -> tuple[list[Part], list[Part]]:
    """Return the bar's two ends while lines are being selected."""
    what = (
        f"{counted(len(selection.keys), 'line')} selected" if selection.anchored else "Move to the first line"
    )
    again = "start elsewhere" if selection.anchored else "start here"
    keys = f"{first_key('output.copy')} copy  {first_key('output.select')} {again}"
    return [(what, "bold primary")], [(keys, "muted")]


class LogSaver:
    """Asks for a file's name, and has the supervisor save the pane's log there."""

    def __init__(self, pane: LogFrame, show_message: Callable[[list[Part]], None]) -> None:
        self._pane, self._show_message = pane, show_message
        self._failed_names: dict[str, str] = {}  # by log; suggested again, so that it can be corrected

    def ask(self, source: OutputSource) -> None:
        stream = self._pane.stream
        stem = source.run.id if source.run else re.sub(r"[^\w.-]+", "-", source.target)
        suggestion = self._failed_names.pop(source.log, f"{stem}.{stream}.log" if stream else f"{stem}.log")

        def on_answer(name: str | None) -> None:
            self._show_message([])
            if name and name.strip():
                # The screen owns the work, so that it goes on if this pane is unpinned.
                self._pane.screen.run_worker(self._save(source, name.strip()))

        self._pane.bar.ask(BarPrompt(f"Save {stream or 'all output'} to", on_answer, text=suggestion))

    async def _save(self, source: OutputSource, name: str) -> None:
        app = self._pane.app
        try:
            request = SaveLog(source.log, _full_path(name), self._pane.stream)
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
                    self._failed_names = {source.log: name}
                    return
                size = await self._write(replace(request, overwrite=True))
        except (RunwatchError, OSError) as error:
            self._failed_names = {source.log: name}
            app.notify(printable(str(error)), title="Not saved", severity="error", timeout=10, markup=False)
            return
        finally:
            self._show_message([])
        message = printable(request.path)
        if source.incomplete:
            message += "\nThe log lacks some of the output, and so does the file."
        masked = bool(source.run and source.run.stdout_masks and request.stream is not Stream.STDERR)
        if masked:
            message += "\nSecrets are masked in the log, and so in the file."
        title = f"Saved {format_size(size)}" + (", the output so far" if source.live else "")
        app.notify(
            message,
            title=title,
            severity="warning" if source.incomplete or masked else "information",
            markup=False,
        )

    async def _write(self, request: SaveLog) -> int:
        size = 0
        async with aclosing(self._pane.client.stream(request)) as steps:
            async for saved in steps:
                size = saved.bytes
                self._show_message([(f"Saving… {saved.share:.0%}", "bold primary")])
        return size


def _full_path(name: str) -> str:
    """Return an absolute path, keeping a last slash so that a folder's name is refused."""
    path = local_path(name)
    return str(Path(path).absolute()) + "/" * path.endswith("/")
