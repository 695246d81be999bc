"""A Docker engine as a host, or a Podman that serves Docker's API."""

import os
import re
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from http import HTTPStatus

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.hosts.base import (
    Archive,
    Duplex,
    EngineIdentity,
    Host,
    Inspection,
    Process,
    StartFailed,
    TargetLine,
    UsageSample,
)
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.containers import (
    HELPER_NAME,
    InspectedContainer,
    RecentTargets,
    container_name,
    inspect_container,
    list_targets,
    watch_targets,
)
from runwatch.core.hosts.docker.dialers import (
    TcpDialer,
    UnixDialer,
    connect_to_container,
    describe_missing_socket,
)
from runwatch.core.hosts.docker.execs import PauseLock, start_exec
from runwatch.core.hosts.docker.filesystem import DockerFilesystem, put_program, read_archive
from runwatch.core.hosts.docker.firewall import Firewalls
from runwatch.core.hosts.docker.link import Dialer
from runwatch.core.hosts.docker.logs import read_logs, read_podman_logs
from runwatch.core.hosts.docker.sandboxes import DockerSandboxes
from runwatch.core.hosts.docker.stats import NO_CGROUPS, Cgroups, PodmanStats, Stats
from runwatch.core.hosts.endpoints import parse_url
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.model.hosts import Capability, Endpoint, HostInfo, HostState, Target

# Anything else can't name a container, and must not become part of a request's path.
NAME_OR_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,1023}")


