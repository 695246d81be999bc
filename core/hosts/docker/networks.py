"""A workspace's own network, which is there while a sandbox uses it: an engine has room for only about 30."""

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
    subnet: str
    gateway: str = ""

    def servers_own(self) -> list[str]:
        """Returns the addresses in it at which the engine's machine answers."""
        addresses = ip_network(self.subnet)
        return [self.gateway.partition("/")[0] or str(addresses[1]), str(addresses[0]), str(addresses[-1])]


class _Addressing(Struct, frozen=True, rename="pascal"):
    config: tuple[Subnet, ...] | None = None


class _Network(Struct, rename="pascal"):
    id: str
    addressing: _Addressing = field(default=_Addressing(), name="IPAM")
    labels: dict[str, str] | None = None


class Networks:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._changing = asyncio.Lock()  # an engine would make two of one name
        self._awaited = Counter[str]()  # by containers that have not joined yet

    @asynccontextmanager
    async def held(self, name: str | None) -> AsyncIterator[None]:
        if name is None:
            yield
            return
        self._awaited[name] += 1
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
            self._awaited[name] -= 1

    async def subnets(self, name: str | None) -> tuple[Subnet, ...]:
        network = await self._find(name) if name else None
        return (network.addressing.config or ()) if network else ()

    async def release(self, name: str | None) -> None:
        if name is None:
            return
        async with self._changing:
            network = None if self._awaited[name] else await self._find(name)
            if network and NETWORK_LABEL in (network.labels or {}) and not await self._has_members(name):
                await self._api.slow("DELETE", f"/networks/{network.id}")

    async def _has_members(self, name: str) -> bool:
        """The network itself lists only those that run, and a stopped one needs it too."""
        response = await self._api.request("GET", f"/containers/json?all=1&{filters(network=[name])}")
        return bool(self._api.decode(response, list[Raw]))

    async def _find(self, name: str) -> _Network | None:
        response = await self._api.request("GET", f"/networks/{name}")
        return None if response.status == 404 else self._api.decode(response, _Network)
