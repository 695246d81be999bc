"""Decides which network a sandbox gets, and whether its host can enforce that."""

# RECUT Decides which of the proxies in Docker's configuration a sandbox gets.
# RECUT They go to its runs and its shells, and not into its container. So no snapshot or label has them.

import asyncio
import socket
from collections.abc import Sequence
from ipaddress import ip_address
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.docker.firewall import lets_through
from runwatch.core.hosts.environment import has_credentials, is_proxy_variable, proxy_address
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.hosts.sandboxes import no_public_network
from runwatch.core.model.access import Workspace
from runwatch.core.model.errors import NotAllowed, Unsupported
from runwatch.core.model.hosts import Capability
from runwatch.core.model.sandboxes import Network, Sandbox, Snapshot
from runwatch.core.model.settings import Settings
from runwatch.core.store.sandboxes import SandboxInternals


def choose_network(
    asked: Network | bool | None, workspace: Workspace | None, snapshot: Snapshot | None
) -> Network:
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


RESOLVING_SECONDS = 2
OWNERS_ALONE = "it has credentials, which are the owner's alone; name a proxy that needs none"


class ProxyChoice(NamedTuple):
    given: dict[str, str]
    withheld: list[str]  # clauses that say why, with the remedy, and without any credentials


async def choose_proxies(
    configured: dict[str, str], network: Network, exempt: Sequence[str], *, owners: bool
) -> ProxyChoice:
    """Return the variables for a sandbox of the owner's, or of a workspace's."""
    if network is Network.NONE:
        return ProxyChoice({}, [])
    obstacles: dict[str, str | None] = {}
    for name, value in configured.items():
        if not is_proxy_variable(name) or value in obstacles:
            continue
        if not owners and has_credentials(name, value):
            obstacles[value] = OWNERS_ALONE
        else:
            obstacles[value] = await _out_of_reach(value, exempt) if network is Network.PUBLIC else None
    withheld = list(dict.fromkeys(filter(None, obstacles.values())))
    if withheld and all(obstacles.values()):  # and so no use for no_proxy
        return ProxyChoice({}, withheld)
    given = {
        name: value
        for name, value in configured.items()
        if not (is_proxy_variable(name) and obstacles[value])
    }
    return ProxyChoice(given, withheld)


def with_proxies(
    sandbox: Sandbox, plan: SandboxInternals, given: dict[str, str]
) -> tuple[SandboxInternals, dict[str, str]]:
    """Return a plan that has the variables, and those of them that are secrets. The sandbox's own win."""
    given = {name: value for name, value in given.items() if name not in sandbox.env_names}
    secrets = {name: value for name, value in given.items() if has_credentials(name, value)}
    plan = replace(
        plan,
        proxies={name: value for name, value in given.items() if name not in secrets},
        proxy_secrets=tuple(secrets),
        secret_names=(*plan.secret_names, *secrets),
    )
    return plan, secrets


async def _out_of_reach(proxy: str, exempt: Sequence[str]) -> str | None:
    """Return why a public network would refuse a proxy. Its variable would then stop every download."""
    if not (address := proxy_address(proxy)):
        return "its address can't be made out; write it as http://HOST:PORT"
    host, port = address
    try:
        async with asyncio.timeout(RESOLVING_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):  # a timeout too
        return f"'{host}' does not resolve here, so it may be private; name it by its address"
    addresses = [ip_address(one[4][0]) for one in found]
    if addresses[0].is_loopback:
        return f"in a sandbox, {host} is the sandbox itself; name it by another address"
    for one in addresses:
        if await lets_through(one, port, exempt):
            return None
    shown = f"[{addresses[0]}]" if addresses[0].version == 6 else addresses[0]
    return (
        f"a public network refuses {shown}:{port}; add that to `exempt` under [sandboxes],"
        " if they may reach all that the proxy does"
    )
