"""Decides which network a sandbox gets, and which of the proxies in Docker's configuration.

The proxies go to its runs and shells, not into its container, so that no snapshot or label has them.
"""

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

RESOLVE_SECONDS = 2
HAS_CREDENTIALS = "it has credentials, which are the owner's alone; name a proxy that needs none"


def choose_network(
    requested: Network | bool | None, workspace: Workspace | None, snapshot: Snapshot | None
) -> Network:
    """Return the requested network, or else the widest that both the workspace and the snapshot allow."""
    widest = workspace.network_mode if workspace else Network.OPEN
    if requested is None:
        return widest.narrowed_to(snapshot.network_mode) if snapshot else widest
    if isinstance(requested, bool):
        return widest if requested else Network.NONE
    if workspace and requested.narrowed_to(widest) is not requested:
        raise NotAllowed(
            f"the network of a sandbox of '{workspace.name}' is {widest}; leave out --network",
            field="network",
        )
    return requested


def with_network(sandbox: Sandbox, network: Network, settings: Settings) -> Sandbox:
    """Return a sandbox's record with this network, and with the exemptions that a public one gets."""
    public_only = network is Network.PUBLIC
    return replace(
        sandbox,
        network=network is not Network.NONE,
        public_only=public_only,
        exempt=settings.sandboxes.exempt if public_only else (),
        network_name=None if network is Network.NONE else sandbox.network_name,
    )


def require_enforceable(
    network: Network, host: Host, hosts: HostRegistry, workspace: Workspace | None
) -> None:
    """Raise Unsupported if the host can't enforce a network, as far as is known without asking it."""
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


class ProxyChoice(NamedTuple):
    """The proxy variables that a sandbox is given, and why it gets no others."""

    given: dict[str, str]
    withheld: list[str]  # why each other proxy is left out, with the remedy and with no credentials


async def choose_proxies(
    configured: dict[str, str], network: Network, exempt: Sequence[str], *, owners: bool
) -> ProxyChoice:
    """Pick the proxies that a sandbox can reach and may use. `owners` says whether it is the owner's."""
    if network is Network.NONE:
        return ProxyChoice({}, [])
    problems: dict[str, str | None] = {}
    for name, value in configured.items():
        if not is_proxy_variable(name) or value in problems:
            continue
        if not owners and has_credentials(name, value):
            problems[value] = HAS_CREDENTIALS
        else:
            problems[value] = await _why_unreachable(value, exempt) if network is Network.PUBLIC else None
    withheld = list(dict.fromkeys(filter(None, problems.values())))
    if withheld and all(problems.values()):  # no proxy is left, so no_proxy is of no use either
        return ProxyChoice({}, withheld)
    given = {
        name: value for name, value in configured.items() if not (is_proxy_variable(name) and problems[value])
    }
    return ProxyChoice(given, withheld)


def with_proxies(
    sandbox: Sandbox, internals: SandboxInternals, given: dict[str, str]
) -> tuple[SandboxInternals, dict[str, str]]:
    """Add proxy variables to a sandbox's internals, and also return those that are secrets.

    A variable that the sandbox sets itself wins.
    """
    given = {name: value for name, value in given.items() if name not in sandbox.env_names}
    secrets = {name: value for name, value in given.items() if has_credentials(name, value)}
    internals = replace(
        internals,
        proxies={name: value for name, value in given.items() if name not in secrets},
        proxy_secrets=tuple(secrets),
        secret_names=(*internals.secret_names, *secrets),
    )
    return internals, secrets


async def _why_unreachable(proxy: str, exempt: Sequence[str]) -> str | None:
    """Return why a public network would refuse a proxy, whose variable would then break every download."""
    if not (address := proxy_address(proxy)):
        return "its address can't be made out; write it as http://HOST:PORT"
    host, port = address
    try:
        async with asyncio.timeout(RESOLVE_SECONDS):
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
