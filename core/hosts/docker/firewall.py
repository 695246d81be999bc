"""Limits a sandbox's network to public addresses.

The sandbox joins the network namespace of a small container that holds only the runner, which has put an
nftables filter there. So the filter holds without a supervisor, and the sandbox can't start without it.
"""

import asyncio
import hashlib
import math
import os
import secrets
import tarfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, closing, suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlencode

from msgspec import Struct, field

from runwatch.core.hosts.base import StartFailed
from runwatch.core.hosts.docker import containers, netlink
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.execs import start_exec
from runwatch.core.hosts.docker.filesystem import tar_of
from runwatch.core.hosts.docker.images import inspect_image, wait_for_import
from runwatch.core.hosts.docker.netlink import ICMPV6, TCP, UDP, Rule, Verdict
from runwatch.core.hosts.docker.networks import Subnet
from runwatch.core.hosts.sandboxes import no_public_network
from runwatch.core.hosts.scripts import read_build
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.output import Stream
from runwatch.core.model.sandboxes import Sandbox
from runwatch.core.model.settings import Exemption

Addresses = IPv4Network | IPv6Network

PRIVATE_V4 = [
    *map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "100.64.0.0/10")),
    *map(IPv4Network, ("0.0.0.0/8", "127.0.0.0/8", "192.0.0.0/24")),
    IPv4Network("224.0.0.0/3"),  # multicast and broadcast, which reach the server's own programs
    IPv4Network("168.63.129.16/32"),  # Azure's service for its machines
]
PRIVATE_V6 = [
    *map(IPv6Network, ("fc00::/7", "fe80::/9", "ff00::/8", "64:ff9b:1::/48")),
    *(IPv6Network(f"64:ff9b::{one[0]}/{96 + one.prefixlen}") for one in PRIVATE_V4),  # through NAT64
]
PRIVATE: list[Addresses] = [*PRIVATE_V4, *PRIVATE_V6]
DNS = 53
NEIGHBOUR_DISCOVERY = range(133, 137)
# Under these the sandbox's packets pass through the kernel's own network stack, unlike gVisor's or a VM's.
PLAIN_RUNTIMES = ("runc", "io.containerd.runc.v2", "crun", "nvidia")
PROGRAM = "/runwatch"
LARGEST_REQUEST = 65_000  # in hexadecimal, a request must fit in one argument
# How old the list of the engine's addresses may be for a start, and for the update that follows it at once.
START_AGE_SECONDS, UPDATE_AGE_SECONDS = 600, 55
TEMPORARY_SECONDS, LATE_SECONDS = 60, 15


class _State(Struct, rename="pascal"):
    running: bool = False
    exit_code: int = 0


class _Container(Struct, rename="pascal"):
    id: str
    state: _State = field(default_factory=_State)


