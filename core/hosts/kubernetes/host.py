"""A Kubernetes namespace as a host."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from runwatch.core.hosts.base import (
    Duplex,
    EngineIdentity,
    Host,
    Inspection,
    Process,
    StartFailed,
    TargetLine,
)
from runwatch.core.hosts.endpoints import kubeconfig_files, parse_url
from runwatch.core.hosts.environment import RecentEnvironments
from runwatch.core.hosts.kubernetes.api import Api, Refused
from runwatch.core.hosts.kubernetes.credentials import CredentialCache
from runwatch.core.hosts.kubernetes.execs import ExecStarter
from runwatch.core.hosts.kubernetes.forwarding import forward
from runwatch.core.hosts.kubernetes.pods import SAFE_NAME, Pod, PodContainer, PodWatcher, pod_name, read_logs
from runwatch.core.hosts.kubernetes.sandboxes import PodSandboxes
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.hosts import Capability, Endpoint, HostInfo, HostState, Target
from runwatch.core.model.request import CallerEnvironment

OLDEST = (1, 30)  # before this, an exec's stdin can't be ended over a WebSocket

SAMPLED_PODS = 20

# Each permission that runwatch uses, and what needs it. A WebSocket opens with GET, and newer clusters
# require `create` as well.
PERMISSIONS = {
    ("pods", "get"): "anything but listing",
    ("pods", "watch"): "the dashboard",
    ("pods/exec", "get"): "runs",
    ("pods/exec", "create"): "runs",
    ("pods/log", "get"): "`tail`",
    ("pods", "create"): "sandboxes",
    ("pods", "delete"): "sandboxes",
    ("pods/portforward", "get"): "previews of pods with no runner",
    ("pods/portforward", "create"): "previews of pods with no runner",
}


class KubernetesHost(Host):
    """A namespace, whose pods' containers are its targets."""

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
        self,
        name: str,
        endpoint: Endpoint,
        caller_env: Callable[[], CallerEnvironment],
        environments: RecentEnvironments,
    ) -> None:
        self.name, self.endpoint = name, endpoint
        address = parse_url(endpoint.url)
        kubeconfig = kubeconfig_files(endpoint.kubeconfig, caller_env())
        self._api = Api(
            name, address.path, CredentialCache(kubeconfig, address.host, caller_env, environments)
        )
        self._pods = PodWatcher(self._api)
        self.sandboxes = PodSandboxes(self._api, self._pods)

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
        warnings, latency = await _missing_permissions(api), await self.ping()
        return replace(
            self.describe(), state=HostState.UP, version=version, latency_ms=latency, warnings=warnings
        )

    async def ping(self) -> float:
        await self._api.credential_cache.credentials()  # so that a sign-in is not timed too
        began = time.monotonic()
        await self._api.request("GET", "/version", msgspec.Raw)
        return round((time.monotonic() - began) * 1000, 1)

    async def identify(self) -> EngineIdentity:
        return await _identify_namespace(self._api)

    def forget_refusals(self) -> None:
        self._api.credential_cache.forget_refusal()

    async def targets(self) -> list[Target]:
        return self._targets((await self._pods.all())[0].values())

    async def watch(self) -> AsyncGenerator[list[Target]]:
        async with aclosing(self._pods.changes()) as changes:
            async for pods in changes:
                yield self._targets(pods)

    async def find(self, name: str) -> Target | None:
        if pod_container := PodContainer.parse(name):
            pod = await self._pods.by_id(pod_container)
            return pod.target(self.name, pod_container.container) if pod else None
        own, slash, container = name.partition("/")
        if not SAFE_NAME.fullmatch(own) or not (pod := await self._pods.by_name(pod_name(own))):
            return None
        if pod.target(self.name).name != own or (slash and container not in pod.images):
            return None
        return pod.target(self.name, container)

    async def inspect(self, target_id: str) -> Inspection | None:
        pod_container = PodContainer.parse(target_id)
        pod = await self._pods.by_id(pod_container) if pod_container else None
        return pod.inspection(pod_container.container) if pod_container and pod else None

    def end_reason(self, target_id: str) -> str | None:
        pod_container = PodContainer.parse(target_id)
        return self._pods.end_reason(pod_container.uid) if pod_container else None

    async def output(
        self, target_id: str, *, lines: int | None, since_ns: int | None = None, follow: bool = False
    ) -> AsyncGenerator[list[TargetLine]]:
        if (pod_container := PodContainer.parse(target_id)) and await self._pods.by_id(pod_container):
            async with aclosing(read_logs(self._api, pod_container, lines, since_ns, follow)) as batches:
                async for batch in batches:
                    yield batch

    async def dial(self, target_id: str, port: int) -> Duplex:
        if not (pod_container := PodContainer.parse(target_id)) or not await self._pods.by_id(pod_container):
            raise Unsupported("its pod is gone")
        return await forward(self._api, pod_container.pod, port)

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
        if not (pod_container := PodContainer.parse(target_id)):
            raise StartFailed(f"there is no pod '{one_line(target_id)}'; see `runwatch ps`")
        execs = ExecStarter(self._api, self._pods, pod_container)
        return await execs.start(argv, workdir, env or {}, terminal, stdin=stdin)

    async def close(self) -> None:
        await self._api.close()

    def _targets(self, pods: Iterable[Pod]) -> list[Target]:
        return sorted((pod.target(self.name) for pod in pods), key=lambda target: target.name)

    async def _require_namespace(self) -> None:
        """Raise if the namespace does not exist. Otherwise it would just seem to have no pods."""
        namespace = self._api.namespace
        with suppress(Refused):  # few users may read a namespace
            if await self._api.get(f"/api/v1/namespaces/{namespace}", msgspec.Raw) is None:
                raise HostFailed(f"the cluster has no namespace '{namespace}'; check the URL", field="url")


