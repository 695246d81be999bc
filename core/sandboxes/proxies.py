"""Decides which of the proxies in Docker's configuration a sandbox gets.

They go to its runs and its shells, and not into its container. So no snapshot or label has them.
"""

import asyncio
import socket
from collections.abc import Sequence
from ipaddress import ip_address
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.hosts.docker.firewall import lets_through
from runwatch.core.hosts.proxy_variables import address_of, has_credentials, names_proxy
from runwatch.core.model.sandboxes import Network, Sandbox
from runwatch.core.store.sandboxes import Plan

RESOLVING_SECONDS = 2
OWNERS_ALONE = "it has credentials, which are the owner's alone; name a proxy that needs none"


class Choice(NamedTuple):
    given: dict[str, str]
    withheld: list[str]  # clauses that say why, with the remedy, and without any credentials


async def choose(
    configured: dict[str, str], network: Network, exempt: Sequence[str], *, owners: bool
) -> Choice:
    """Return the variables for a sandbox of the owner's, or of a workspace's."""
    if network is Network.NONE:
        return Choice({}, [])
    obstacles: dict[str, str | None] = {}
    for name, value in configured.items():
        if not names_proxy(name) or value in obstacles:
            continue
        if not owners and has_credentials(name, value):
            obstacles[value] = OWNERS_ALONE
        else:
            obstacles[value] = await _out_of_reach(value, exempt) if network is Network.PUBLIC else None
    withheld = list(dict.fromkeys(filter(None, obstacles.values())))
    if withheld and all(obstacles.values()):  # and so no use for no_proxy
        return Choice({}, withheld)
    given = {
        name: value for name, value in configured.items() if not (names_proxy(name) and obstacles[value])
    }
    return Choice(given, withheld)


def with_proxies(sandbox: Sandbox, plan: Plan, given: dict[str, str]) -> tuple[Plan, dict[str, str]]:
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
    if not (address := address_of(proxy)):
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
