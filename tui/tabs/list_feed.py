"""A subscription to a list that the supervisor sends whole at each change."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import Generic, TypeVar

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.previews import Preview
from runwatch.core.model.request import Feed
from runwatch.core.model.sandboxes import Sandbox
from runwatch.tui.tabs.base import RETRY_SECONDS

Item = TypeVar("Item", bound=Sandbox | Preview)


class ListFeed(Generic[Item]):
    """Its owner runs `watch`."""

    def __init__(self, client: AsyncClient, request: Feed[list[Item]]) -> None:
        self.items: list[Item] = []
        self.error: RunwatchError | None = None
        self.loaded = False
        self.subscribers: list[Callable[[], None]] = []
        self._client = client
        self._request = request

    async def watch(self) -> None:
        while True:
            try:
                async with aclosing(self._client.stream(self._request)) as lists:
                    async for items in lists:
                        self.take(items)
            except RunwatchError as error:
                self.take([], error)  # what may be gone is not shown as if it were there
            await asyncio.sleep(RETRY_SECONDS)

    def include(self, item: Item) -> None:
        """A record from a reply, which may have outrun the feed."""
        self.take(list({each.id: each for each in (*self.items, item)}.values()))

    def take(self, items: list[Item], error: RunwatchError | None = None) -> None:
        self.items, self.error, self.loaded = items, error, True
        for changed in list(self.subscribers):
            changed()