class Firewalls:
    """Creates, starts and updates the firewall containers on one engine."""

    def __init__(self, api: Api, host: str, machine: Callable[[], Awaitable[str | None]]) -> None:
        self._api, self._host, self._machine = api, host, machine
        self._importing, self._probing = asyncio.Lock(), asyncio.Lock()
        self._engine_addresses: list[IPv4Address | IPv6Address] = []
        self._addresses_read_at = -math.inf
        self._applied: dict[str, list[Addresses]] = {}  # the server's addresses in each sandbox's filter

    async def check_support(self) -> None:
        """Raise Unsupported unless the engine's runtime and its kernel can enforce a filter."""
        await self._server_addresses(START_AGE_SECONDS)
        async with self._temporary_container("none", net_admin=True) as container:
            await self._send_netlink(container, netlink.NETFILTER, netlink.replace_filter([]))

    async def create(self, sandbox: Sandbox) -> str:
        """Create a sandbox's firewall container unless it exists, and return its id."""
        longest = round((sandbox.max_expires_at - sandbox.created_at).total_seconds()) + LATE_SECONDS
        network = sandbox.network_name or "default"
        # It starts with everything refused, so that a start by hand lets nothing out.
        closed = _command(netlink.NETFILTER, netlink.replace_filter([Rule(Verdict.REFUSE)]), longest)
        config = _config(await self._image(), closed, network, net_admin=True)
        if sandbox.network_name:  # its workspace's other sandboxes find it by name
            alias = {"Aliases": [containers.container_name(sandbox.target_name)]}
            config["NetworkingConfig"] = {"EndpointsConfig": {network: alias}}
        response = await self._api.slow("POST", f"/containers/create?name={_firewall_name(sandbox)}", config)
        if response.status >= 300 and (earlier := await self._inspect(_firewall_name(sandbox))):
            return earlier.id
        return self._api.decode(response, _Container).id

    async def start(self, sandbox: Sandbox, peers: Iterable[Subnet]) -> None:
        """Start a sandbox's firewall, and return once the kernel has confirmed the filter."""
        own = await self._server_addresses(START_AGE_SECONDS)
        await self._start(_firewall_name(sandbox))
        await self._apply(sandbox, own, peers)

    async def update(self, sandbox: Sandbox, peers: Callable[[], Awaitable[Iterable[Subnet]]]) -> None:
        """Replace a running sandbox's filter if the server's addresses have changed."""
        own = await self._server_addresses(UPDATE_AGE_SECONDS)
        if own != self._applied.get(sandbox.id):
            await self._apply(sandbox, own, await peers())

    def forget(self, sandbox: Sandbox) -> None:
        """Drop what is remembered about a sandbox that has been removed."""
        self._applied.pop(sandbox.id, None)

    async def _apply(self, sandbox: Sandbox, own: list[Addresses], peers: Iterable[Subnet]) -> None:
        request = netlink.replace_filter(rules(own, peers, map(Exemption.parse, sandbox.exempt)))
        if len(request) > LARGEST_REQUEST:
            raise no_public_network(self._host, "its machine has too many addresses to list")
        await self._send_netlink(_firewall_name(sandbox), netlink.NETFILTER, request)
        self._applied[sandbox.id] = own

    async def _server_addresses(self, max_age: float) -> list[Addresses]:
        """Return the public addresses of the engine's machine and of this one."""
        if time.monotonic() - self._addresses_read_at > max_age:
            async with self._probing:
                if time.monotonic() - self._addresses_read_at > max_age:
                    self._engine_addresses, self._addresses_read_at = (
                        await self._read_engine_addresses(),
                        time.monotonic(),
                    )
        blocks = map(_block_of, [*self._engine_addresses, *await asyncio.to_thread(_addresses_here)])
        return [one for one in dict.fromkeys(blocks) if not any(one[0] in block for block in PRIVATE)]

    async def _read_engine_addresses(self) -> list[IPv4Address | IPv6Address]:
        """Return the addresses of the engine's machine, by asking from a container on its network."""
        runtime = self._api.decode(await self._api.request("GET", "/info"), _Info).runtime
        if runtime not in PLAIN_RUNTIMES:
            raise no_public_network(self._host, f"its runtime, {runtime}, may ignore a packet filter")
        async with self._temporary_container("host", net_admin=False) as container:
            replies = await self._send_netlink(container, netlink.ROUTE, netlink.list_addresses())
        return list(netlink.addresses_in(replies))

    @asynccontextmanager
    async def _temporary_container(self, network: str, *, net_admin: bool) -> AsyncIterator[str]:
        """Yield a container for one question. It removes itself if the supervisor is killed."""
        name = containers.FIREWALL_PREFIX + secrets.token_hex(6)
        command = _command(netlink.ROUTE, netlink.list_addresses(), TEMPORARY_SECONDS)
        config = _config(await self._image(), command, network, net_admin=net_admin, AutoRemove=True)
        try:
            created = await self._api.slow("POST", f"/containers/create?name={name}", config)
            if created.status in (400, 403):
                raise no_public_network(self._host, f"its engine refused a container ({created.message})")
            await self._start(self._api.decode(created, _Container).id)
            yield name
        finally:
            await self._api.slow("DELETE", f"/containers/{name}?force=1")

    async def _start(self, container: str) -> None:
        if (response := await self._api.slow("POST", f"/containers/{container}/start")).status >= 400:
            raise self._api.refusal(response)

    async def _send_netlink(self, container: str, protocol: int, request: bytes) -> bytes:
        """Send a netlink request in a container's network namespace, and return the kernel's replies."""
        replies, error = b"", None
        with suppress(StartFailed):  # its first process has ended, and says why below
            argv = _command(protocol, request, 0)
            with closing(
                await start_exec(self._api, container, argv, None, None, {}, None, stdin=False)
            ) as process:
                while piece := await process.read():
                    replies += piece[1] if piece[0] is Stream.STDOUT else b""
                await process.confirm_started()
                error = await process.exit_code()
        if error == 0:
            return replies
        if (found := await self._inspect(container)) and not found.state.running:
            error = found.state.exit_code
        if error and error < 125:
            why = f"its kernel refused an nftables filter ({os.strerror(error)})"
            raise no_public_network(self._host, why)
        raise HostFailed(f"the sandbox's firewall on '{self._host}' did not answer; try again")

    async def _image(self) -> str:
        """Return the name of an image that holds only the runner, importing it if the engine lacks it."""
        try:
            program = read_build(await self._machine() or "")
        except Unsupported as error:
            raise no_public_network(self._host, error.message) from None
        name = f"runwatch-firewall:{hashlib.sha256(program).hexdigest()[:12]}"

        entry = tarfile.TarInfo(PROGRAM.lstrip("/"))
        entry.mode, entry.size = 0o755, len(program)
        async with self._importing:
            if not await inspect_image(self._api, name):
                path = f"/images/create?{urlencode({'fromSrc': '-', 'repo': name})}"
                answer = await self._api.slow_stream("POST", path, upload=tar_of(entry, program))
                await wait_for_import(self._api, answer)
        return name

    async def _inspect(self, container: str) -> _Container | None:
        response = await self._api.request("GET", f"/containers/{container}/json")
        return None if response.status == 404 else self._api.decode(response, _Container)


