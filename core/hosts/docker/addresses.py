"""Connecting to a container by its address, where that address is sure to mean that container."""

import asyncio
import socket

from msgspec import Struct, field

from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.link import Dialer
from runwatch.core.hosts.duplex import Duplex, SocketDuplex
from runwatch.core.hosts.messages import cause
from runwatch.core.model.errors import Unsupported

CONNECT_SECONDS = 9


class _Network(Struct):
    address: str = field(default="", name="IPAddress")
    gateway: str = field(default="", name="Gateway")


class _Settings(Struct, rename="pascal"):
    networks: dict[str, _Network] | None = None


class _Container(Struct, rename="pascal"):
    network_settings: _Settings


class _Info(Struct, rename="pascal"):
    operating_system: str = ""
    security_options: list[str] | None = None


async def dial_container(api: Api, dialer: Dialer, container: str, port: int) -> Duplex:
    inspected = api.decode(await api.request("GET", f"/containers/{container}/json"), _Container)
    network = next((one for one in (inspected.network_settings.networks or {}).values() if one.address), None)
    if not network:
        raise Unsupported("it has no network address of its own")
    info = api.decode(await api.request("GET", "/info"), _Info)
    if "name=rootless" in (info.security_options or ()) or "Docker Desktop" in info.operating_system:
        raise Unsupported("its engine keeps its network to itself")
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await dialer.dial_beside(network.address, port, network.gateway)
    except ConnectionRefusedError:
        raise
    except OSError as error:
        why = f"no answer in {CONNECT_SECONDS} s" if isinstance(error, TimeoutError) else cause(error)
        raise Unsupported(f"its address {network.address} can't be reached ({why})") from None


async def dial_from_here(address: str, port: int, gateway: str) -> Duplex:
    """An engine in a virtual machine has a socket here too, but there its addresses mean something else."""
    if not gateway or not _is_ours(gateway):
        raise Unsupported(f"its address {address} is on a network that this machine is not part of")
    return SocketDuplex(*await asyncio.open_connection(address, port))


def _is_ours(address: str) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return False
    return True
