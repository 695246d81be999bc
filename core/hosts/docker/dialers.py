"""Opens links to an engine by a Unix socket, or by TCP with or without TLS. For SSH, see `ssh/dialer.py`."""

import asyncio
import errno
import os
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import cast

from msgspec import Struct, field

from runwatch.core.hosts.base import Duplex, SocketDuplex
from runwatch.core.hosts.docker import discovery
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.link import Dialer, Link, SocketLink, read_remaining
from runwatch.core.hosts.endpoints import Address
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.model.errors import HostFailed, HostUnreachable, Unsupported
from runwatch.core.model.hosts import Endpoint
from runwatch.core.paths import socket_address

CONNECT_SECONDS = 9

RECORD_SIZE = 16 << 10


class UnixDialer(Dialer):
    """Reaches an engine by a socket on this machine."""

    def __init__(self, host: str, path: str) -> None:
        self._host, self._path = host, path

    async def dial(self) -> Link:
        try:
            with socket_address(Path(self._path)) as address:
                loop = asyncio.get_running_loop()
                return (await loop.create_unix_connection(lambda: SocketLink(self._host), address))[1]
        except (FileNotFoundError, NotADirectoryError):
            raise HostUnreachable(describe_missing_socket(self._path)) from None
        except PermissionError:
            if discovery.on_macos():
                raise HostUnreachable(
                    f"permission denied on {self._path}; it is another user's, so start your own engine"
                ) from None
            if discovery.is_podman_socket(self._path):
                raise HostUnreachable(
                    f"permission denied on {self._path}; a Podman serves its own user alone, so use yours"
                ) from None
            raise HostUnreachable(
                f"permission denied on {self._path}; join the group that owns it (often 'docker'),"
                " log in again, then `runwatch supervisor stop`"
            ) from None
        except OSError as error:
            if discovery.on_macos() or discovery.is_podman_socket(os.path.realpath(self._path)):
                raise HostUnreachable(describe_missing_socket(self._path)) from None
            raise HostUnreachable(
                f"the engine at {self._path} is not running ({cause(error)}); start Docker"
            ) from None

    async def dial_container(self, address: str, port: int, gateway: str) -> Duplex:
        return await _dial_from_here(address, port, gateway)


class TcpDialer(Dialer):
    """Reaches an engine by TCP, with TLS unless the endpoint turns that off."""

    def __init__(self, host: str, address: Address, endpoint: Endpoint) -> None:
        self._host, self._endpoint = host, endpoint
        self._server, self._port = address.host, address.port or (2376 if endpoint.tls else 2375)

    def needs_heartbeat(self) -> bool:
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

        # Read for each link, so that a renewed certificate is used at once.
        context = await asyncio.to_thread(_load_tls_context, self._endpoint)
        try:
            layer = _TlsLayer(link, context, self._server, self._endpoint.tls_dir)
        except ValueError as error:
            raise HostFailed(f"'{self._server}' can't be used with TLS: {cause(error)}; check it") from None
        await self._connect(layer)
        await layer.handshake()
        return link

    async def _connect(self, protocol: asyncio.Protocol) -> None:
        try:  # asyncio sets TCP_NODELAY
            await asyncio.get_running_loop().create_connection(lambda: protocol, self._server, self._port)
        except (OSError, UnicodeError) as error:
            raise network_failure(error, self._server, self._port, "the engine") from None


def describe_missing_socket(path: str) -> str:
    """Return the message for an engine's socket that does not exist, with how to start that engine."""
    if discovery.on_macos():
        return discovery.macos_not_running(path)
    if discovery.is_podman_socket(real := os.path.realpath(path)):  # Docker's path may be a link to it
        return (
            f"Podman's service is not running at {path}; start it with {discovery.podman_start_command(real)}"
        )
    return f"there is no Docker engine at {path}; start Docker, or check the socket's path"


def network_failure(error: OSError | UnicodeError, host: str, port: int, server: str) -> HostUnreachable:
    """Return the error for a failed TCP connection. `server` names what should be listening there."""
    if isinstance(error, socket.gaierror | UnicodeError):
        return HostUnreachable(f"the name '{host}' does not resolve; check its spelling, and your network")
    # With several addresses, asyncio joins their errors into one that has no number.
    if isinstance(error, ConnectionRefusedError) or f"[Errno {errno.ECONNREFUSED}]" in str(error):
        return HostUnreachable(
            f"{host}:{port} refused the connection; check the port, and that {server} runs"
        )
    return HostUnreachable(f"{host}:{port} can't be reached: {cause(error)}; check your network")


async def connect_to_container(api: Api, dialer: Dialer, container: str, port: int) -> Duplex:
    """Connect to a port at a container's address, if that address is sure to mean that container."""
    inspected = api.decode(await api.request("GET", f"/containers/{container}/json"), _Container)
    network = next((one for one in (inspected.network_settings.networks or {}).values() if one.address), None)
    if not network:
        raise Unsupported("it has no network address of its own")
    info = api.decode(await api.request("GET", "/info"), _Info)
    if "name=rootless" in (info.security_options or ()) or "Docker Desktop" in info.operating_system:
        raise Unsupported("its engine keeps its network to itself")
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await dialer.dial_container(network.address, port, network.gateway)
    except ConnectionRefusedError:
        raise
    except OSError as error:
        why = f"no answer in {CONNECT_SECONDS} s" if isinstance(error, TimeoutError) else cause(error)
        raise Unsupported(f"its address {network.address} can't be reached ({why})") from None


