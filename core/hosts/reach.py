"""The hosts and targets that one caller can name. The owner's is all of them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.hosts import Ambient, HostInfo, HostListing, Target, Usage


class Reach:
    includes_servers = True  # the targets HOST/@host

    def __init__(self, registry: HostRegistry, ambient: Ambient) -> None:
        self._registry, self._ambient = registry, ambient

    async def visible(self) -> list[Host]:
        return await self._registry.visible(self._ambient)

    async def get(self, name: str) -> Host:
        return await self._registry.get(name, self._ambient)

    def describe(self, host: Host) -> HostInfo:
        return self._registry.with_options(host.describe())

    def could_have(self, host: str, name: str) -> bool:
        """False where the host need not be asked."""
        return True

    def admits(self, target: Target) -> bool:
        return True

    async def listings(self, name: str | None) -> AsyncGenerator[HostListing]:
        hosts = await self.visible() if name is None else [await self.get(name)]
        async with aclosing(self._registry.listings(hosts)) as listings:
            async for listing in listings:
                yield self._narrowed(listing)

    def watch(self) -> AsyncGenerator[HostListing]:
        # Only now: a watcher must not bring back an agent that a later caller replaced.
        self._registry.offer(self._ambient)
        return self._registry.watch(self._every)

    def usage(self, targets: tuple[str, ...]) -> AsyncGenerator[dict[str, Usage]]:
        return self._registry.usage(targets, self._every)

    async def _every(self) -> list[Host]:
        return await self._registry.every(self._ambient)

    def _narrowed(self, listing: HostListing) -> HostListing:
        return listing
