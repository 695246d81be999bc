"""Which hosts there are, and the one object for each."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, suppress

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.docker.config import DockerConfig
from runwatch.core.hosts.endpoints import LOCAL, same_address
from runwatch.core.hosts.environment import RecentEnvironments
from runwatch.core.hosts.identities import EngineIdentities
from runwatch.core.hosts.kinds import BrokenHost, make_host
from runwatch.core.hosts.listings import HostWatcher, ask_concurrently, check_host, list_host
from runwatch.core.hosts.local.host import LocalHost
from runwatch.core.hosts.messages import closest_match, one_line
from runwatch.core.hosts.saved import BUILT_IN, HostSettings, HostsFile, check_color, check_name, pin_endpoint
from runwatch.core.hosts.usage import UsageMonitor
from runwatch.core.model.errors import Conflict, HostFailed, InvalidInput, NotAllowed, NotFound
from runwatch.core.model.hosts import EditHost, Endpoint, HostInfo, HostListing, HostState, Usage
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.paths import Paths

IDENTIFY_SECONDS = 3  # that a listing or an edit waits to learn which engine a host is
UNIDENTIFIED = (
    "it has not said which engine it is, so other routes to that are not yet read-only;"
    " run `runwatch host check {}` once it answers"
)


class HostRegistry:
    def __init__(self, paths: Paths) -> None:
        self._paths, self._saved = paths, HostsFile(paths.hosts_file)
        self.environments = RecentEnvironments()
        self._local = LocalHost(paths)
        self._engines: dict[tuple[str, Endpoint], Host] = {}
        self._ambient = CallerEnvironment()
        self.docker_config = DockerConfig()
        self._saving = asyncio.Lock()
        self._watches = HostWatcher(lambda host: self._try_to_identify([host]))
        self._meters = UsageMonitor()
        self._identities = EngineIdentities(paths, self._watches.hosts_changed)

    def use_environment(self, ambient: CallerEnvironment) -> None:
        self._ambient = ambient

    def at(self, name: str, endpoint: Endpoint) -> Host:
        """The host at a recorded endpoint, whatever its name means now."""
        if endpoint == self._local.endpoint:
            return self._local
        if (name, endpoint) not in self._engines:
            self._engines[name, endpoint] = self._make(name, endpoint, lambda: self._ambient)
        return self._engines[name, endpoint]

    async def all_hosts(self, ambient: CallerEnvironment) -> list[Host]:
        """A built-in one that is absent too."""
        saved = [self.at(name, endpoint) for name, endpoint in sorted(self._saved.read().endpoints.items())]
        return [self._local, await self._callers_docker(ambient), *saved]

    async def visible(self, ambient: CallerEnvironment) -> list[Host]:
        self.use_environment(ambient)
        return [host for host in await self.all_hosts(ambient) if not host.absence()]

    async def get(self, name: str, ambient: CallerEnvironment) -> Host:
        self.use_environment(ambient)
        if name == "local":
            return self._local
        if name == "docker":
            return await self._callers_docker(ambient)
        saved = self._saved.read().endpoints
        if name not in saved:
            raise no_such_host(name, [*BUILT_IN, *saved])
        return self.at(name, saved[name])

    def with_options(self, info: HostInfo) -> HostInfo:
        """Adds the colour and the switches, which a host does not know itself."""
        return self._with_options(info, self._saved.read_or_recall())

    def allows_runner(self, host: Host) -> bool:
        saved = self._saved.read_for_runner()
        return saved is not None and not self._names_without_runner(host.name, host.endpoint, saved)

    async def require_writable(self, host: Host) -> None:
        """Refuse a host whose engine is read-only under any name. Call it before anything is started."""
        if switches := self._saved.switches():
            await self._identify(host, switches)
        switches = self._saved.switches()
        names = self._switches_at(host.endpoint, switches)
        if host.is_whole_machine and not names:
            for name, bound in switches:
                if self._identities.share_machine(bound, host.endpoint):
                    raise NotAllowed(
                        f"the server of '{host.name}' is read-only, being that of '{name}' too;"
                        f" `runwatch host edit {name} --writable` allows it"
                    )
        if names:
            why = "" if host.name in names else f", being the same engine as '{names[0]}'"
            raise NotAllowed(
                f"'{host.name}' is read-only{why}, so nothing can be started on it;"
                f" `runwatch host edit {host.name} --writable` allows it"
            )

    async def identify_new(self, hosts: Iterable[Host]) -> None:
        """Contact those hosts of which it can't be said otherwise whether they are read-only."""
        await self._try_to_identify(host for host in hosts if not self._identities.knows(host.endpoint))

    async def add(
        self,
        name: str,
        endpoint: Endpoint,
        ambient: CallerEnvironment,
        announce: Callable[[HostInfo], Awaitable[None]] | None = None,
    ) -> HostInfo:
        """Nothing is saved unless `announce` returns."""
        self.use_environment(ambient)
        check_name(name)
        endpoint = pin_endpoint(endpoint, ambient)
        _require_unused(name, self._saved.read())
        info = await self._try_out(name, endpoint, ambient)
        async with self._changing() as saved:
            _require_unused(name, saved)
            if announce:
                await announce(info)
            saved.endpoints[name] = endpoint
        await self._try_to_identify([self.at(name, endpoint)])
        return self.with_options(info)

    async def edit(
        self,
        edit: EditHost,
        ambient: CallerEnvironment,
        announce: Callable[[HostInfo, HostInfo], Awaitable[None]] | None = None,
    ) -> tuple[HostInfo, HostInfo]:
        """The host as it was, and as it is. Nothing is saved unless `announce`, given the same, returns."""
        name, endpoint = edit.name, edit.endpoint
        host = await self.get(name, ambient)
        if edit.read_only is False:
            await self._try_to_identify([host])
        info = host.describe()
        before = self.with_options(info)
        if edit.color:
            check_color(edit.color)
        if edit.read_only and isinstance(host, BrokenHost):
            raise InvalidInput(f"'{name}' names no engine to make read-only: {info.problem}")
        if endpoint and endpoint != host.endpoint:
            if name in BUILT_IN:
                raise InvalidInput(f"'{name}' is built in, and has no address to change; add another host")
            info = await self._try_out(name, pin_endpoint(endpoint, ambient), ambient)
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
            if edit.read_only is False:  # under every name, as the switch is the engine's
                saved.read_only = [
                    one for one in saved.read_only if not self._identities.same(one[1], endpoint)
                ]
                if name != "docker":
                    saved.read_only = [one for one in saved.read_only if one[0] != name]
            elif edit.read_only and (name, endpoint) not in saved.read_only:
                saved.read_only.append((name, endpoint))
            if edit.runner:
                saved.without_runner -= self._names_without_runner(name, endpoint, saved)
            elif edit.runner is False:
                saved.without_runner.add(name)
            after = self._with_options(info, saved)
            if announce:
                await announce(before, after)
        if edit.read_only:  # only now, so that the switch never waits for a host
            await self._identities.refresh(self.at(name, endpoint), IDENTIFY_SECONDS)
            await self.identify_new(await self.all_hosts(ambient))
        return before, after

    async def remove(self, name: str) -> Host:
        """Forget a host, and return it. Its runs keep their connection, which closes once it is idle."""
        if name in BUILT_IN:
            raise InvalidInput(f"'{name}' is built in, and can't be removed; see `runwatch host ls`")
        async with self._changing() as saved:
            if (endpoint := saved.endpoints.pop(name, None)) is None:
                raise no_such_host(name, list(saved.endpoints))
        return self.at(name, endpoint)

    async def check(
        self, name: str | None, ambient: CallerEnvironment, *, afresh: bool = True
    ) -> AsyncGenerator[HostInfo]:
        """Yield each host as it answers. `afresh` tries a sign-in again that was refused lately."""
        self.use_environment(ambient)
        hosts = await self.all_hosts(ambient) if name is None else [await self.get(name, ambient)]
        for host in hosts if afresh else ():
            host.forget_refusals()

        async def check(host: Host) -> HostInfo:
            if (
                info := await check_host(host)
            ).state is HostState.UP and self._saved.read_or_recall().read_only:
                await self._identities.refresh(host, IDENTIFY_SECONDS)
                await self._try_to_identify([host])
            return info

        async with aclosing(ask_concurrently(hosts, check)) as answers:
            async for info in answers:
                if info.state is HostState.UP:
                    self._watches.try_again(info)
                yield self.with_options(info)

    async def listings(self, hosts: list[Host]) -> AsyncGenerator[HostListing]:
        async def list_targets(host: Host) -> HostListing:
            if (listing := await list_host(host)).host.state is HostState.UP:
                await self._try_to_identify([host])
            return listing

        async with aclosing(ask_concurrently(hosts, list_targets)) as answers:
            async for listing in answers:
                if listing.host.state is HostState.UP:
                    self._watches.try_again(listing.host)
                yield HostListing(self.with_options(listing.host), listing.targets)

    def watch(self, hosts: Callable[[], Awaitable[list[Host]]]) -> AsyncGenerator[HostListing]:
        return self._watches.listings(hosts, self.with_options)

    def usage(
        self, targets: tuple[str, ...], hosts: Callable[[], Awaitable[list[Host]]]
    ) -> AsyncGenerator[dict[str, Usage]]:
        return self._meters.watch(targets, hosts)

    def saved_endpoints(self) -> dict[str, Endpoint]:
        return self._saved.read().endpoints

    async def close(self) -> None:
        await self._identities.close()
        await self.docker_config.close()
        await asyncio.gather(*(host.close() for host in (self._local, *self._engines.values())))

    async def _callers_docker(self, ambient: CallerEnvironment) -> Host:
        try:
            return self.at("docker", await self.docker_config.endpoint(ambient))
        except HostFailed as error:
            return BrokenHost("docker", error.message)

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[HostSettings]:
        async with self._saving:
            saved = self._saved.read()
            yield saved
            await asyncio.to_thread(self._saved.write, saved)
        self._watches.hosts_changed()

    async def _identify(self, host: Host, switches: list[tuple[str, Endpoint]]) -> None:
        """Learn enough to tell whether a switch that was set at another address holds for a host."""
        if any(same_address(bound, host.endpoint) for _, bound in switches) or host.absence():
            return
        family = _family(host.endpoint)
        if others := [self.at(name, bound) for name, bound in switches if _family(bound) == family]:
            await self._identities.prepare(host, others)

    async def _try_to_identify(self, hosts: Iterable[Host]) -> None:
        async def identify(host: Host) -> None:
            with suppress(HostFailed, TimeoutError):  # whatever would change something there asks again
                async with asyncio.timeout(IDENTIFY_SECONDS):
                    await self._identify(host, switches)

        if switches := self._saved.read_or_recall().read_only:
            await asyncio.gather(*map(identify, hosts))

    async def _try_out(self, name: str, endpoint: Endpoint, ambient: CallerEnvironment) -> HostInfo:
        # An SSH host is kept, so that its key is approved once, and a refusal is not repeated by its login.
        kept = endpoint.url.startswith("ssh://")
        trial = self.at(name, endpoint) if kept else self._make(name, endpoint, lambda: ambient)
        trial.forget_refusals()
        try:
            info = await trial.check()
            await self._identities.learn(trial)
            return info
        finally:
            if not kept:
                await trial.close()

    def _make(self, name: str, endpoint: Endpoint, ambient: Callable[[], CallerEnvironment]) -> Host:
        return make_host(name, endpoint, ambient, self.environments, self._paths)

    def _with_options(self, info: HostInfo, saved: HostSettings) -> HostInfo:
        endpoint = info.endpoint
        read_only = bool(endpoint and self._switches_at(endpoint, saved.read_only))
        runner = not self._names_without_runner(info.name, endpoint, saved)
        if (
            read_only
            and endpoint
            and endpoint != LOCAL
            and not self._identities.knows(endpoint)
            and info.problem
        ):
            info = replace(info, warnings=(*info.warnings, UNIDENTIFIED.format(info.name)))
        return replace(info, color=saved.colors.get(info.name), read_only=read_only, runner=runner)

    def _names_without_runner(self, name: str, endpoint: Endpoint | None, saved: HostSettings) -> set[str]:
        """Return the names that turn the runner off for a host: its own, and others of the same engine."""
        return {
            other
            for other in saved.without_runner
            if other == name
            or (
                endpoint
                and other in saved.endpoints
                and self._identities.same(saved.endpoints[other], endpoint)
            )
        }

    def _switches_at(self, endpoint: Endpoint, switches: list[tuple[str, Endpoint]]) -> list[str]:
        return [name for name, bound in switches if self._identities.same(bound, endpoint)]


def _family(endpoint: Endpoint) -> str:
    """Return what kind of thing an endpoint leads to. Two of different kinds are never the same."""
    scheme = endpoint.url.partition("://")[0]
    return "engine" if scheme in ("unix", "tcp", "ssh") else scheme


def _require_unused(name: str, saved: HostSettings) -> None:
    if name in saved.endpoints:
        raise Conflict(
            f"the host '{name}' exists, at {saved.endpoints[name].url};"
            f" choose another name, or `runwatch host rm {name}` first"
        )


def no_such_host(name: str, names: list[str]) -> NotFound:
    guess = closest_match(name, names)
    advice = f"did you mean '{guess}'?" if guess else "see `runwatch host ls`"
    return NotFound(f"there is no host '{one_line(name)}'; {advice}")
