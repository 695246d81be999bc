"""An SSH connection that asyncssh makes, with the user's keys, agent and known hosts."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import asyncssh
from asyncssh.encryption import get_encryption_algs
from asyncssh.kex import get_kex_algs
from asyncssh.mac import get_mac_algs

from runwatch.core.hosts.base import READ_SIZE, Duplex
from runwatch.core.hosts.docker.dialers import network_failure
from runwatch.core.hosts.docker.link import Link
from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.hosts.ssh.connection import (
    AGENT_REFUSED,
    CONNECT_SECONDS,
    IDLE_SECONDS,
    NO_APPROVAL,
    SIGN_IN_SECONDS,
    ChannelRefused,
    Connection,
    Session,
    hung_up,
    needs_sign_in,
)
from runwatch.core.hosts.ssh.keys import ClientKeys, KnownHost
from runwatch.core.model.errors import HostUnreachable, Unsupported

# Silence is noticed after (MISSED_KEEPALIVES + 1) * KEEPALIVE_SECONDS.
KEEPALIVE_SECONDS, MISSED_KEEPALIVES = 2, 3
# How much the server may send ahead on a channel, and so how much an unread channel can hold.
# asyncssh reopens it only once half is used, so this is what matches OpenSSH's 2 MiB on a distant link.
WINDOW = 4 << 20
PACKET = 128 << 10  # large, as each packet costs time in Python; OpenSSH takes up to twice this


class KeyExchangeFailed(Exception):
    """asyncssh and the server could not finish a key exchange, which `ssh` may."""


async def connect(host: str, server: ServerConfig, known: KnownHost, offered: ClientKeys) -> Connection:
    """Sign in to a server without asking anybody anything. Raises HostFailed, or KeyExchangeFailed."""
    client = _Client(known, asyncio.timeout(CONNECT_SECONDS))
    ciphers = _as_ssh_allows(server, "ciphers", get_encryption_algs())
    try:
        async with client.limit:
            ssh = await asyncssh.connect(
                server.host,
                server.port,
                username=server.user,
                config=None,
                client_factory=lambda: client,
                known_hosts=(known.keys, [], []),
                server_host_key_algs=known.algorithms(),
                x509_trusted_certs=None,
                client_keys=offered.keys or None,
                agent_path=None,
                preferred_auth=["publickey", "keyboard-interactive", "password"],
                gss_host=None,
                kex_algs=_as_ssh_allows(server, "kexalgorithms", get_kex_algs()),
                mac_algs=_as_ssh_allows(server, "macs", get_mac_algs()),
                encryption_algs=sorted(ciphers, key=lambda name: "gcm" not in name),  # the fastest first
                compression_algs=["none"],
                login_timeout=0,
                keepalive_interval=KEEPALIVE_SECONDS,
                keepalive_count_max=MISSED_KEEPALIVES,
            )
    except asyncssh.HostKeyNotVerifiable as error:
        raise known.refusal(error) from None
    except (OSError, UnicodeError) as error:
        if client.is_signing_in and not client.limit.expired():
            raise hung_up(server, cause(error)) from None
        if not client.limit.expired():
            raise network_failure(error, server.host, server.port, "sshd") from None
        if client.is_signing_in:
            raise needs_sign_in(host, server, NO_APPROVAL) from None
        raise HostUnreachable(
            f"SSH to {server.alias} gave no answer in {CONNECT_SECONDS} s;"
            " check your network, and that it is up"
        ) from None
    except (asyncssh.Error, ValueError) as error:
        if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in str(error):
            keys = "it accepts none of your keys" if offered.keys else "there is no key to offer"
            why = "it asks for a password or a code" if client.was_asked else keys
            raise needs_sign_in(host, server, AGENT_REFUSED if offered.agent_refused else why) from None
        if client.is_signing_in:
            raise hung_up(server, cause(error)) from None
        if not isinstance(error, asyncssh.ConnectionLost):
            raise KeyExchangeFailed from None
        raise HostUnreachable(
            f"SSH to {server.host}:{server.port} failed: {cause(error)}; try `ssh -v {server.alias}`"
        ) from None
    return _AsyncsshConnection(host, server.user, ssh)


def _as_ssh_allows(server: ServerConfig, option: str, ours: list[bytes]) -> list[str]:
    """Return the algorithms that both programs have, so that none is used that `ssh` has given up."""
    return [name for name in (server.get(option) or "").split(",") if name.encode() in ours]


class _Client(asyncssh.SSHClient):
    """Checks the host key, and notes any prompt that the server has for a person without answering it."""

    def __init__(self, known: KnownHost, limit: asyncio.Timeout) -> None:
        self._known, self.limit = known, limit
        self.is_signing_in = self.was_asked = False

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self._known.accepts(key)

    def begin_auth(self, username: str) -> None:
        self.is_signing_in = True
        if not self.limit.expired():
            self.limit.reschedule(asyncio.get_running_loop().time() + SIGN_IN_SECONDS)

    def password_auth_requested(self) -> None:
        self.was_asked = True

    def kbdint_auth_requested(self) -> None:
        self.was_asked = True


class _AsyncsshConnection(Connection):
    """A connection that closes itself once it has had no channel for IDLE_SECONDS."""

    is_direct = True

    def __init__(self, host: str, user: str, ssh: asyncssh.SSHClientConnection) -> None:
        super().__init__(host, user)
        self._ssh = ssh
        self._channels = 0  # open, or being opened
        self._expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, ssh.close)

    async def is_open(self) -> bool:
        return not self._ssh.is_closed()

    async def start_session(self, command: str, session: Session) -> None:
        with self._opening() as release:
            await self._ssh.create_session(
                lambda: _Channel(session, release),
                command,
                encoding=None,
                request_pty=False,
                window=WINDOW,
                max_pktsize=PACKET,
            )

    async def open_socket(self, path: str) -> Link:
        link = Link(self.host)
        with self._opening() as release:
            await self._ssh.create_unix_connection(
                lambda: _Channel(link, release), path, window=WINDOW, max_pktsize=PACKET
            )
        return link

    async def open_port(self, address: str, port: int) -> Duplex:
        try:
            with self._opening() as release:
                return _Port(self, *await self._ssh.open_connection(address, port, window=WINDOW), release)
        except ChannelRefused as refusal:
            code, reason = refusal.args
            if "connection refused" in reason.lower():
                raise ConnectionRefusedError from None
            if code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
                raise Unsupported("the SSH server forwards no ports (AllowTcpForwarding)") from None
            raise Unsupported(
                f"the SSH server can't reach its address {address} ({cause(refusal)})"
            ) from None

    async def close(self) -> None:
        self._expiry.cancel()
        self._ssh.abort()
        await self._ssh.wait_closed()

    @contextmanager
    def _opening(self) -> Iterator[Callable[[], None]]:
        """Count a channel as open until the block fails, or the function that it yields is called."""
        self._channels += 1
        self._expiry.cancel()
        counted = True

        def release() -> None:
            nonlocal counted
            if counted:
                counted = False
                self._channels -= 1
                if not self._channels and not self._ssh.is_closed():
                    self._expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._ssh.close)

        try:
            yield release
        except BaseException as error:
            release()
            if isinstance(error, asyncssh.ChannelOpenError) and not self._ssh.is_closed():
                raise ChannelRefused(error.code, error.reason) from None
            if isinstance(error, asyncssh.Error | OSError):
                raise self.broken(cause(error)) from None
            raise


class _Channel(asyncssh.SSHClientSession[bytes], asyncssh.SSHUNIXSession[bytes]):
    """Passes the events of an asyncssh channel to a link, which may be a session."""

    def __init__(self, link: Link, release: Callable[[], None]) -> None:
        self._link, self._release = link, release

    def connection_made(self, chan: Any) -> None:
        self._channel = chan
        self._link.connection_made(chan)

    def data_received(self, data: bytes, datatype: int | None) -> None:
        if datatype is None:
            self._link.data_received(data)
        elif isinstance(self._link, Session):
            self._link.stderr_received(data)

    def eof_received(self) -> bool:
        return self._link.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._release()
        if isinstance(self._link, Session) and (code := self._channel.get_returncode()) is not None:
            self._link.status = code if code >= 0 else 128 - code
        self._link.connection_lost(exc)

    def pause_writing(self) -> None:
        self._link.pause_writing()

    def resume_writing(self) -> None:
        self._link.resume_writing()


class _Port(Duplex):
    """A TCP connection that the server has made for us."""

    def __init__(
        self,
        connection: Connection,
        reader: asyncssh.SSHReader[bytes],
        writer: asyncssh.SSHWriter[bytes],
        release: Callable[[], None],
    ) -> None:
        self._connection, self._reader, self._writer, self._release = connection, reader, writer, release

    async def read(self) -> bytes:
        try:
            return await self._reader.read(READ_SIZE)
        except asyncssh.Error as error:
            raise self._connection.broken(cause(error)) from None

    async def write(self, data: bytes) -> None:
        try:
            self._writer.write(data)
            await self._writer.drain()
        except asyncssh.Error as error:
            raise self._connection.broken(cause(error)) from None

    async def write_eof(self) -> None:
        self._writer.write_eof()

    async def wait_done(self) -> None:
        await self._writer.wait_closed()

    async def close(self) -> None:
        self._writer.channel.abort()
        self._release()
