"""What a pane lists, and how to read it: a log's lines, or those that a search matches."""

from typing import NamedTuple

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.logs import ReadLines, ReadMatches
from runwatch.core.model.output import LinePage, Stream


class Listing(NamedTuple):
    log: str
    stream: Stream | None = None
    search: str | None = None

    async def read(self, client: AsyncClient, start: int, count: int) -> tuple[int, LinePage]:
        """The first line's key, and the lines. A page of very long ones comes back short, so ask on."""
        first = page = await self.page(client, start, count)
        start = max(page.total + start, 0) if start < 0 else start
        lines = page.lines
        while page.lines and len(lines) < count and start + len(lines) < first.total:
            page = await self.page(client, start + len(lines), count - len(lines))
            lines = lines + page.lines
        return start, LinePage(max(first.total, start + len(lines) if lines else 0), lines, first.colors)

    async def page(self, client: AsyncClient, start: int, count: int) -> LinePage:
        if self.search:
            return await client.call(ReadMatches(self.search, start, count))
        return await client.call(ReadLines(self.log, start, count, self.stream))