class DockerHost(Host):
    """An engine, whose containers are its targets. `SshHost` gives it a dialer that goes over SSH."""

    capabilities = frozenset(
        [
            Capability.USER,
            Capability.ISOLATION,
            Capability.TERMINAL,
            Capability.TARGET_OUTPUT,
            Capability.USAGE,
            Capability.IMAGES,
            Capability.LIMITS,
            Capability.PROCESS_LIMIT,
            Capability.VOLUMES,
            Capability.NETWORK_OFF,
            Capability.PUBLIC_NETWORK,
            Capability.SNAPSHOTS,
        ]
    )

    def __init__(self, name: str, endpoint: Endpoint, ssh: Dialer | None = None) -> None:
        self.name, self.endpoint = name, endpoint
        self._builtin = name == "docker"
        self._address = address = parse_url(endpoint.url)
        self._dialer: Dialer
        if ssh:
            self._kind, self._dialer = "ssh", ssh
        elif address.scheme == "tcp":
            self._kind, self._dialer = "tls" if endpoint.tls else "docker", TcpDialer(name, address, endpoint)
        else:
            self._kind, self._dialer = "docker", UnixDialer(name, address.path)
        self._api = Api(name, self._dialer)
        self._cgroups = Cgroups(self._api)
        self._recent = RecentTargets(self._api, name, self._look_up)
        self._machine: str | None = None
        self._ask_machine = SharedCall(self._read_machine)
        self._pauses = PauseLock()
        firewalls = Firewalls(self._api, name, self.machine)
        self.sandboxes = DockerSandboxes(self._api, name, self._cgroups, self._pauses, firewalls)

    def describe(self) -> HostInfo:
        return HostInfo(
            name=self.name,
            kind=self._kind,
            url=self.endpoint.url,
            builtin=self._builtin,
            endpoint=self.endpoint,
            capabilities=tuple(sorted(self.capabilities)),
            warnings=(*self._dialer.warnings(), *([NO_CGROUPS] if self._cgroups.lacking else [])),
        )

    def absence(self) -> str | None:
        if self._builtin and self._address.scheme == "unix":
            try:
                os.stat(self._address.path)  # noqa: PTH116
            except (FileNotFoundError, NotADirectoryError):
                return describe_missing_socket(self._address.path)
            except OSError:
                return None  # there may be one; contacting it says what is wrong
        return None

    async def check(self) -> HostInfo:
        await self.learn_capabilities()
        if self._api.podman:  # its /version is slow
            version = f"Podman {self._api.podman}"
        else:
            version = self._api.decode(await self._api.request("GET", "/version"), _Version).Version
        latency = await self.ping()
        return replace(self.describe(), state=HostState.UP, version=one_line(version), latency_ms=latency)

    async def identify(self) -> EngineIdentity:
        return await _identify_engine(self._api)

    async def learn_capabilities(self) -> None:
        if await self._cgroups.are_lacking():
            self.capabilities -= {Capability.LIMITS, Capability.PROCESS_LIMIT, Capability.USAGE}

    async def ping(self) -> float:
        began = time.monotonic()
        await self._api.request("GET", "/_ping")
        return round((time.monotonic() - began) * 1000, 1)

    def forget_refusals(self) -> None:
        self._dialer.forget_refusals()

    async def targets(self) -> list[Target]:
        return sorted(await list_targets(self._api, self.name), key=lambda target: target.name)

    def watch(self) -> AsyncGenerator[list[Target]]:
        return watch_targets(self._api, self.name)

    async def find(self, name: str) -> Target | None:
        # Cache only over SSH: a local socket answers at once, and a proxy before a TCP port may delay events.
        return await (self._recent.find(name) if self._kind == "ssh" else self._look_up(name))

    async def _look_up(self, name: str) -> Target | None:
        """Ask the engine for the target with exactly this name or id."""
        if not NAME_OR_ID.fullmatch(name):
            return None
        response = await self._api.request("GET", f"/containers/{container_name(name)}/json")
        # The engine also takes the start of an id, and complains of one that several share.
        if response.status == 404 or (response.status >= 400 and "multiple ids" in response.message.lower()):
            return None
        target = self._api.decode(response, InspectedContainer).target(self.name)
        return target if name in (target.name, target.id) and not HELPER_NAME.fullmatch(target.name) else None

    async def inspect(self, target_id: str) -> Inspection | None:
        container = await self._container(target_id)
        return container.inspection() if container else None

    async def output(
        self, target_id: str, *, lines: int | None, since_ns: int | None = None, follow: bool = False
    ) -> AsyncGenerator[list[TargetLine]]:
        if container := await self._container(target_id):
            read = read_podman_logs if self._api.podman else read_logs
            async with aclosing(read(self._api, container, lines, since_ns, follow)) as batches:
                async for batch in batches:
                    yield batch

    async def dial(self, target_id: str, port: int) -> Duplex:
        return await connect_to_container(self._api, self._dialer, target_id, port)

    async def sample(self, name: str) -> UsageSample | None:
        await self.learn_capabilities()
        if Capability.USAGE not in self.capabilities or not NAME_OR_ID.fullmatch(name):
            return None
        response = await self._api.request(
            "GET", f"/containers/{container_name(name)}/stats?stream=0&one-shot=1"
        )
        if response.status in (404, 409) or not response.body:  # it is gone, or went while it was measured
            return None
        if self._api.podman:  # it answers with a server error for a stopped container
            return self._api.decode(response, PodmanStats).sample() if response.status == 200 else None
        return self._api.decode(response, Stats).sample()

    async def archive(self, target_id: str, path: str, *, running: bool) -> Archive:
        return await read_archive(self._api, target_id, path, running=running)

    async def filesystem(self, target_id: str, *, running: bool) -> DockerFilesystem:
        return await DockerFilesystem.of(self._api, target_id, running=running)

    async def machine(self) -> str | None:
        self._machine = self._machine or await self._ask_machine()
        return self._machine

    async def put_program(self, target_id: str, name: str, content: bytes) -> str:
        return await put_program(self._api, target_id, name, content)

    async def spawn(
        self,
        target_id: str,
        argv: Sequence[str],
        *,
        user: str | None = None,
        workdir: str | None = None,
        env: Mapping[str, str] | None = None,
        terminal: tuple[int, int] | None = None,
        stdin: bool = True,
    ) -> Process:
        if not NAME_OR_ID.fullmatch(target_id):
            raise StartFailed(f"there is no container '{one_line(target_id)}'; see `runwatch ps`")
        return await self._pauses.start_exec(
            target_id,
            lambda: start_exec(self._api, target_id, argv, user, workdir, env or {}, terminal, stdin=stdin),
        )

    async def close(self) -> None:
        await self._recent.close()
        await self._ask_machine.cancel()
        await self._api.close()

    async def _read_machine(self) -> str | None:
        return self._api.decode(await self._api.request("GET", "/version"), _Version).Arch or None

    async def _container(self, target_id: str) -> InspectedContainer | None:
        if not NAME_OR_ID.fullmatch(target_id):
            return None
        return await inspect_container(self._api, target_id)


class _Version(Struct):
    Version: str
    Arch: str = ""


class _Info(Struct):
    ID: str = ""
    Name: str = ""  # the machine's name
    DockerRootDir: str = ""


async def _identify_engine(api: Api) -> EngineIdentity:
    """Ask an engine what distinguishes it from every other."""
    response = await api.request("GET", "/info")
    if HTTPStatus.BAD_REQUEST <= response.status < HTTPStatus.INTERNAL_SERVER_ERROR:
        return EngineIdentity()  # a proxy or an authorization plug-in withholds it
    info = api.decode(response, _Info)
    # The id alone won't do. Podman makes one up for each answer. Docker's is shared by machines that were
    # cloned from one image, and before Docker 23 by the engines of one machine.
    parts = ("podman" if api.podman else info.ID, info.Name, info.DockerRootDir)
    return EngineIdentity(" ".join(parts) if parts[0] else None)
