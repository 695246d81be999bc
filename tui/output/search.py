"""A pane's search. The supervisor runs the pattern, even to highlight, so none can freeze the screen."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from textual.worker import Worker

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import NotFound, RunwatchError
from runwatch.core.model.logs import FindMatch, MarkMatches, Match, Query, SearchLog, SearchState
from runwatch.tui.output.loader import LineQuery
from runwatch.tui.output.view import OutputView

MARK_CHARACTERS = 200_000  # asked about at once
END = 1 << 62


class Search:
    def __init__(
        self,
        client: AsyncSupervisorClient,
        view: OutputView,
        listing: LineQuery,
        query: Query,
        changed: Callable[[], None],
    ) -> None:
        self.query = query
        self.state: SearchState | None = None
        self.caught_up = False  # at least once
        self.error: RunwatchError | None = None
        self.current: Match | None = None
        self.wrapped = False
        self._client, self._view, self._changed = client, view, changed
        self._request = SearchLog(listing.log, query, listing.stream)
        self._news, self._unmarked = asyncio.Event(), asyncio.Event()
        self._workers: list[Worker[None]] = [view.run_worker(self._watch), view.run_worker(self._mark)]

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        self._view.marks.clear()

    def mark(self) -> None:
        """The pane may hold other lines now."""
        self._unmarked.set()

    async def find(self, line: int, *, backward: bool) -> Match | None:
        """The nearest match from that line on, round the end if need be, once the search gets there."""
        self.wrapped = False
        match = await self._nearest(line, backward) if line >= 0 else None
        if not match and (match := await self._nearest(END if backward else 0, backward)):
            self.wrapped = True
        self.current = match
        return match

    async def _nearest(self, line: int, backward: bool) -> Match | None:
        while not self.error:
            news, state = self._news, self.state
            complete = state and self.caught_up
            if state and (complete or not backward or state.lines > line):
                try:
                    match = await self._client.call(FindMatch(state.search, line, backward))
                    if match or complete or backward:
                        return match
                except NotFound:  # the supervisor has restarted, and the search is about to
                    pass
            await news.wait()
        return None

    async def _watch(self) -> None:
        try:
            async with aclosing(self._client.stream(self._request)) as states:
                async for state in states:
                    same = self.state is not None and self.state.search == state.search
                    self.state, self.caught_up = state, state.share == 1 or (same and self.caught_up)
                    self._tell()
        except RunwatchError as error:
            self.error = error
            self._tell()

    def _tell(self) -> None:
        news, self._news = self._news, asyncio.Event()
        news.set()
        self.mark()
        self._changed()

    async def _mark(self) -> None:
        marks = self._view.marks
        while await self._unmarked.wait() and not self.error:
            self._unmarked.clear()
            if not self.state or not (texts := self._texts_to_mark()):
                continue
            try:
                spans = await self._client.call(MarkMatches(self.state.search, texts))
            except NotFound:  # its feed is about to say why, or to begin again
                continue
            except RunwatchError as error:
                self.error = error
                return self._tell()
            marks.update(zip(texts, spans, strict=True))
            self._view.update()
        return None

    def _texts_to_mark(self) -> list[str]:
        port, marks = self._view.port, self._view.marks
        entries = [*(row.entry for row in port.rows), *port.window.entries]
        held = dict.fromkeys(part for entry in entries for part in entry.parts)
        for text in marks.keys() - held.keys():
            del marks[text]
        texts, room = [], MARK_CHARACTERS
        for text in held:
            if text not in marks and room > 0:
                texts.append(text)
                room -= len(text)
        return texts
