"""The hosts that a user has: looking them up, adding, editing and removing them, and read-only checks."""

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

IDENTIFY_SECONDS = 3  # how long a listing or an edit waits to learn which engine a host is
UNIDENTIFIED = (
    "it has not said which engine it is, so other routes to that are not yet read-only;"
    " run `runwatch host check {}` once it answers"
)


class HostRegistry:
    """Holds one `Host` object, and so one set of connections, for each name and endpoint.

    `local` and `docker` are built in, and the others come from hosts.toml. Which engine `docker` means
    depends on the caller's environment, so most methods take that.
    """

    def __init__(self, paths: Paths) -> None:
        self._paths, self._file = paths, HostsFile(paths.hosts_file)
        self.environments = RecentEnvironments()
        self._local = LocalHost(paths)
        self._hosts: dict[tuple[str, Endpoint], Host] = {}
        self._caller_env = CallerEnvironment()
        self.docker_config = DockerConfig()
        self._saving = asyncio.Lock()
        self._watcher = HostWatcher(lambda host: self._try_to_identify([host]))
        self._usage = UsageMonitor()
        self._identities = EngineIdentities(paths, self._watcher.hosts_changed)

    def use_environment(self, caller_env: CallerEnvironment) -> None:
        """Make hosts use this caller's environment for their next sign-in."""
        self._caller_env = caller_env

    def at(self, name: str, endpoint: Endpoint) -> Host:
        """Return the host at a recorded endpoint, whatever its name means now."""
        if endpoint == self._local.endpoint:
            return self._local
        if (name, endpoint) not in self._hosts:
            self._hosts[name, endpoint] = self._make(name, endpoint, lambda: self._caller_env)
        return self._hosts[name, endpoint]

    async def all_hosts(self, caller_env: CallerEnvironment) -> list[Host]:
        """Return every host, including a built-in one that this machine lacks."""
        saved = [self.at(name, endpoint) for name, endpoint in sorted(self._file.read().endpoints.items())]
        return [self._local, await self._builtin_docker(caller_env), *saved]

    async def visible(self, caller_env: CallerEnvironment) -> list[Host]:
        """Return the hosts to list, leaving out a built-in one that this machine lacks."""
        self.use_environment(caller_env)
        return [host for host in await self.all_hosts(caller_env) if not host.absence()]

    async def get(self, name: str, caller_env: CallerEnvironment) -> Host:
        """Return the host of this name, or raise NotFound."""
        self.use_environment(caller_env)
        if name == "local":
            return self._local
        if name == "docker":
            return await self._builtin_docker(caller_env)
        saved = self._file.read().endpoints
        if name not in saved:
            raise no_such_host(name, [*BUILT_IN, *saved])
        return self.at(name, saved[name])

    def with_options(self, info: HostInfo) -> HostInfo:
        """Add a host's colour, read-only and runner settings to its description."""
        return self._with_options(info, self._file.read_last_good())

    def allows_runner(self, host: Host) -> bool:
        """Return whether the runner may be put into a host's targets."""
        saved = self._file.read_for_runner()
        return saved is not None and not self._names_without_runner(host.name, host.endpoint, saved)

    async def require_writable(self, host: Host) -> None:
        """Raise NotAllowed if a host's engine is read-only under any name. Call it before any change."""
        if read_only := self._file.read_only_hosts():
            await self._identify(host, read_only)
        read_only = self._file.read_only_hosts()
        names = self._read_only_names(host.endpoint, read_only)
        if host.is_whole_machine and not names:
            for name, address in read_only:
                if self._identities.share_machine(address, host.endpoint):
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
        """Identify the hosts that never have been, so that it is known whether they are read-only."""
        await self._try_to_identify(host for host in hosts if not self._identities.knows(host.endpoint))

    async def add(
        self,
        name: str,
        endpoint: Endpoint,
        caller_env: CallerEnvironment,
        announce: Callable[[HostInfo], Awaitable[None]] | None = None,
    ) -> HostInfo:
        """Check that a new host answers, save it, and return its description.

        `announce` is awaited just before saving, and nothing is saved if it raises.
        """
        self.use_environment(caller_env)
        check_name(name)
        endpoint = pin_endpoint(endpoint, caller_env)
        _require_unused(name, self._file.read())
        info = await self._try_out(name, endpoint, caller_env)
        async with self._editing() as saved:
            _require_unused(name, saved)
            if announce:
                await announce(info)
            saved.endpoints[name] = endpoint
        await self._try_to_identify([self.at(name, endpoint)])
        return self.with_options(info)

    async def edit(
        self,
        edit: EditHost,
        caller_env: CallerEnvironment,
        announce: Callable[[HostInfo, HostInfo], Awaitable[None]] | None = None,
    ) -> tuple[HostInfo, HostInfo]:
        """Change a host's address or settings, and return its description before and after.

        `announce` is awaited with the same two just before saving, and nothing is saved if it raises.
        """
        name, endpoint = edit.name, edit.endpoint
        host = await self.get(name, caller_env)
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
            info = await self._try_out(name, pin_endpoint(endpoint, caller_env), caller_env)
        async with self._editing() as saved:
            host = await self.get(name, caller_env)  # it may have changed meanwhile
            endpoint = host.endpoint
            if info.endpoint and info.endpoint != before.endpoint:
                endpoint = saved.endpoints[name] = info.endpoint
                if before.read_only:
                    saved.read_only.append((name, endpoint))
            if edit.color is not None:
                saved.colors[name] = edit.color
                saved.colors = {name: color for name, color in saved.colors.items() if color}
            if edit.read_only is False:  # under every name, as the setting belongs to the engine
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
        if edit.read_only:  # only after saving, so that the setting never waits for a slow host
            await self._identities.refresh(self.at(name, endpoint), IDENTIFY_SECONDS)
            await self.identify_new(await self.all_hosts(caller_env))
        return before, after

    async def remove(self, name: str) -> Host:
        """Forget a host, and return it. Its runs keep their connection, which closes once it is idle."""
        if name in BUILT_IN:
            raise InvalidInput(f"'{name}' is built in, and can't be removed; see `runwatch host ls`")
        async with self._editing() as saved:
            if (endpoint := saved.endpoints.pop(name, None)) is None:
                raise no_such_host(name, list(saved.endpoints))
        return self.at(name, endpoint)

    async def check(
        self, name: str | None, caller_env: CallerEnvironment, *, afresh: bool = True
    ) -> AsyncGenerator[HostInfo]:
        """Contact the named host, or every host, and yield each description as it answers.

        With `afresh`, a sign-in that was refused recently is tried again.
        """
        self.use_environment(caller_env)
        hosts = await self.all_hosts(caller_env) if name is None else [await self.get(name, caller_env)]
        for host in hosts if afresh else ():
            host.forget_refusals()

        async def check(host: Host) -> HostInfo:
            if (
                info := await check_host(host)
            ).state is HostState.UP and self._file.read_last_good().read_only:
                await self._identities.refresh(host, IDENTIFY_SECONDS)
                await self._try_to_identify([host])
            return info

        async with aclosing(ask_concurrently(hosts, check)) as answers:
            async for info in answers:
                if info.state is HostState.UP:
                    self._watcher.retry_now(info)
                yield self.with_options(info)

    async def listings(self, hosts: list[Host]) -> AsyncGenerator[HostListing]:
        """Yield the targets of each host as it answers."""

        async def list_targets(host: Host) -> HostListing:
            if (listing := await list_host(host)).host.state is HostState.UP:
                await self._try_to_identify([host])
            return listing

        async with aclosing(ask_concurrently(hosts, list_targets)) as answers:
            async for listing in answers:
                if listing.host.state is HostState.UP:
                    self._watcher.retry_now(listing.host)
                yield HostListing(self.with_options(listing.host), listing.targets)

    def watch(self, hosts: Callable[[], Awaitable[list[Host]]]) -> AsyncGenerator[HostListing]:
        """Yield the listing of each host that `hosts` returns, and again whenever it changes."""
        return self._watcher.listings(hosts, self.with_options)

    def usage(
        self, targets: tuple[str, ...], hosts: Callable[[], Awaitable[list[Host]]]
    ) -> AsyncGenerator[dict[str, Usage]]:
        """Yield the CPU and memory use of some targets, every few seconds."""
        return self._usage.watch(targets, hosts)

    def saved_endpoints(self) -> dict[str, Endpoint]:
        """Return the endpoint of each host in hosts.toml, by name."""
        return self._file.read().endpoints

    async def close(self) -> None:
        await self._identities.close()
        await self.docker_config.close()
        await asyncio.gather(*(host.close() for host in (self._local, *self._hosts.values())))

    async def _builtin_docker(self, caller_env: CallerEnvironment) -> Host:
        """Return the host `docker`: the engine that the caller's own `docker` command would use."""
        try:
            return self.at("docker", await self.docker_config.endpoint(caller_env))
        except HostFailed as error:
            return BrokenHost("docker", error.message)

    @asynccontextmanager
    async def _editing(self) -> AsyncIterator[HostSettings]:
        """Yield the content of hosts.toml to be changed, and save it unless the block raises."""
        async with self._saving:
            saved = self._file.read()
            yield saved
            await asyncio.to_thread(self._file.write, saved)
        self._watcher.hosts_changed()

    async def _identify(self, host: Host, read_only: list[tuple[str, Endpoint]]) -> None:
        """Learn enough to tell whether a host is the same engine as a read-only one at another address."""
        if any(same_address(address, host.endpoint) for _, address in read_only) or host.absence():
            return
        family = _family(host.endpoint)
        if others := [self.at(name, address) for name, address in read_only if _family(address) == family]:
            await self._identities.prepare(host, others)

    async def _try_to_identify(self, hosts: Iterable[Host]) -> None:
        """Identify hosts if any host is read-only, ignoring those that fail or are slow."""

        async def identify(host: Host) -> None:
            with suppress(HostFailed, TimeoutError):  # `require_writable` asks again before any change
                async with asyncio.timeout(IDENTIFY_SECONDS):
                    await self._identify(host, read_only)

        if read_only := self._file.read_last_good().read_only:
            await asyncio.gather(*map(identify, hosts))

    async def _try_out(self, name: str, endpoint: Endpoint, caller_env: CallerEnvironment) -> HostInfo:
        """Contact an endpoint that is about to be saved, and return its description."""
        # An SSH host stays open, so that its key is approved only once, and a refused sign-in is remembered.
        stays_open = endpoint.url.startswith("ssh://")
        trial = self.at(name, endpoint) if stays_open else self._make(name, endpoint, lambda: caller_env)
        trial.forget_refusals()
        try:
            info = await trial.check()
            await self._identities.learn(trial)
            return info
        finally:
            if not stays_open:
                await trial.close()

    def _make(self, name: str, endpoint: Endpoint, caller_env: Callable[[], CallerEnvironment]) -> Host:
        return make_host(name, endpoint, caller_env, self.environments, self._paths)

    def _with_options(self, info: HostInfo, saved: HostSettings) -> HostInfo:
        endpoint = info.endpoint
        read_only = bool(endpoint and self._read_only_names(endpoint, saved.read_only))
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

    def _read_only_names(self, endpoint: Endpoint, read_only: list[tuple[str, Endpoint]]) -> list[str]:
        """Return the names under which an endpoint's engine was made read-only."""
        return [name for name, address in read_only if self._identities.same(address, endpoint)]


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
    """Return the error for an unknown host, suggesting the closest of `names`."""
    guess = closest_match(name, names)
    advice = f"did you mean '{guess}'?" if guess else "see `runwatch host ls`"
    return NotFound(f"there is no host '{one_line(name)}'; {advice}")