def rules(own: Iterable[Addresses], peers: Iterable[Subnet], exempt: Iterable[Exemption]) -> Iterator[Rule]:
    """Yield a filter's rules in order, given the server's own addresses and the workspace's subnets."""
    # A resolver often has a private address, and an engine does not say which.
    yield from (Rule(Verdict.ACCEPT, transport=transport, port=DNS) for transport in (UDP, TCP))
    yield Rule(Verdict.ACCEPT, transport=ICMPV6, icmp_types=NEIGHBOUR_DISCOVERY)
    for addresses, port in exempt:
        for transport in (TCP, UDP) if port else (None,):
            yield Rule(Verdict.ACCEPT, addresses, transport, port)
    for subnet in peers:
        yield from (Rule(Verdict.REFUSE, ip_network(address)) for address in subnet.server_addresses())
        yield Rule(Verdict.ACCEPT, ip_network(subnet.subnet))
    yield from (Rule(Verdict.REFUSE, addresses) for addresses in (*PRIVATE, *own))
    yield Rule(Verdict.ACCEPT)


async def lets_through(address: IPv4Address | IPv6Address, port: int, exempt: Iterable[str]) -> bool:
    """Return whether a filter would let a sandbox connect somewhere, as far as this machine can tell."""
    if any(address in one.addresses and one.port in (None, port) for one in map(Exemption.parse, exempt)):
        return True
    own = map(_block_of, await asyncio.to_thread(_addresses_here))
    return not any(address in block for block in (*PRIVATE, *own))


class _Info(Struct):
    runtime: str = field(default="", name="DefaultRuntime")


def _firewall_name(sandbox: Sandbox) -> str:
    return containers.FIREWALL_PREFIX + sandbox.id


def _command(protocol: int, request: bytes, seconds: int) -> list[str]:
    """Return the runner's command to send a netlink request, and then stay for so many seconds."""
    return [PROGRAM, "netlink", str(protocol), request.hex(), str(seconds)]


def _config(
    image: str, command: list[str], network: str, *, net_admin: bool, **more: object
) -> dict[str, object]:
    """Return the request that creates a firewall container. `more` adds to its HostConfig."""
    return {
        "Image": image,
        "Cmd": command,
        "StopSignal": "SIGKILL",
        "HostConfig": {
            "NetworkMode": network,
            "UsernsMode": "host" if network == "host" else "",  # an engine that remaps users requires it
            "CapDrop": ["ALL"],
            "CapAdd": ["NET_ADMIN"] if net_admin else [],
            "SecurityOpt": ["no-new-privileges"],
            "LogConfig": {"Type": "none"},
            **more,
        },
    }


def _block_of(address: IPv4Address | IPv6Address) -> Addresses:
    """Return the range to refuse for an address: for IPv6 its /64, as a machine keeps taking new ones."""
    return ip_network((address, 32 if address.version == 4 else 64), strict=False)


def _addresses_here() -> list[IPv4Address | IPv6Address]:
    """Return the addresses of the machine that the supervisor runs on."""
    import ifaddr

    found = (one.ip for adapter in ifaddr.get_adapters() for one in adapter.ips)
    return [ip_address(one if isinstance(one, str) else one[0]) for one in found]
