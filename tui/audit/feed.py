"""The entries that match a filter: kept fresh at the top, and paged at the bottom."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.audit import AuditEntry, ListAudit
from runwatch.core.model.errors import RunwatchError

POLL_SECONDS = 1
MOST_KEPT = 1000


class AuditFeed:
    def __init__(self, client: AsyncClient, query: ListAudit, changed: Callable[[], None]) -> None:
        self.query = query
        self.entries: dict[int, AuditEntry] = {}
        self.loaded = False
        self.more = False
        self.error: RunwatchError | None = None
        self._client = client
        self._changed = changed
        self._head: list[AuditEntry] | None = None
        self._older_wanted = asyncio.Event()

    def want_older(self) -> None:
        if self.more and not self.error:
            self._older_wanted.set()

    def trim(self) -> None:
        """Lets go of the oldest, which can be paged in again."""
        if len(self.entries) > MOST_KEPT:
            self.entries, self.more = dict(sorted(self.entries.items())[-MOST_KEPT:]), True

    async def watch(self) -> None:
        """The one task that loads, so that pages can't arrive out of order."""
        while True:
            try:
                changed = await self._load_newer() | await self._load_older()
            except RunwatchError as error:
                changed, self.error = True, error
                self._older_wanted.clear()
            else:
                changed, self.error = changed or self.error is not None, None
            if changed:
                self._changed()
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._older_wanted.wait()

    async def _load_newer(self) -> bool:
        # A filter may have to read the whole trail, so it is asked again only once the trail has grown.
        head = await self._client.call(ListAudit(limit=1))
        if head == self._head:
            return False
        newer: dict[int, AuditEntry] = {}
        while True:
            page = await self._client.call(replace(self.query, before=min(newer, default=None)))
            newer |= {entry.seq: entry for entry in page}
            if newer.keys() & self.entries.keys():
                break
            if len(page) < self.query.limit or not self.entries or len(newer) >= MOST_KEPT:
                # Nothing joins these to the entries held, and a list with a silent gap would mislead.
                self.entries, self.more = {}, len(page) == self.query.limit
                break
        self.entries |= newer
        self._head, self.loaded = head, True
        return True

    async def _load_older(self) -> bool:
        wanted = self._older_wanted.is_set() and self.more
        self._older_wanted.clear()
        if wanted:
            page = await self._client.call(replace(self.query, before=min(self.entries)))
            self.entries |= {entry.seq: entry for entry in page}
            self.more = len(page) == self.query.limit
            self._older_wanted.clear()
        return wanted
