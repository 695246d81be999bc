"""Searching and filtering in a pane: what is typed, which match is current, and what the pane lists."""

from collections.abc import Awaitable, Callable
from functools import partial

from textual.timer import Timer

from runwatch.core.model.logs import Query
from runwatch.tui.output import captions
from runwatch.tui.output.bar import BarPrompt
from runwatch.tui.output.frame import FramedLog
from runwatch.tui.output.loader import LineQuery
from runwatch.tui.output.search import END, Search
from runwatch.tui.styled_text import Part

TYPING_SECONDS = 0.2


class SearchController:
    def __init__(self, pane: FramedLog, in_turn: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self.search: Search | None = None
        self.filtering = False
        self._pane, self._view, self._in_turn = pane, pane.view, in_turn
        self._last = Query("")
        self._regex = False
        self._typing: Timer | None = None
        self._listed: object = None

    def ask(self, *, filtering: bool) -> None:
        def label() -> str:
            return captions.search_label(regex=self._regex, filtering=filtering)

        def typed(text: str) -> None:
            self._stop_typing()
            self._typing = self._pane.set_timer(TYPING_SECONDS, partial(self._begin, text, filtering))

        def switch() -> None:
            self._regex = not self._regex
            question.label = label()
            typed(question.text)

        def answered(text: str | None) -> None:
            self._stop_typing()
            self._begin(text or "", filtering)
            if self.search:
                self._last = self.search.query
                if not filtering:
                    self._in_turn(self._go_to_first)

        self.clear()
        question = BarPrompt(label(), answered, typed, switch, earlier=self._last.text)
        self._pane.bar.ask(question)

    def clear(self) -> None:
        self._stop_typing()
        self._begin("", False)

    def restart(self) -> None:
        """On the lines that the pane has now."""
        if search := self.search:
            search.close()
            self.search = self._listed = None
            self._begin(search.query.text, self.filtering)

    def toggle_filter(self) -> None:
        self.filtering = not self.filtering
        self._relist()
        if self.search and (match := self.search.current):
            self._view.painter.current = match.line
            self._view.go_to(match.index if self.filtering else match.line, to_match=True)

    def step(self, direction: int) -> None:
        self._in_turn(partial(self._step, direction))

    def describe(self) -> tuple[list[Part], list[Part]]:
        if not (search := self.search):
            return [], []
        entry = next(
            (
                row.entry
                for row in self._view.port.rows
                if row.entry.line.number == self._view.painter.current
            ),
            None,
        )
        unmarked = entry and all(self._view.marks.get(part) == [] for part in entry.parts)
        hidden = bool(unmarked and search.current and search.current.excerpt)
        terms = captions.search_terms(search, filtering=self.filtering, out_of_sight=hidden)
        return terms, captions.search_progress(search, self._pane.subject)

    def _stop_typing(self) -> None:
        if self._typing:
            self._typing.stop()

    def _begin(self, text: str, filtering: bool) -> None:
        query, subject = Query(text, self._regex), self._pane.subject
        if self.search and (self.search.query != query or self.search.error):
            self.search.close()
            self.search = None
            if not self.filtering:
                self._view.painter.current = None
        if text and subject and not self.search:
            listing = LineQuery(subject.log, self._pane.stream)
            self.search = Search(self._pane.client, self._view, listing, query, self._progressed)
        self.filtering = filtering and self.search is not None
        self._relist()
        self._view.update()

    def _progressed(self) -> None:
        self._relist()
        if self.filtering and self.search:
            if not self.search.caught_up:
                self._view.port.seen = None  # these are not new lines, only newly found
            self._pane.loader.reload()
        self._pane.describe()

    def _relist(self) -> None:
        """Has the pane list the matches or all the lines. Leaving a filter keeps the place."""
        pane, port, search = self._pane, self._view.port, self.search
        listed = (
            (search, search.state and search.state.search, search.error)
            if search and self.filtering
            else None
        )
        if listed == self._listed or not pane.subject:
            return
        self._listed, listing = listed, LineQuery(pane.subject.log, pane.stream)
        current = self._view.painter.current
        in_sight = [row.entry.line.number for row in port.rows]
        place = None if port.following or not in_sight else current if current in in_sight else in_sight[0]
        if not search or not listed:
            pane.loader.use(listing)
        else:
            pane.loader.use(
                listing._replace(search=search.state.search) if search.state and not search.error else None
            )
        self._view.reset()
        if listed:
            self._view.set_notice(("No lines to show." if search and search.error else "Searching…", "muted"))
        elif place is not None:
            port.seen, self._view.painter.current = None, place
            self._view.go_to(place)

    async def _go_to_first(self) -> None:
        """From the end of a log, the latest match is the one that is wanted."""
        port = self._view.port
        if not port.rows:
            await self._go(END, backward=True)
        elif port.following:  # not from END, which a flood can keep ahead of the search
            await self._go(port.rows[-1].entry.line.number, backward=True)
        else:
            await self._go(port.rows[0].entry.line.number, backward=False)

    async def _step(self, direction: int) -> None:
        port, current = self._view.port, self._view.painter.current
        in_sight = [row.entry.line.number for row in port.rows]
        if current is not None and (current in in_sight or self._view.seeking):
            await self._go(current + direction, backward=direction < 0)
        elif in_sight and not port.following:
            await self._go(in_sight[0 if direction > 0 else -1], backward=direction < 0)
        else:
            await self._go_to_first()

    async def _go(self, line: int, *, backward: bool) -> None:
        search = self.search
        if search and (match := await search.find(line, backward=backward)):
            self._view.painter.current, self._view.painter.selection = match.line, None
            if self._view.port.window.folded:
                self._pane.loader.reload()
            if self.filtering and self._view.port.following:
                self._view.port.seen = None
            self._view.go_to(match.index if self.filtering else match.line, to_match=True)
