"""Searching and filtering in a pane.

The supervisor runs the pattern, even to find what to highlight, so that no pattern can freeze the screen.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

from textual.timer import Timer
from textual.worker import Worker

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import counted, printable
from runwatch.core.model.errors import NotFound, RunwatchError
from runwatch.core.model.logs import FindMatch, MarkMatches, Match, Query, SearchLog, SearchState
from runwatch.tui.keymap import first_key
from runwatch.tui.output.bar import BarPrompt
from runwatch.tui.output.frame import LogFrame, OutputSource
from runwatch.tui.output.loader import LineQuery
from runwatch.tui.output.view import OutputView
from runwatch.tui.styled_text import Part

DEBOUNCE_SECONDS = 0.2

HIGHLIGHT_CHARACTERS = 200_000  # how much text one request for highlights holds
END = 1 << 62  # a line number past the end of any log


class SearchController:
    """The user's side of a search: the prompt, the current match, and whether the pane is filtered."""

    def __init__(self, pane: LogFrame, enqueue: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        """`enqueue` runs a step after those that earlier keys began."""
        self.search: Search | None = None
        self.filtering = False
        self._pane, self._view, self._enqueue = pane, pane.view, enqueue
        self._last_query = Query("")
        self._regex = False
        self._debounce: Timer | None = None
        self._listed: object = None

    def ask(self, *, filtering: bool) -> None:
        """Prompt for a query, and search as it is typed."""

        def label() -> str:
            return _search_label(regex=self._regex, filtering=filtering)

        def on_change(text: str) -> None:
            self._cancel_debounce()
            self._debounce = self._pane.set_timer(DEBOUNCE_SECONDS, partial(self._begin, text, filtering))

        def on_switch() -> None:
            self._regex = not self._regex
            prompt.label = label()
            on_change(prompt.text)

        def on_answer(text: str | None) -> None:
            self._cancel_debounce()
            self._begin(text or "", filtering)
            if self.search:
                self._last_query = self.search.query
                if not filtering:
                    self._enqueue(self._go_to_first)

        self.clear()
        prompt = BarPrompt(label(), on_answer, on_change, on_switch, previous=self._last_query.text)
        self._pane.bar.ask(prompt)

    def clear(self) -> None:
        self._cancel_debounce()
        self._begin("", False)

    def restart(self) -> None:
        """Search again, in the log and stream that the pane shows now."""
        if search := self.search:
            search.close()
            self.search = self._listed = None
            self._begin(search.query.text, self.filtering)

    def toggle_filter(self) -> None:
        self.filtering = not self.filtering
        self._update_line_query()
        if self.search and (match := self.search.current):
            self._view.painter.current = match.line
            self._view.go_to(match.index if self.filtering else match.line, to_match=True)

    def step(self, direction: int) -> None:
        """Go to the next match, or with -1 to the previous one."""
        self._enqueue(partial(self._step, direction))

    def labels(self) -> tuple[list[Part], list[Part]]:
        """Return the bar's two ends: the query, and the count of matches."""
        if not (search := self.search):
            return [], []
        entry = next(
            (
                row.entry
                for row in self._view.viewport.rows
                if row.entry.line.number == self._view.painter.current
            ),
            None,
        )
        unmarked = entry and all(self._view.match_spans.get(part) == [] for part in entry.parts)
        hidden = bool(unmarked and search.current and search.current.excerpt)
        terms = _search_terms(search, filtering=self.filtering, out_of_sight=hidden)
        return terms, _search_progress(search, self._pane.source)

    def _cancel_debounce(self) -> None:
        if self._debounce:
            self._debounce.stop()

    def _begin(self, text: str, filtering: bool) -> None:
        """Search for the text, unless that search is already open. Empty text ends the search."""
        query, source = Query(text, self._regex), self._pane.source
        if self.search and (self.search.query != query or self.search.error):
            self.search.close()
            self.search = None
            if not self.filtering:
                self._view.painter.current = None
        if text and source and not self.search:
            line_query = LineQuery(source.log, self._pane.stream)
            self.search = Search(self._pane.client, self._view, line_query, query, self._on_progress)
        self.filtering = filtering and self.search is not None
        self._update_line_query()
        self._view.update()

    def _on_progress(self) -> None:
        self._update_line_query()
        if self.filtering and self.search:
            if not self.search.caught_up:
                self._view.viewport.seen = None  # these are not new lines, only newly found
            self._pane.loader.reload()
        self._pane.update_labels()

    def _update_line_query(self) -> None:
        """Have the pane list either the matches or all lines. Leaving a filter keeps the place."""
        pane, viewport, search = self._pane, self._view.viewport, self.search
        listed = (
            (search, search.state and search.state.search, search.error)
            if search and self.filtering
            else None
        )
        if listed == self._listed or not pane.source:
            return
        self._listed, line_query = listed, LineQuery(pane.source.log, pane.stream)
        current = self._view.painter.current
        in_sight = [row.entry.line.number for row in viewport.rows]
        place = (
            None if viewport.following or not in_sight else current if current in in_sight else in_sight[0]
        )
        if not search or not listed:
            pane.loader.set_query(line_query)
        else:
            pane.loader.set_query(
                line_query._replace(search=search.state.search) if search.state and not search.error else None
            )
        self._view.reset()
        if listed:
            self._view.set_notice(("No lines to show." if search and search.error else "Searching…", "muted"))
        elif place is not None:
            viewport.seen, self._view.painter.current = None, place
            self._view.go_to(place)

    async def _go_to_first(self) -> None:
        """Go to the first match from the top of the screen, or to the latest if the pane is following."""
        viewport = self._view.viewport
        if not viewport.rows:
            await self._go(END, backward=True)
        elif viewport.following:  # not from END, which a flood can keep ahead of the search
            await self._go(viewport.rows[-1].entry.line.number, backward=True)
        else:
            await self._go(viewport.rows[0].entry.line.number, backward=False)

    async def _step(self, direction: int) -> None:
        viewport, current = self._view.viewport, self._view.painter.current
        in_sight = [row.entry.line.number for row in viewport.rows]
        if current is not None and (current in in_sight or self._view.seeking):
            await self._go(current + direction, backward=direction < 0)
        elif in_sight and not viewport.following:
            await self._go(in_sight[0 if direction > 0 else -1], backward=direction < 0)
        else:
            await self._go_to_first()

    async def _go(self, line: int, *, backward: bool) -> None:
        search = self.search
        if search and (match := await search.find(line, backward=backward)):
            self._view.painter.current, self._view.painter.selection = match.line, None
            if self._view.viewport.cache.folded:
                self._pane.loader.reload()
            if self.filtering and self._view.viewport.following:
                self._view.viewport.seen = None
            self._view.go_to(match.index if self.filtering else match.line, to_match=True)


class Search:
    """One query that the supervisor is running over a log. It keeps the view's highlights up to date."""

    def __init__(
        self,
        client: AsyncSupervisorClient,
        view: OutputView,
        line_query: LineQuery,
        query: Query,
        changed: Callable[[], None],
    ) -> None:
        self.query = query
        self.state: SearchState | None = None
        self.caught_up = False  # it has reached the log's end at least once
        self.error: RunwatchError | None = None
        self.current: Match | None = None
        self.wrapped = False  # the last step went round the end of the log
        self._client, self._view, self._changed = client, view, changed
        self._request = SearchLog(line_query.log, query, line_query.stream)
        self._state_changed, self._highlights_due = asyncio.Event(), asyncio.Event()
        self._workers: list[Worker[None]] = [
            view.run_worker(self._watch),
            view.run_worker(self._fetch_highlights),
        ]

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        self._view.match_spans.clear()

    def update_highlights(self) -> None:
        """Fetch highlights for any lines that have come into the pane."""
        self._highlights_due.set()

    async def find(self, line: int, *, backward: bool) -> Match | None:
        """Return the nearest match from a line on, wrapping round if need be, once the search has got that
        far.
        """
        self.wrapped = False
        match = await self._nearest(line, backward) if line >= 0 else None
        if not match and (match := await self._nearest(END if backward else 0, backward)):
            self.wrapped = True
        self.current = match
        return match

    async def _nearest(self, line: int, backward: bool) -> Match | None:
        while not self.error:
            state_changed, state = self._state_changed, self.state
            complete = state and self.caught_up
            if state and (complete or not backward or state.lines > line):
                try:
                    match = await self._client.call(FindMatch(state.search, line, backward))
                    if match or complete or backward:
                        return match
                except NotFound:  # the supervisor has restarted, and the search will begin again
                    pass
            await state_changed.wait()
        return None

    async def _watch(self) -> None:
        try:
            async with aclosing(self._client.stream(self._request)) as states:
                async for state in states:
                    same = self.state is not None and self.state.search == state.search
                    self.state, self.caught_up = state, state.share == 1 or (same and self.caught_up)
                    self._notify()
        except RunwatchError as error:
            self.error = error
            self._notify()

    def _notify(self) -> None:
        state_changed, self._state_changed = self._state_changed, asyncio.Event()
        state_changed.set()
        self.update_highlights()
        self._changed()

    async def _fetch_highlights(self) -> None:
        match_spans = self._view.match_spans
        while await self._highlights_due.wait() and not self.error:
            self._highlights_due.clear()
            if not self.state or not (texts := self._texts_to_highlight()):
                continue
            try:
                spans = await self._client.call(MarkMatches(self.state.search, texts))
            except NotFound:  # `_watch` is about to report why, or to begin again
                continue
            except RunwatchError as error:
                self.error = error
                return self._notify()
            match_spans.update(zip(texts, spans, strict=True))
            self._view.update()
        return None

    def _texts_to_highlight(self) -> list[str]:
        """Return the next texts to ask about, those in sight first, and drop the highlights of lines that
        have gone.
        """
        viewport, match_spans = self._view.viewport, self._view.match_spans
        entries = [*(row.entry for row in viewport.rows), *viewport.cache.entries]
        held = dict.fromkeys(part for entry in entries for part in entry.parts)
        for text in match_spans.keys() - held.keys():
            del match_spans[text]
        texts, room = [], HIGHLIGHT_CHARACTERS
        for text in held:
            if text not in match_spans and room > 0:
                texts.append(text)
                room -= len(text)
        return texts


def _search_label(*, regex: bool, filtering: bool) -> str:
    return ("Filter" if filtering else "Search") + (" (regex)" if regex else "")


def _search_progress(search: Search, source: OutputSource | None) -> list[Part]:
    state, unseen = search.state, not_searched(search, source)
    if search.error:
        return [(printable(search.error.message), "error")]
    if not state:
        return [("searching…", "muted")]
    if state.stalled:
        return [(f"slow pattern, at {state.share:.0%}; {first_key('output.leave')} cancels", "warning")]
    if not search.caught_up:
        return [(f"{counted(state.matches, 'match')} so far · {int(state.share * 100)}%", "warning")]
    caveat = [(f" {unseen}", "warning")] if unseen else []
    if not state.matches:
        return [("none found", "warning"), *caveat] if caveat else [("no matches", "warning")]
    if not search.current:
        return [(counted(state.matches, "match"), "foreground"), *caveat]
    wrapped = [("wrapped round · ", "warning")] if search.wrapped and state.matches > 1 else []
    place = f"{search.current.index + 1:,} of {counted(state.matches, 'match')}"
    return [*wrapped, (place, "foreground"), *caveat]


def not_searched(search: Search, source: OutputSource | None) -> str:
    """Return words to follow a count of matches, if the search could not see all of the output."""
    if search.state and search.state.damaged:
        return "outside the damaged part"
    if source and source.loading:
        return "so far"
    if source and source.partial:
        return "in the loaded lines"
    if source and (source.incomplete or (source.run and source.run.pruned)):
        return "in what the log kept"
    return ""


def _search_terms(search: Search, *, filtering: bool, out_of_sight: bool) -> list[Part]:
    if out_of_sight and search.current:
        return [("In the omitted part ", "bold primary"), (printable(search.current.excerpt), "foreground")]
    label = _search_label(regex=search.query.regex, filtering=filtering)
    return [(label + " ", "bold primary"), (printable(search.query.text), "foreground")]