async def _dial_from_here(address: str, port: int, gateway: str) -> Duplex:
    """Connect from this machine to a container, if this machine is its network's gateway.

    An engine in a virtual machine also has a socket here, but its addresses mean something else here.
    """
    if not gateway or not _is_own_address(gateway):
        raise Unsupported(f"its address {address} is on a network that this machine is not part of")
    return SocketDuplex(*await asyncio.open_connection(address, port))


def _is_own_address(address: str) -> bool:
    """Return whether this machine has an address."""
    with socket.socket() as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return False
    return True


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


def _load_tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    """Return a TLS context with the endpoint's ca.pem, cert.pem and key.pem, where those exist."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    folder = Path(endpoint.tls_dir) if endpoint.tls_dir else None
    try:
        if not endpoint.tls_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif folder and (folder / "ca.pem").exists():
            context.load_verify_locations(folder / "ca.pem")
        else:
            context.load_default_certs()
        if folder and (folder / "cert.pem").exists():
            context.load_cert_chain(folder / "cert.pem", folder / "key.pem", password="")
    except OSError as error:
        why = _reason(error) if isinstance(error, ssl.SSLError) else cause(error)
        raise HostFailed(
            f"the TLS files in {folder} can't be used: {why};"
            " check ca.pem, cert.pem and key.pem (no passphrase)"
        ) from None
    return context


def _reason(error: ssl.SSLError) -> str:
    return (error.reason or "not PEM").lower().replace("_", " ")


class _TlsLayer(asyncio.Protocol):
    """TLS that can end one direction alone, as the end of stdin needs. asyncio's own TLS can't.

    It sits in the middle: it is the protocol of the TCP transport, and the transport of the link.
    """

    _transport: asyncio.Transport

    def __init__(self, link: Link, context: ssl.SSLContext, server: str, folder: str | None) -> None:
        self._link, self._server, self._folder = link, server, folder or "DOCKER_CERT_PATH"
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server)
        self._handshake_over = asyncio.Event()
        self._secure = False
        self._failure: HostFailed | None = None

    async def handshake(self) -> None:
        """Wait until the TLS handshake has succeeded, or raise why it failed."""
        try:
            await self._handshake_over.wait()
        except asyncio.CancelledError:
            self.abort()
            raise
        if not self._secure:
            raise self._failure or HostUnreachable(
                f"{self._server} hung up during the TLS handshake;"
                " check that the engine serves TLS on that port"
            )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._link.connection_made(self)
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        self._incoming.write(data)
        records, ended = [], False
        try:
            if not self._secure:
                self._tls.do_handshake()
                self._secure = True
                self._handshake_over.set()
            while record := self._tls.read(RECORD_SIZE):
                records.append(record)
            ended = True
        except ssl.SSLWantReadError:
            self._flush()
        except ssl.SSLZeroReturnError:
            ended = True
        except ssl.SSLError as error:
            ended, self._failure = True, self._explain(error)
        if records:
            self._link.data_received(b"".join(records))
        if ended:
            self._link.close(self._failure)

    def connection_lost(self, exc: Exception | None) -> None:
        if isinstance(exc, ConnectionError):
            read_remaining(self._transport.get_extra_info("socket"), self.data_received)
        self._handshake_over.set()
        if exc and self._secure and not self._link.received:
            # TLS 1.3 refuses a client's certificate after the handshake, and the reset may outrun the alert.
            exc = HostUnreachable(
                f"{self._server} hung up after the TLS handshake;"
                f" check cert.pem and key.pem in {self._folder}"
            )
        self._link.connection_lost(exc)

    def pause_writing(self) -> None:
        self._link.pause_writing()

    def resume_writing(self) -> None:
        self._link.resume_writing()

    def write(self, data: bytes) -> None:
        self._tls.write(data)
        self._flush()

    def write_eof(self) -> None:
        with suppress(ssl.SSLWantReadError):  # the engine closes its direction only after its output
            self._tls.unwrap()
        self._flush()

    def pause_reading(self) -> None:
        self._transport.pause_reading()

    def resume_reading(self) -> None:
        self._transport.resume_reading()

    def set_write_buffer_limits(self, high: int, low: int) -> None:
        self._transport.set_write_buffer_limits(high, low)

    def abort(self) -> None:
        self._transport.abort()

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._transport.write(self._outgoing.read())

    def _explain(self, error: ssl.SSLError) -> HostFailed:
        """Return the error for a TLS failure, naming the file to check."""
        if isinstance(error, ssl.SSLCertVerificationError):
            return HostFailed(
                f"the certificate of {self._server} is not trusted:"
                f" {one_line(error.verify_message).rstrip('.')};"
                f" check the host's name, and ca.pem in {self._folder}"
            )
        reason = _reason(error)
        if "certificate" in reason or "unknown ca" in reason:
            return HostFailed(
                f"{self._server} wants a valid client certificate ({reason});"
                f" check cert.pem and key.pem in {self._folder}"
            )
        return HostUnreachable(
            f"TLS with {self._server} failed: {reason}; check that the engine serves TLS on that port"
        )
