"""Subscriptions to the supervisor that several tabs share."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import Generic, TypeVar

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import HostListing, HostState, ListHosts, Target, WatchTargets
from runwatch.core.model.previews import Preview
from runwatch.core.model.request import Feed
from runwatch.core.model.sandboxes import Sandbox
from runwatch.tui.tabs import RETRY_SECONDS

Item = TypeVar("Item", bound=Sandbox | Preview)


class ListFeed(Generic[Item]):
    """Its owner runs `watch`."""

    def __init__(self, client: AsyncSupervisorClient, request: Feed[list[Item]]) -> None:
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


HOST_TROUBLE = {HostState.DOWN: "offline", HostState.NEEDS_SIGN_IN: "needs sign-in"}
_BUILT_IN_FIRST = {"local": 0, "docker": 1}


class TargetFeed:
    """Its owner runs `watch`. `listings` and `targets` are replaced when they change, never altered."""

    def __init__(self, client: AsyncSupervisorClient) -> None:
        self.listings: dict[str, HostListing] = {}
        self.targets: dict[str, Target] = {}
        self.error: RunwatchError | None = None
        self.subscribers: list[Callable[[], None]] = []
        self._client = client
        self._stale = asyncio.Event()

    def restart(self) -> None:
        """Lists everything afresh."""
        self._stale.set()

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._stale.clear()
                following = tasks.create_task(self._follow())
                await self._stale.wait()
                following.cancel()

    async def _follow(self) -> None:
        while True:
            try:
                await self._list_hosts()
                async with aclosing(self._client.stream(WatchTargets())) as listings:
                    async for listing in listings:
                        self._set(self.listings | {listing.host.name: listing})
            except RunwatchError as error:
                self._set({}, error)  # targets that may be gone are not shown as if they were there
            await asyncio.sleep(RETRY_SECONDS)

    async def _list_hosts(self) -> None:
        """Every host is shown at once, however slowly it answers."""
        hosts = await self._client.call(ListHosts())
        self._set({host.name: self.listings.get(host.name) or HostListing(host, []) for host in hosts})

    def _set(self, listings: dict[str, HostListing], error: RunwatchError | None = None) -> None:
        present = [name for name, listing in listings.items() if listing.host.state is not HostState.ABSENT]
        ordered = {name: listings[name] for name in sorted(present, key=host_order)}
        if ordered == self.listings and error is self.error:
            return
        self.listings, self.error = ordered, error
        self.targets = {target.target: target for listing in ordered.values() for target in listing.targets}
        for changed in list(self.subscribers):
            changed()


def host_order(name: str) -> tuple[int, str]:
    return _BUILT_IN_FIRST.get(name, len(_BUILT_IN_FIRST)), name
