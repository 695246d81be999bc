"""The kind of host that an endpoint calls for."""

from collections.abc import Callable

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.broken import BrokenHost
from runwatch.core.hosts.docker.host import DockerHost
from runwatch.core.hosts.environments import Environments
from runwatch.core.model.hosts import Ambient, Endpoint
from runwatch.core.paths import Paths

NO_EXTRA = (
    "Kubernetes takes an extra that is not installed; install runwatch again as 'runwatch[kubernetes]',"
    " then `runwatch supervisor stop`"
)


def host_at(
    name: str, endpoint: Endpoint, ambient: Callable[[], Ambient], environments: Environments, paths: Paths
) -> Host:
    if endpoint.url.startswith("ssh://"):
        from runwatch.core.hosts.ssh.host import SshHost

        return SshHost(name, endpoint, environments, paths.state_dir)
    if not endpoint.url.startswith("k8s://"):
        return DockerHost(name, endpoint)
    from importlib.util import find_spec

    if not all(map(find_spec, ("kubernetes_asyncio", "aiohttp", "aiohttp_socks"))):
        return BrokenHost(name, NO_EXTRA, endpoint, "kubernetes")
    from runwatch.core.hosts.kubernetes.host import KubernetesHost

    return KubernetesHost(name, endpoint, ambient, environments)
