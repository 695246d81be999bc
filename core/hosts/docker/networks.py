"""A workspace's own network. It exists only while a sandbox uses it, as an engine has room for about 30."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_network

from msgspec import Raw, Struct, field

from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.containers import filters
from runwatch.core.model.errors import Conflict

NETWORK_LABEL = "runwatch.network"


class Subnet(Struct, frozen=True, rename="pascal"):
    """One range of addresses of a network."""

    subnet: str
    gateway: str = ""

    def server_addresses(self) -> list[str]:
        """Return the addresses in it at which the engine's machine answers."""
        addresses = ip_network(self.subnet)
        return [self.gateway.partition("/")[0] or str(addresses[1]), str(addresses[0]), str(addresses[-1])]


class _Addressing(Struct, frozen=True, rename="pascal"):
    config: tuple[Subnet, ...] | None = None


class _Network(Struct, rename="pascal"):
    id: str
    addressing: _Addressing = field(default=_Addressing(), name="IPAM")
    labels: dict[str, str] | None = None


class Networks:
    """Creates and removes workspaces' networks on one engine. A name of None means the default network."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._changing = asyncio.Lock()  # otherwise an engine would make two networks of one name
        self._joining = Counter[str]()  # how many containers are about to join each network

    @asynccontextmanager
    async def held(self, name: str | None) -> AsyncIterator[None]:
        """Create a network unless it exists, and keep it from being removed during the block."""
        if name is None:
            yield
            return
        self._joining[name] += 1
        try:
            async with self._changing:
                if not (network := await self._find(name)):
                    wanted = {"Name": name, "CheckDuplicate": True, "Labels": {NETWORK_LABEL: name}}
                    if (response := await self._api.slow("POST", "/networks/create", wanted)).status >= 300:
                        raise self._api.refusal(response)
                elif NETWORK_LABEL not in (network.labels or {}):
                    raise Conflict(f"the network {name} is not runwatch's own; its owner must remove it")
            yield
        finally:
            self._joining[name] -= 1

    async def subnets(self, name: str | None) -> tuple[Subnet, ...]:
        """Return a network's ranges of addresses."""
        network = await self._find(name) if name else None
        return (network.addressing.config or ()) if network else ()

    async def release(self, name: str | None) -> None:
        """Remove a network of runwatch's if no container uses it or is about to."""
        if name is None:
            return
        async with self._changing:
            network = None if self._joining[name] else await self._find(name)
            if network and NETWORK_LABEL in (network.labels or {}) and not await self._has_members(name):
                await self._api.slow("DELETE", f"/networks/{network.id}")

    async def _has_members(self, name: str) -> bool:
        """Return whether any container uses a network. Its own list would leave out the stopped ones."""
        response = await self._api.request("GET", f"/containers/json?all=1&{filters(network=[name])}")
        return bool(self._api.decode(response, list[Raw]))

    async def _find(self, name: str) -> _Network | None:
        response = await self._api.request("GET", f"/networks/{name}")
        return None if response.status == 404 else self._api.decode(response, _Network)
