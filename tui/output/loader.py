"""Fetches the lines that output panes ask for."""

import asyncio
import time

from msgspec.structs import replace

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.output import LinePage
from runwatch.core.model.requests.lines import ReadLines
from runwatch.tui.output.view import OutputView
from runwatch.tui.output.window import Window

LEAST_PAUSE = 0.02
LONGEST_PAUSE = 0.5


class LineLoader:
    """One request at a time for each pane, so a run that prints faster only makes it skip further."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._busy: set[OutputView] = set()

    def serve(self, view: OutputView) -> None:
        if view not in self._busy:
            self._busy.add(view)
            view.run_worker(self._fetch(view))

    async def _fetch(self, view: OutputView) -> None:
        try:
            while request := view.next_request():
                began = time.monotonic()
                try:
                    view.receive(request, await self._read(request))
                except RunwatchError as error:
                    if view.run and view.run.id == request.run:
                        view.window = Window()
                        view.set_failure("The output can't be read", error)
                # Resting as long as the work took leaves time for keys, however heavy the lines are.
                await asyncio.sleep(min(max(time.monotonic() - began, LEAST_PAUSE), LONGEST_PAUSE))
        finally:
            self._busy.discard(view)

    async def _read(self, request: ReadLines) -> LinePage:
        """A page of very long lines comes back short, and the rest has to be asked for."""
        page = await self._client.call(request)
        lines, total = page.lines, page.total
        while page.lines and len(lines) < request.count and (start := lines[-1].number + 1) < total:
            page = await self._client.call(replace(request, start=start, count=request.count - len(lines)))
            lines = lines + page.lines
        return LinePage(max(total, lines[-1].number + 1) if lines else total, lines)
