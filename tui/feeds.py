"""The subscriptions to the supervisor that several tabs share.

A feed holds the latest data, and calls its `subscribers` after each change. It does nothing until its
owner runs `watch` in a worker, and it reconnects for as long as that worker lasts.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Generic, TypeVar

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import HostListing, HostState, ListHosts, Target, WatchTargets
from runwatch.core.model.previews import Preview
from runwatch.core.model.request import Feed
from runwatch.core.model.sandboxes import Sandbox

REFRESH_SECONDS = 15  # between polls of whatever can't be watched
RETRY_SECONDS = 2  # after a feed has failed
SETTLE_SECONDS = 0.25  # before asking about a row, so that rows which only scroll past cost nothing

# The states of a host whose targets can't be listed, with the label for each.
HOST_TROUBLE = {HostState.DOWN: "offline", HostState.NEEDS_SIGN_IN: "needs sign-in"}
_BUILT_IN_ORDER = {"local": 0, "docker": 1}

Item = TypeVar("Item", bound=Sandbox | Preview)


class TargetFeed:
    """All hosts and their targets. `listings` and `targets` are replaced on a change, never mutated."""

    def __init__(self, client: AsyncSupervisorClient) -> None:
        self.listings: dict[str, HostListing] = {}  # by host name
        self.targets: dict[str, Target] = {}  # by HOST/NAME
        self.error: RunwatchError | None = None
        self.subscribers: list[Callable[[], None]] = []
        self._client = client
        self._stale = asyncio.Event()

    async def watch(self) -> None:
        await restart_on(self._stale, self._follow)

    def restart(self) -> None:
        """List every host and target again."""
        self._stale.set()

    async def _follow(self) -> None:
        while True:
            try:
                # Listing the hosts first shows each of them at once, however slowly it answers.
                hosts = await self._client.call(ListHosts())
                self._publish(
                    {host.name: self.listings.get(host.name) or HostListing(host, []) for host in hosts}
                )
                async with aclosing(self._client.stream(WatchTargets())) as listings:
                    async for listing in listings:
                        self._publish(self.listings | {listing.host.name: listing})
            except RunwatchError as error:
                self._publish({}, error)  # targets that may be gone are not shown as if they were there
            await asyncio.sleep(RETRY_SECONDS)

    def _publish(self, listings: dict[str, HostListing], error: RunwatchError | None = None) -> None:
        present = [name for name, listing in listings.items() if listing.host.state is not HostState.ABSENT]
        ordered = {name: listings[name] for name in sorted(present, key=host_order)}
        if ordered == self.listings and error is self.error:
            return
        self.listings, self.error = ordered, error
        self.targets = {target.target: target for listing in ordered.values() for target in listing.targets}
        for subscriber in list(self.subscribers):
            subscriber()


class ListFeed(Generic[Item]):
    """A list of sandboxes or previews, which the supervisor sends whole at each change."""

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
                        self._publish(items)
            except RunwatchError as error:
                self._publish([], error)  # what may be gone is not shown as if it were there
            await asyncio.sleep(RETRY_SECONDS)

    def include(self, item: Item) -> None:
        """Add or replace a record that came in a reply, which may arrive before the feed has it."""
        self._publish(list({each.id: each for each in (*self.items, item)}.values()))

    def _publish(self, items: list[Item], error: RunwatchError | None = None) -> None:
        self.items, self.error, self.loaded = items, error, True
        for subscriber in list(self.subscribers):
            subscriber()


def host_order(name: str) -> tuple[int, str]:
    """Return a sort key that puts the built-in hosts first."""
    return _BUILT_IN_ORDER.get(name, len(_BUILT_IN_ORDER)), name


async def restart_on(event: asyncio.Event, work: Callable[[], Coroutine[None, None, None]]) -> None:
    """Run `work` until cancelled, and start it over each time `event` is set."""
    async with asyncio.TaskGroup() as tasks:
        while True:
            event.clear()
            task = tasks.create_task(work())
            await event.wait()
            task.cancel()
