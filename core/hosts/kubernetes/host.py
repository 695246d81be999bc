"""A namespace as a host."""

import re
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from runwatch.core.hosts.base import EngineIdentity, Host, Inspection, Printed, Process, StartFailed
from runwatch.core.hosts.duplex import Duplex
from runwatch.core.hosts.endpoints import kubeconfig_of
from runwatch.core.hosts.environments import Environments
from runwatch.core.hosts.kubernetes.api import Api
from runwatch.core.hosts.kubernetes.census import Census
from runwatch.core.hosts.kubernetes.execs import Execs
from runwatch.core.hosts.kubernetes.forwarding import forward
from runwatch.core.hosts.kubernetes.identity import identify_namespace
from runwatch.core.hosts.kubernetes.logs import read_logs
from runwatch.core.hosts.kubernetes.names import NAME, Identity, pod_name
from runwatch.core.hosts.kubernetes.permissions import missing_permissions
from runwatch.core.hosts.kubernetes.pods import Pod
from runwatch.core.hosts.kubernetes.refusals import Refused
from runwatch.core.hosts.kubernetes.sandboxes import PodSandboxes
from runwatch.core.hosts.kubernetes.signin import SignIn
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.urls import parse_url
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.hosts import Ambient, Capability, Endpoint, HostInfo, HostState, Target

OLDEST = (1, 30)  # before which an exec's stdin can't be ended over a WebSocket


class _Version(Struct):
    text: str = field(name="gitVersion")


class KubernetesHost(Host):
    capabilities = frozenset(
        [
            Capability.ISOLATION,
            Capability.TERMINAL,
            Capability.TARGET_OUTPUT,
            Capability.IMAGES,
            Capability.LIMITS,
        ]
    )

    def __init__(
        self, name: str, endpoint: Endpoint, ambient: Callable[[], Ambient], environments: Environments
    ) -> None:
        self.name, self.endpoint = name, endpoint
        address = parse_url(endpoint.url)
        kubeconfig = kubeconfig_of(endpoint.kubeconfig, ambient())
        self._api = Api(name, address.path, SignIn(kubeconfig, address.host, ambient, environments))
        self._census = Census(self._api)
        self.sandboxes = PodSandboxes(self._api, self._census)

    def describe(self) -> HostInfo:
        return HostInfo(
            name=self.name,
            kind="kubernetes",
            url=self.endpoint.url,
            endpoint=self.endpoint,
            capabilities=tuple(sorted(self.capabilities)),
        )

    async def check(self) -> HostInfo:
        api = self._api
        version = one_line((await api.request("GET", "/version", _Version)).text).removeprefix("v")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
            raise HostFailed(f"the cluster runs Kubernetes {version}; runwatch needs 1.30 or later")
        await self._require_namespace()
        await api.request("GET", api.pods, msgspec.Raw, [("limit", 1)])
        warnings, latency = await missing_permissions(api), await self.ping()
        return replace(
            self.describe(), state=HostState.UP, version=version, latency_ms=latency, warnings=warnings
        )

    async def ping(self) -> float:
        await self._api.sign_in.credentials()  # which is no part of the round trip
        began = time.monotonic()
        await self._api.request("GET", "/version", msgspec.Raw)
        return round((time.monotonic() - began) * 1000, 1)

    async def identify(self) -> EngineIdentity:
        return await identify_namespace(self._api)

    def forget_refusals(self) -> None:
        self._api.sign_in.forget_refusal()

    async def targets(self) -> list[Target]:
        return self._targets((await self._census.all())[0].values())

    async def watch(self) -> AsyncGenerator[list[Target]]:
        async with aclosing(self._census.changes()) as changes:
            async for pods in changes:
                yield self._targets(pods)

    async def find(self, name: str) -> Target | None:
        if identity := Identity.parse(name):
            pod = await self._census.identified(identity)
            return pod.target(self.name, identity.container) if pod else None
        own, slash, container = name.partition("/")
        if not NAME.fullmatch(own) or not (pod := await self._census.named(pod_name(own))):
            return None
        if pod.target(self.name).name != own or (slash and container not in pod.images):
            return None
        return pod.target(self.name, container)

    async def inspect(self, target_id: str) -> Inspection | None:
        identity = Identity.parse(target_id)
        pod = await self._census.identified(identity) if identity else None
        return pod.inspection(identity.container) if identity and pod else None

    def fate(self, target_id: str) -> str | None:
        identity = Identity.parse(target_id)
        return self._census.fate(identity.uid) if identity else None

    async def output(
        self, target_id: str, *, lines: int | None, since_ns: int | None = None, follow: bool = False
    ) -> AsyncGenerator[list[Printed]]:
        if (identity := Identity.parse(target_id)) and await self._census.identified(identity):
            async with aclosing(read_logs(self._api, identity, lines, since_ns, follow)) as batches:
                async for batch in batches:
                    yield batch

    async def dial(self, target_id: str, port: int) -> Duplex:
        if not (identity := Identity.parse(target_id)) or not await self._census.identified(identity):
            raise Unsupported("its pod is gone")
        return await forward(self._api, identity.pod, port)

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
        if user:
            raise StartFailed(f"'{self.name}' can't run a command as another user; leave out --user")
        if not (identity := Identity.parse(target_id)):
            raise StartFailed(f"there is no pod '{one_line(target_id)}'; see `runwatch ps`")
        execs = Execs(self._api, self._census, identity)
        return await execs.start(argv, workdir, env or {}, terminal, stdin=stdin)

    async def close(self) -> None:
        await self._api.close()

    def _targets(self, pods: Iterable[Pod]) -> list[Target]:
        return sorted((pod.target(self.name) for pod in pods), key=lambda target: target.name)

    async def _require_namespace(self) -> None:
        """One that does not exist would just have no pods."""
        namespace = self._api.namespace
        with suppress(Refused):  # few may read a namespace
            if await self._api.get(f"/api/v1/namespaces/{namespace}", msgspec.Raw) is None:
                raise HostFailed(f"the cluster has no namespace '{namespace}'; check the URL", field="url")
