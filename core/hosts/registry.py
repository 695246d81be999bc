"""Which hosts there are, and the one object for each."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager

from msgspec.structs import replace

from runwatch.core.hosts.asking import as_they_answer, checked, listed
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.broken import BrokenHost
from runwatch.core.hosts.docker.discovery import callers_endpoint
from runwatch.core.hosts.endpoints import pinned, same_place
from runwatch.core.hosts.kinds import host_at
from runwatch.core.hosts.local.host import LocalHost
from runwatch.core.hosts.messages import nearest, one_line
from runwatch.core.hosts.saved import BUILT_IN, Saved, SavedHosts, check_color, check_name
from runwatch.core.hosts.usage import Meters
from runwatch.core.hosts.watching import Watches
from runwatch.core.model.errors import Conflict, HostFailed, InvalidInput, NotAllowed, NotFound
from runwatch.core.model.hosts import Ambient, Endpoint, HostInfo, HostListing, HostState
from runwatch.core.model.requests.hosts import EditHost
from runwatch.core.model.requests.targets import Usage
from runwatch.core.paths import Paths


class HostRegistry:
    def __init__(self, paths: Paths) -> None:
        self._saved = SavedHosts(paths.hosts_file)
        self._local = LocalHost(paths)
        self._engines: dict[tuple[str, Endpoint], Host] = {}
        self._ambient = Ambient()
        self._saving = asyncio.Lock()
        self._watches = Watches()
        self._meters = Meters()

    def offer(self, ambient: Ambient) -> None:
        self._ambient = ambient

    def at(self, name: str, endpoint: Endpoint) -> Host:
        """The host at a recorded endpoint, whatever its name means now."""
        if endpoint == self._local.endpoint:
            return self._local
        if (name, endpoint) not in self._engines:
            self._engines[name, endpoint] = host_at(name, endpoint, lambda: self._ambient)
        return self._engines[name, endpoint]

    def every(self, ambient: Ambient) -> list[Host]:
        """A built-in one that is absent too."""
        saved = [self.at(name, endpoint) for name, endpoint in sorted(self._saved.read().endpoints.items())]
        return [self._local, self._callers_docker(ambient), *saved]

    async def visible(self, ambient: Ambient) -> list[Host]:
        self.offer(ambient)
        return [host for host in self.every(ambient) if not host.absence()]

    async def get(self, name: str, ambient: Ambient) -> Host:
        self.offer(ambient)
        if name == "local":
            return self._local
        if name == "docker":
            return self._callers_docker(ambient)
        saved = self._saved.read().endpoints
        if name not in saved:
            raise no_such_host(name, [*BUILT_IN, *saved])
        return self.at(name, saved[name])

    def with_options(self, info: HostInfo) -> HostInfo:
        """Adds the colour and the switches, which a host does not know itself."""
        return _with_options(info, self._saved.read_or_recall())

    def allows_runner(self, host: Host) -> bool:
        saved = self._saved.read_for_runner()
        return saved is not None and _allows_runner(host.name, host.endpoint, saved)

    def require_writable(self, host: Host) -> None:
        """To be called before anything is started on a host."""
        if names := _switches_at(host.endpoint, self._saved.switches()):
            why = "" if host.name in names else f", being the same engine as '{names[0]}'"
            raise NotAllowed(
                f"'{host.name}' is read-only{why}, so nothing can be started on it;"
                f" `runwatch host edit {host.name} --writable` allows it"
            )

    async def add(
        self,
        name: str,
        endpoint: Endpoint,
        ambient: Ambient,
        announce: Callable[[HostInfo], Awaitable[None]] | None = None,
    ) -> HostInfo:
        """Nothing is saved unless `announce` returns."""
        self.offer(ambient)
        check_name(name)
        endpoint = pinned(endpoint, ambient)
        _require_unused(name, self._saved.read())
        info = await _try_out(name, endpoint, ambient)
        async with self._changing() as saved:
            _require_unused(name, saved)
            if announce:
                await announce(info)
            saved.endpoints[name] = endpoint
        return self.with_options(info)

    async def edit(
        self,
        edit: EditHost,
        ambient: Ambient,
        announce: Callable[[HostInfo, HostInfo], Awaitable[None]] | None = None,
    ) -> tuple[HostInfo, HostInfo]:
        """The host as it was, and as it is. Nothing is saved unless `announce`, given the same, returns."""
        name, endpoint = edit.name, edit.endpoint
        host = await self.get(name, ambient)
        info = host.describe()
        before = self.with_options(info)
        if edit.color:
            check_color(edit.color)
        if edit.read_only and isinstance(host, BrokenHost):
            raise InvalidInput(f"'{name}' names no engine to make read-only: {info.problem}")
        if endpoint and endpoint != host.endpoint:
            if name in BUILT_IN:
                raise InvalidInput(f"'{name}' is built in, and has no address to change; add another host")
            info = await _try_out(name, pinned(endpoint, ambient), ambient)
        async with self._changing() as saved:
            host = await self.get(name, ambient)  # it may have changed meanwhile
            endpoint = host.endpoint
            if info.endpoint and info.endpoint != before.endpoint:
                endpoint = saved.endpoints[name] = info.endpoint
                if before.read_only:
                    saved.read_only.append((name, endpoint))
            if edit.color is not None:
                saved.colors[name] = edit.color
                saved.colors = {name: color for name, color in saved.colors.items() if color}
            if edit.read_only is False:  # under every name, as the switch is the endpoint's
                saved.read_only = [one for one in saved.read_only if not same_place(one[1], endpoint)]
                if name != "docker":
                    saved.read_only = [one for one in saved.read_only if one[0] != name]
            elif edit.read_only and (name, endpoint) not in saved.read_only:
                saved.read_only.append((name, endpoint))
            if edit.runner:
                saved.without_runner -= _names_without_runner(name, endpoint, saved)
            elif edit.runner is False:
                saved.without_runner.add(name)
            after = _with_options(info, saved)
            if announce:
                await announce(before, after)
        return before, after

    async def remove(self, name: str) -> None:
        """Its runs keep their connection, which closes once it is idle."""
        if name in BUILT_IN:
            raise InvalidInput(f"'{name}' is built in, and can't be removed; see `runwatch host ls`")
        async with self._changing() as saved:
            if saved.endpoints.pop(name, None) is None:
                raise no_such_host(name, list(saved.endpoints))

    async def check(self, name: str | None, ambient: Ambient) -> AsyncGenerator[HostInfo]:
        """Someone is asking, so a sign-in that was refused lately is tried again."""
        self.offer(ambient)
        hosts = self.every(ambient) if name is None else [await self.get(name, ambient)]
        for host in hosts:
            host.forget_refusals()
        async with aclosing(as_they_answer(hosts, checked)) as answers:
            async for info in answers:
                if info.state is HostState.UP:
                    self._watches.try_again(info)
                yield self.with_options(info)

    async def listings(self, hosts: list[Host]) -> AsyncGenerator[HostListing]:
        async with aclosing(as_they_answer(hosts, listed)) as answers:
            async for listing in answers:
                if listing.host.state is HostState.UP:
                    self._watches.try_again(listing.host)
                yield HostListing(self.with_options(listing.host), listing.targets)

    def watch(self, hosts: Callable[[], list[Host]]) -> AsyncGenerator[HostListing]:
        return self._watches.listings(hosts, self.with_options)

    def usage(
        self, targets: tuple[str, ...], hosts: Callable[[], list[Host]]
    ) -> AsyncGenerator[dict[str, Usage]]:
        return self._meters.watch(targets, hosts)

    def saved_endpoints(self) -> dict[str, Endpoint]:
        return self._saved.read().endpoints

    async def close(self) -> None:
        await asyncio.gather(*(host.close() for host in (self._local, *self._engines.values())))

    def _callers_docker(self, ambient: Ambient) -> Host:
        try:
            return self.at("docker", callers_endpoint(ambient))
        except HostFailed as error:
            return BrokenHost("docker", error.message)

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[Saved]:
        async with self._saving:
            saved = self._saved.read()
            yield saved
            await asyncio.to_thread(self._saved.write, saved)
        self._watches.hosts_changed()


def _with_options(info: HostInfo, saved: Saved) -> HostInfo:
    read_only = bool(info.endpoint and _switches_at(info.endpoint, saved.read_only))
    runner = _allows_runner(info.name, info.endpoint, saved)
    return replace(info, color=saved.colors.get(info.name), read_only=read_only, runner=runner)


def _names_without_runner(name: str, endpoint: Endpoint | None, saved: Saved) -> set[str]:
    """Returns the names that turn the runner off for a host: its own, and others of the same engine."""
    return {
        other
        for other in saved.without_runner
        if other == name
        or (endpoint and other in saved.endpoints and same_place(saved.endpoints[other], endpoint))
    }


def _allows_runner(name: str, endpoint: Endpoint | None, saved: Saved) -> bool:
    return not _names_without_runner(name, endpoint, saved)


def _switches_at(endpoint: Endpoint, switches: list[tuple[str, Endpoint]]) -> list[str]:
    return [name for name, bound in switches if same_place(bound, endpoint)]


def _require_unused(name: str, saved: Saved) -> None:
    if name in saved.endpoints:
        raise Conflict(
            f"the host '{name}' exists, at {saved.endpoints[name].url};"
            f" choose another name, or `runwatch host rm {name}` first"
        )


async def _try_out(name: str, endpoint: Endpoint, ambient: Ambient) -> HostInfo:
    trial = host_at(name, endpoint, lambda: ambient)
    try:
        return await trial.check()
    finally:
        await trial.close()


def no_such_host(name: str, names: list[str]) -> NotFound:
    guess = nearest(name, names)
    advice = f"did you mean '{guess}'?" if guess else "see `runwatch host ls`"
    return NotFound(f"there is no host '{one_line(name)}'; {advice}")
