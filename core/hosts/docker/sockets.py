"""The ways to an engine that need no SSH: a Unix socket, and TCP with or without TLS."""

import asyncio
import errno
import os
import socket
from pathlib import Path

from runwatch.core.hosts.docker import macos, podman
from runwatch.core.hosts.docker.addresses import dial_from_here
from runwatch.core.hosts.docker.link import Dialer, Link, SocketLink
from runwatch.core.hosts.duplex import Duplex
from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.urls import Address
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.hosts import Endpoint
from runwatch.core.paths import socket_address


def missing_socket(path: str) -> str:
    if macos.is_this_machine():
        return macos.not_running(path)
    if podman.is_podmans(real := os.path.realpath(path)):  # Docker's path may be a link to it
        return f"Podman's service is not running at {path}; start it with {podman.how_to_start(real)}"
    return f"there is no Docker engine at {path}; start Docker, or check the socket's path"


def network_failure(error: OSError | UnicodeError, host: str, port: int, server: str) -> HostUnreachable:
    if isinstance(error, socket.gaierror | UnicodeError):
        return HostUnreachable(f"the name '{host}' does not resolve; check its spelling, and your network")
    # With several addresses, asyncio joins their errors into one that has no number.
    if isinstance(error, ConnectionRefusedError) or f"[Errno {errno.ECONNREFUSED}]" in str(error):
        return HostUnreachable(
            f"{host}:{port} refused the connection; check the port, and that {server} runs"
        )
    return HostUnreachable(f"{host}:{port} can't be reached: {cause(error)}; check your network")


class UnixDialer(Dialer):
    def __init__(self, host: str, path: str) -> None:
        self._host, self._path = host, path

    async def dial(self) -> Link:
        try:
            with socket_address(Path(self._path)) as address:
                loop = asyncio.get_running_loop()
                return (await loop.create_unix_connection(lambda: SocketLink(self._host), address))[1]
        except (FileNotFoundError, NotADirectoryError):
            raise HostUnreachable(missing_socket(self._path)) from None
        except PermissionError:
            if macos.is_this_machine():
                raise HostUnreachable(
                    f"permission denied on {self._path}; it is another user's, so start your own engine"
                ) from None
            if podman.is_podmans(self._path):
                raise HostUnreachable(
                    f"permission denied on {self._path}; a Podman serves its own user alone, so use yours"
                ) from None
            raise HostUnreachable(
                f"permission denied on {self._path}; join the group that owns it (often 'docker'),"
                " log in again, then `runwatch supervisor stop`"
            ) from None
        except OSError as error:
            if macos.is_this_machine() or podman.is_podmans(os.path.realpath(self._path)):
                raise HostUnreachable(missing_socket(self._path)) from None
            raise HostUnreachable(
                f"the engine at {self._path} is not running ({cause(error)}); start Docker"
            ) from None

    async def dial_beside(self, address: str, port: int, gateway: str) -> Duplex:
        return await dial_from_here(address, port, gateway)


class TcpDialer(Dialer):
    def __init__(self, host: str, address: Address, endpoint: Endpoint) -> None:
        self._host, self._endpoint = host, endpoint
        self._server, self._port = address.host, address.port or (2376 if endpoint.tls else 2375)

    def needs_pulse(self) -> bool:
        return True

    def warnings(self) -> tuple[str, ...]:
        if not self._endpoint.tls:
            return ("the link is not encrypted; use ssh://, or TLS with DOCKER_TLS_VERIFY=1",)
        if not self._endpoint.tls_verify:
            return ("the engine's certificate is not verified; set DOCKER_TLS_VERIFY=1",)
        return ()

    async def dial(self) -> Link:
        link = Link(self._host) if self._endpoint.tls else SocketLink(self._host)
        if not self._endpoint.tls:
            await self._connect(link)
            return link
        from runwatch.core.hosts.docker.tls import TlsLayer, load_context

        # Read for each link, so that a renewed certificate is used at once.
        context = await asyncio.to_thread(load_context, self._endpoint)
        try:
            layer = TlsLayer(link, context, self._server, self._endpoint.tls_dir)
        except ValueError as error:
            raise HostFailed(f"'{self._server}' can't be used with TLS: {cause(error)}; check it") from None
        await self._connect(layer)
        await layer.shake_hands()
        return link

    async def _connect(self, protocol: asyncio.Protocol) -> None:
        try:  # asyncio sets TCP_NODELAY
            await asyncio.get_running_loop().create_connection(lambda: protocol, self._server, self._port)
        except (OSError, UnicodeError) as error:
            raise network_failure(error, self._server, self._port, "the engine") from None