class _Version(Struct):
    text: str = field(name="gitVersion")


class _Metadata(Struct):
    uid: str


class _Object(Struct):
    metadata: _Metadata


class _Pods(Struct):
    items: list[_Object] = []


async def _identify_namespace(api: Api) -> EngineIdentity:
    """Ask a cluster what distinguishes a namespace from every other.

    Few users may read a namespace's own uid, so the server's address and the first pods serve as hints.
    """
    pods = await api.request("GET", api.pods, _Pods, [("limit", SAMPLED_PODS)])
    address = f"{(await api.credential_cache.credentials()).server.rstrip('/')} {api.namespace}"
    namespace = None
    with suppress(Refused):
        namespace = await api.get(f"/api/v1/namespaces/{api.namespace}", _Object)
    hints = frozenset([address, *(pod.metadata.uid for pod in pods.items)])
    return EngineIdentity(namespace.metadata.uid if namespace else None, hints)


class _Verdict(Struct):
    allowed: bool = False


class _Review(Struct):
    status: _Verdict


async def _missing_permissions(api: Api) -> tuple[str, ...]:
    """Return a warning for each permission that runwatch needs and the user lacks."""
    lacking: dict[tuple[str, str], list[str]] = {}
    answers = await asyncio.gather(*(_allowed(api, *permission) for permission in PERMISSIONS))
    for ((resource, verb), purpose), allowed in zip(PERMISSIONS.items(), answers, strict=True):
        if not allowed:
            lacking.setdefault((resource, purpose), []).append(verb)
    return tuple(
        f"the permission to {' and '.join(verbs)} {resource} is missing, which is needed for {purpose};"
        " ask the cluster's admin to add it to your Role"
        for (resource, purpose), verbs in lacking.items()
    )


async def _allowed(api: Api, path: str, verb: str) -> bool:
    """Ask the cluster whether the user may do something."""
    resource, _, part = path.partition("/")
    asked = {"namespace": api.namespace, "verb": verb, "resource": resource, "subresource": part}
    try:
        review = await api.request(
            "POST",
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            _Review,
            body={"spec": {"resourceAttributes": asked}},
        )
    except Refused:  # it may not even ask, so only trying will tell
        return True
    return review.status.allowed
