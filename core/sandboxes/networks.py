"""Decides which network a sandbox gets, and whether its host can enforce that."""

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.hosts.sandboxes import no_public_network
from runwatch.core.model.access import Workspace
from runwatch.core.model.errors import NotAllowed, Unsupported
from runwatch.core.model.hosts import Capability
from runwatch.core.model.sandboxes import Network, Sandbox, Snapshot
from runwatch.core.model.settings import Settings


def choose(asked: Network | bool | None, workspace: Workspace | None, snapshot: Snapshot | None) -> Network:
    """Returns what was asked for, or else the widest that the workspace and the snapshot's sandbox had."""
    widest = workspace.network_mode if workspace else Network.OPEN
    if asked is None:
        return widest.narrowed_to(snapshot.network_mode) if snapshot else widest
    if isinstance(asked, bool):
        return widest if asked else Network.NONE
    if workspace and asked.narrowed_to(widest) is not asked:
        raise NotAllowed(
            f"the network of a sandbox of '{workspace.name}' is {widest}; leave out --network",
            field="network",
        )
    return asked


def with_network(sandbox: Sandbox, network: Network, settings: Settings) -> Sandbox:
    public_only = network is Network.PUBLIC
    return replace(
        sandbox,
        network=network is not Network.NONE,
        public_only=public_only,
        exempt=settings.sandboxes.exempt if public_only else (),
        network_name=None if network is Network.NONE else sandbox.network_name,
    )


def require_enforced(network: Network, host: Host, hosts: HostRegistry, workspace: Workspace | None) -> None:
    """Raises Unsupported for what can be known without asking the host."""
    if network is Network.NONE and Capability.NETWORK_OFF not in host.capabilities:
        if workspace and not workspace.network:
            raise Unsupported(
                f"the sandboxes of '{workspace.name}' must have no network, which '{host.name}' can't"
                " turn off; ask the owner to give the workspace another host",
                field="network",
            )
        raise Unsupported(
            f"'{host.name}' can't turn the network off (--network none); use another host", field="network"
        )
    if network is Network.PUBLIC and Capability.PUBLIC_NETWORK not in host.capabilities:
        raise no_public_network(host.name, "that takes Docker or Podman")
    if network is Network.PUBLIC and not hosts.allows_runner(host):
        raise no_public_network(host.name, "its firewall is the runner, and the host has `runner = false`")
