"""Lists the targets of several hosts, once or live, so that a slow or failed host holds up no other.

All who watch a host share one subscription to it, and there is none while nobody watches.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from runwatch.core.hosts.base import Host, HostKeyRefused, NoEngine
from runwatch.core.model.errors import (
    HostFailed,
    HostUnreachable,
    InvalidSettings,
    NeedsSignIn,
    UnknownHostKey,
)
from runwatch.core.model.hosts import HostInfo, HostListing, HostState
from runwatch.core.tasks import background_tasks

Answer = TypeVar("Answer")

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15
# The pause after a failure that only a person can put right, such as a host key. Checking the host ends it.
REFUSED_PAUSE = 300
STEADY_SECONDS = 10  # a link that lasts so long has recovered
PING_SECONDS = 4
UNKNOWN_SECONDS = 0.25  # a host that has not answered by then is listed as unknown
REREAD_SECONDS = 5  # how soon a hand edit of hosts.toml is noticed

logger = logging.getLogger(__name__)


async def ask_concurrently(
    hosts: list[Host], ask: Callable[[Host], Coroutine[Any, Any, Answer]]
) -> AsyncGenerator[Answer]:
    """Ask every host at once, and yield the answers in the order that they arrive."""
    tasks = [asyncio.create_task(ask(host)) for host in hosts]
    try:
        for answer in asyncio.as_completed(tasks):
            yield await answer
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def check_host(host: Host) -> HostInfo:
    """Contact a host and describe it. A failure becomes its state and its problem, and is not raised."""
    if absence := host.absence():
        return replace(host.describe(), state=HostState.ABSENT, problem=absence)
    try:
        return await host.check()
    except HostFailed as error:
        return describe_failure(host, error)


async def list_host(host: Host) -> HostListing:
    """Return a host's targets. A failure becomes the host's state and its problem, and is not raised."""
    try:
        targets = await host.targets()
    except NoEngine:
        return HostListing(await check_host(host), [])
    except HostFailed as error:
        return HostListing(describe_failure(host, error), [])
    return HostListing(replace(host.describe(), state=HostState.UP), targets)


def describe_failure(host: Host, error: HostFailed) -> HostInfo:
    """Describe a host that has failed with this error."""
    state = HostState.NEEDS_SIGN_IN if isinstance(error, NeedsSignIn) else HostState.DOWN
    return replace(
        host.describe(),
        state=HostState.ABSENT if host.absence() else state,
        problem=error.message,
        problem_details=error.details,
    )


class HostWatcher:
    """Keeps live listings of hosts for any number of watchers."""

    def __init__(self, on_contact: Callable[[Host], Awaitable[None]]) -> None:
        """`on_contact` is awaited each time that a host comes up, before it is listed as up."""
        self._on_contact = on_contact
        self._subscriptions: dict[object, _Subscription] = {}
        self._watchers: set[asyncio.Event] = set()

    def hosts_changed(self) -> None:
        """Make every watcher read the list of hosts and their options again."""
        for changed in self._watchers:
            changed.set()

    def retry_now(self, up: HostInfo) -> None:
        """End the pause before reconnecting to a host, because it has just answered someone else."""
        if subscription := self._subscriptions.get((up.name, up.endpoint, None)):
            subscription.retry_now.set()

    async def listings(
        self, hosts: Callable[[], Awaitable[list[Host]]], with_options: Callable[[HostInfo], HostInfo]
    ) -> AsyncGenerator[HostListing]:
        """Yield each host's listing whenever it changes. A host that is removed is yielded as absent.

        A slow reader gets each host's latest listing, and misses those in between.
        """
        changed, current = asyncio.Event(), await hosts()
        joined: dict[object, _Subscription] = {}
        sent: dict[str, HostListing] = {}
        self._watchers.add(changed)
        try:
            while True:
                wanted = {_key(host): host for host in current}
                joined |= {
                    key: self._join(host, changed) for key, host in wanted.items() if key not in joined
                }
                await self._leave([joined.pop(key) for key in joined.keys() - wanted.keys()], changed)
                for name in sent.keys() - {host.name for host in current}:
                    gone = replace(sent.pop(name).host, state=HostState.ABSENT, problem=None, latency_ms=None)
                    yield HostListing(gone, [])
                for subscription in list(joined.values()):
                    if subscription.listing:
                        listing = HostListing(
                            with_options(subscription.listing.host), subscription.listing.targets
                        )
                        if listing != sent.get(subscription.host.name):
                            sent[subscription.host.name] = listing
                            yield listing
                await _wait(changed, REREAD_SECONDS)
                with suppress(InvalidSettings):  # it is reported to whoever uses a host
                    current = await hosts()
        finally:
            self._watchers.discard(changed)
            await self._leave(list(joined.values()), changed)

    def _join(self, host: Host, changed: asyncio.Event) -> "_Subscription":
        if _key(host) not in self._subscriptions:
            self._subscriptions[_key(host)] = _Subscription(host, self._on_contact)
        subscription = self._subscriptions[_key(host)]
        subscription.watchers.add(changed)
        return subscription

    async def _leave(self, subscriptions: list["_Subscription"], changed: asyncio.Event) -> None:
        """Take a watcher out of some subscriptions, and end those that nobody else is using."""
        for subscription in subscriptions:
            subscription.watchers.discard(changed)
        if ending := [
            self._subscriptions.pop(_key(subscription.host)).task
            for subscription in subscriptions
            if not subscription.watchers
        ]:
            for task in ending:
                task.cancel()
            await asyncio.wait(ending)


class _Subscription:
    """The task that follows one host, and its latest listing."""

    def __init__(self, host: Host, on_contact: Callable[[Host], Awaitable[None]]) -> None:
        self.host, self._on_contact = host, on_contact
        self.listing: HostListing | None = None
        self.watchers: set[asyncio.Event] = set()
        self.retry_now = asyncio.Event()
        self._up_since = 0.0
        self.task = asyncio.create_task(self._stay_connected())
        self._placeholder = asyncio.get_running_loop().call_later(
            UNKNOWN_SECONDS, lambda: self._publish(HostListing(host.describe(), []))
        )

    def _publish(self, listing: HostListing) -> None:
        self._placeholder.cancel()
        if listing != self.listing:
            self.listing = listing
            for changed in self.watchers:
                changed.set()

    async def _stay_connected(self) -> None:
        """Follow the host, and reconnect after each failure, with a growing pause."""
        pause = FIRST_PAUSE
        while True:
            try:
                info = await self.host.check()
                await self._on_contact(self.host)
                await self._follow(info)
            except Exception as failure:
                error = self._as_failure(failure)
            if self.listing and self.listing.host.state is HostState.UP:
                self.retry_now.clear()
                pause = FIRST_PAUSE if time.monotonic() - self._up_since > STEADY_SECONDS else pause
            self._publish(HostListing(describe_failure(self.host, error), []))
            refused = isinstance(error, UnknownHostKey | HostKeyRefused)
            await _wait(self.retry_now, REFUSED_PAUSE if refused else pause)
            pause = min(pause * 2, LONGEST_PAUSE)

    async def _follow(self, info: HostInfo) -> None:
        """Publish each change to the targets, until the link fails."""
        async with aclosing(self.host.watch()) as changes:
            self._publish(HostListing(info, await anext(changes)))
            self._up_since = time.monotonic()
            pings = [] if info.latency_ms is None else [self._ping(info.latency_ms)]
            async with background_tasks(*pings):
                async for targets in changes:
                    assert self.listing
                    self._publish(HostListing(self.listing.host, targets))
        raise HostUnreachable(f"the link to '{self.host.name}' was closed; try again")

    async def _ping(self, shown: float) -> None:
        """Ping the host, to notice a silent link and to keep the latency current.

        Small changes in latency are not published, since each listing carries all of the targets again.
        """
        recent = deque([shown], maxlen=3)
        while True:
            await asyncio.sleep(PING_SECONDS)
            recent.append(await self.host.ping())
            if abs(min(recent) - shown) > max(2, shown / 4) and self.listing:
                shown = min(recent)
                self._publish(HostListing(replace(self.listing.host, latency_ms=shown), self.listing.targets))

    def _as_failure(self, error: Exception) -> HostFailed:
        if isinstance(error, HostFailed):
            return error
        logger.error("watching %s failed", self.host.name, exc_info=error)
        return HostFailed(f"watching it failed ({error!r}); please report it, with supervisor.log")


def _key(host: Host) -> object:
    """Return what identifies a subscription. A broken host has no endpoint, so its problem counts too."""
    return host.name, host.endpoint, host.describe().problem


async def _wait(event: asyncio.Event, seconds: float) -> None:
    """Wait until an event is set or the time is up, and clear it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
