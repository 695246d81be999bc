"""Which hosts there are, and the one object for each."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.broken import BrokenHost
from runwatch.core.hosts.docker.discovery import callers_endpoint, certificate_folder
from runwatch.core.hosts.docker.host import DockerHost
from runwatch.core.hosts.local.host import LocalHost
from runwatch.core.hosts.messages import nearest, one_line
from runwatch.core.hosts.saved import BUILT_IN, SavedHosts, check_name
from runwatch.core.hosts.urls import parse_url
from runwatch.core.model.errors import Conflict, HostFailed, InvalidInput, NeedsSignIn, NotFound
from runwatch.core.model.hosts import Ambient, Endpoint, HostInfo, HostListing, HostState
from runwatch.core.paths import Paths

Answer = TypeVar("Answer")


class HostRegistry:
    def __init__(self, paths: Paths) -> None:
        self._saved = SavedHosts(paths.hosts_file)
        self._local = LocalHost(paths)
        self._engines: dict[tuple[str, Endpoint], Host] = {}
        self._ambient = Ambient()
        self._saving = asyncio.Lock()

    def offer(self, ambient: Ambient) -> None:
        self._ambient = ambient

    def at(self, name: str, endpoint: Endpoint) -> Host:
        """The host at a recorded endpoint, whatever its name means now."""
        if endpoint == self._local.endpoint:
            return self._local
        if (name, endpoint) not in self._engines:
            self._engines[name, endpoint] = DockerHost(name, endpoint, lambda: self._ambient)
        return self._engines[name, endpoint]

    async def visible(self, ambient: Ambient) -> list[Host]:
        return [host for host in self._all(ambient) if not host.absence()]

    async def get(self, name: str, ambient: Ambient) -> Host:
        self.offer(ambient)
        if name == "local":
            return self._local
        if name == "docker":
            return self._callers_docker(ambient)
        saved = self._saved.read()
        if name not in saved:
            raise _no_such_host(name, [*BUILT_IN, *saved])
        return self.at(name, saved[name])

    async def add(self, name: str, endpoint: Endpoint, ambient: Ambient) -> HostInfo:
        self.offer(ambient)
        check_name(name)
        endpoint = _pinned(endpoint, ambient)
        self._saved_without(name)
        trial = DockerHost(name, endpoint, lambda: ambient)
        try:
            info = await trial.check()
        finally:
            await trial.close()
        async with self._saving:
            await asyncio.to_thread(self._saved.write, self._saved_without(name) | {name: endpoint})
        return info

    async def remove(self, name: str) -> None:
        """Its runs keep their connection, which closes once it is idle."""
        if name in BUILT_IN:
            raise InvalidInput(f"'{name}' is built in, and can't be removed; see `runwatch host ls`")
        async with self._saving:
            saved = self._saved.read()
            if saved.pop(name, None) is None:
                raise _no_such_host(name, list(saved))
            await asyncio.to_thread(self._saved.write, saved)

    async def check(self, name: str | None, ambient: Ambient) -> AsyncGenerator[HostInfo]:
        hosts = self._all(ambient) if name is None else [await self.get(name, ambient)]
        async with aclosing(_as_they_answer(hosts, _check)) as answers:
            async for info in answers:
                yield info

    async def listings(self, name: str | None, ambient: Ambient) -> AsyncGenerator[HostListing]:
        hosts = await self.visible(ambient) if name is None else [await self.get(name, ambient)]
        async with aclosing(_as_they_answer(hosts, _list)) as answers:
            async for listing in answers:
                yield listing

    async def close(self) -> None:
        await asyncio.gather(*(host.close() for host in (self._local, *self._engines.values())))

    def _all(self, ambient: Ambient) -> list[Host]:
        self.offer(ambient)
        saved = [self.at(name, endpoint) for name, endpoint in sorted(self._saved.read().items())]
        return [self._local, self._callers_docker(ambient), *saved]

    def _callers_docker(self, ambient: Ambient) -> Host:
        try:
            return self.at("docker", callers_endpoint(ambient))
        except HostFailed as error:
            return BrokenHost("docker", error.message)

    def _saved_without(self, name: str) -> dict[str, Endpoint]:
        saved = self._saved.read()
        if name in saved:
            raise Conflict(
                f"the host '{name}' exists, at {saved[name].url};"
                f" choose another name, or `runwatch host rm {name}` first"
            )
        return saved


def _no_such_host(name: str, names: list[str]) -> NotFound:
    guess = nearest(name, names)
    advice = f"did you mean '{guess}'?" if guess else "see `runwatch host ls`"
    return NotFound(f"there is no host '{one_line(name)}'; {advice}")


def _pinned(endpoint: Endpoint, ambient: Ambient) -> Endpoint:
    """The endpoint, made to mean the same whoever asks later."""
    scheme = parse_url(endpoint.url).scheme
    if scheme != "ssh" and (endpoint.ssh_config or endpoint.identity):
        raise InvalidInput("--ssh-config and --identity go with an ssh:// URL alone; leave them out")
    if scheme == "tcp" and endpoint.tls and not endpoint.tls_dir:
        folder = certificate_folder(ambient)
        if "DOCKER_CERT_PATH" in ambient.env or folder.is_dir():
            endpoint = replace(endpoint, tls_dir=str(folder))
    for field in ("ssh_config", "identity", "tls_dir"):
        if value := getattr(endpoint, field):
            path = Path(ambient.cwd, value)
            if not path.exists():
                raise InvalidInput(f"{one_line(str(path))} does not exist; check the path")
            endpoint = replace(endpoint, **{field: str(path)})
    return endpoint


async def _as_they_answer(
    hosts: list[Host], ask: Callable[[Host], Coroutine[Any, Any, Answer]]
) -> AsyncGenerator[Answer]:
    tasks = [asyncio.create_task(ask(host)) for host in hosts]
    try:
        for answer in asyncio.as_completed(tasks):
            yield await answer
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _check(host: Host) -> HostInfo:
    if absence := host.absence():
        return replace(host.describe(), state=HostState.ABSENT, problem=absence)
    try:
        return await host.check()
    except HostFailed as error:
        return _failed(host, error)


async def _list(host: Host) -> HostListing:
    try:
        targets = await host.targets()
    except HostFailed as error:
        return HostListing(_failed(host, error), [])
    return HostListing(replace(host.describe(), state=HostState.UP), targets)


def _failed(host: Host, error: HostFailed) -> HostInfo:
    state = HostState.NEEDS_SIGN_IN if isinstance(error, NeedsSignIn) else HostState.DOWN
    return replace(
        host.describe(),
        state=HostState.ABSENT if host.absence() else state,
        problem=error.message,
        problem_details=error.details,
    )
