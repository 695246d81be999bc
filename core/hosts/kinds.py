"""Chooses the kind of host for an endpoint, and stands in for a host that can't be made."""

from collections.abc import Callable, Mapping, Sequence

from runwatch.core.hosts.base import Host, Inspection, Process
from runwatch.core.hosts.docker.host import DockerHost
from runwatch.core.hosts.environment import RecentEnvironments
from runwatch.core.hosts.sandboxes import SandboxProvider
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import Endpoint, HostInfo, HostState, Target
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.paths import Paths

NO_EXTRA = (
    "Kubernetes takes an extra that is not installed; install runwatch again as 'runwatch[kubernetes]',"
    " then `runwatch supervisor stop`"
)


def make_host(
    name: str,
    endpoint: Endpoint,
    caller_env: Callable[[], CallerEnvironment],
    environments: RecentEnvironments,
    paths: Paths,
) -> Host:
    """Return a host for an endpoint, by its URL's scheme, without contacting it.

    SSH and Kubernetes are imported only when they are needed, so that the supervisor starts quickly and works
    without the `kubernetes` extra.
    """
    if endpoint.url.startswith("ssh://"):
        from runwatch.core.hosts.ssh.host import SshHost

        return SshHost(name, endpoint, environments, paths.state_dir)
    if not endpoint.url.startswith("k8s://"):
        return DockerHost(name, endpoint)
    from importlib.util import find_spec

    if not all(map(find_spec, ("kubernetes_asyncio", "aiohttp", "aiohttp_socks"))):
        return BrokenHost(name, NO_EXTRA, endpoint, "kubernetes")
    from runwatch.core.hosts.kubernetes.host import KubernetesHost

    return KubernetesHost(name, endpoint, caller_env, environments)


class BrokenHost(Host):
    """A host whose settings are unusable, or whose library is missing.

    It is listed as down among the hosts that work, and every use of it raises its problem.
    """

    def __init__(
        self, name: str, problem: str, endpoint: Endpoint | None = None, kind: str = "docker"
    ) -> None:
        self.name = name
        self.endpoint = endpoint or Endpoint(url="")
        self.capabilities = frozenset()
        self._problem, self._kind = problem, kind

    @property
    def sandboxes(self) -> SandboxProvider:  # type: ignore[override]
        raise HostFailed(self._problem)

    def describe(self) -> HostInfo:
        return HostInfo(
            name=self.name,
            kind=self._kind,
            url=self.endpoint.url,
            endpoint=self.endpoint if self.endpoint.url else None,
            builtin=self.name == "docker",
            state=HostState.DOWN,
            problem=self._problem,
        )

    async def check(self) -> HostInfo:
        raise HostFailed(self._problem)

    async def targets(self) -> list[Target]:
        raise HostFailed(self._problem)

    async def inspect(self, target_id: str) -> Inspection | None:
        raise HostFailed(self._problem)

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
        raise HostFailed(self._problem)

    async def close(self) -> None:
        pass
