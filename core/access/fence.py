"""A workspace's view of the hosts. What is outside it looks exactly like what does not exist."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from fnmatch import fnmatchcase

from msgspec.structs import replace

from runwatch.core.access.discretion import scrubbed
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.endpoints import same_place
from runwatch.core.hosts.reach import Reach
from runwatch.core.hosts.registry import HostRegistry, no_such_host
from runwatch.core.model.hosts import Endpoint, HostInfo, HostListing, Target, Usage
from runwatch.core.store.workspaces import Bound


class Fence(Reach):
    includes_servers = False

    def __init__(self, registry: HostRegistry, bound: Bound, has_sandbox: Callable[[str], bool]) -> None:
        super().__init__(registry, bound.ambient)
        self._bound, self._has_sandbox = bound, has_sandbox

    async def visible(self) -> list[Host]:
        return self._hosts()

    async def get(self, name: str) -> Host:
        hosts = {host.name: host for host in self._hosts()}
        if name not in hosts:
            raise no_such_host(name, list(hosts))
        return hosts[name]

    def describe(self, host: Host) -> HostInfo:
        return self._plain(super().describe(host))

    def includes(self, name: str, endpoint: Endpoint) -> bool:
        return any(host.name == name and same_place(host.endpoint, endpoint) for host in self._hosts())

    def could_have(self, host: str, name: str) -> bool:
        name = name.partition("/")[0]  # a pod's containers go with it
        if name.endswith(f".{self._bound.workspace.name}") or re.fullmatch("[0-9a-f]{4,64}", name):
            return True  # one of its sandboxes, or an id
        # Compose names a project's containers PROJECT-SERVICE-1, or with underscores.
        starts = [re.split(r"[*?[]", glob)[0] for glob in self._globs(host)]
        in_project = any(start.startswith((f"{name}-", f"{name}_")) for start in starts)
        return in_project or any(
            fnmatchcase(name, glob) or name.startswith(f"{glob}-") for glob in self._globs(host)
        )

    def admits(self, target: Target) -> bool:
        if target.sandbox:
            return self._has_sandbox(target.sandbox)
        names = filter(None, (target.name, target.project))
        return any(fnmatchcase(name, glob) for name in names for glob in self._globs(target.host))

    async def watch(self) -> AsyncGenerator[HostListing]:
        sent: dict[str, HostListing] = {}
        async with aclosing(self._registry.watch(self._every)) as listings:
            async for whole in listings:
                # A change outside must not show even as a repeat.
                if (listing := self._narrowed(whole)) != sent.get(whole.host.name):
                    sent[whole.host.name] = listing
                    yield listing

    async def usage(self, targets: tuple[str, ...]) -> AsyncGenerator[dict[str, Usage]]:
        inside = {target.target async for listing in self.listings(None) for target in listing.targets}
        wanted = tuple(name for name in targets if name in inside)
        async with aclosing(super().usage(wanted)) as reports:
            async for report in reports:
                yield report

    async def _every(self) -> list[Host]:
        return self._hosts()

    def _hosts(self) -> list[Host]:
        """A saved host that was removed, or moved to another engine, is not the one that was granted."""
        saved, hosts = self._registry.saved_endpoints(), []
        for name, granted in sorted(self._bound.endpoints.items()):
            now = granted if name == "docker" else saved.get(name)
            if now and same_place(now, granted):
                hosts.append(self._registry.at(name, now))
        return hosts

    def _globs(self, host: str) -> list[str]:
        parts = (glob.partition("/") for glob in self._bound.workspace.targets)
        return [
            name for hosts, _, name in parts if fnmatchcase(host, hosts) and host in self._bound.target_hosts
        ]

    def _narrowed(self, listing: HostListing) -> HostListing:
        return HostListing(self._plain(listing.host), list(filter(self.admits, listing.targets)))

    def _plain(self, info: HostInfo) -> HostInfo:
        problem = info.problem and scrubbed(info.problem, self._bound)
        return replace(info, url="", endpoint=None, problem=problem, problem_details={}, warnings=())
