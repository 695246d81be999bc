"""Making one SSH connection, through whatever jump hosts or proxy command the config names."""

import asyncio
import os
import signal
import socket
import tempfile
from contextlib import AsyncExitStack, suppress
from typing import IO, Any

import asyncssh

from runwatch.core.hosts.docker.sockets import network_failure
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.ssh.config import ServerConfig, callers_environment, resolve
from runwatch.core.hosts.ssh.identities import identities
from runwatch.core.hosts.ssh.known_hosts import KnownHost
from runwatch.core.hosts.ssh.refusals import Refusals
from runwatch.core.hosts.urls import Address, parse_url
from runwatch.core.model.errors import HostFailed, HostUnreachable, InvalidInput
from runwatch.core.model.hosts import Ambient, Endpoint

CONNECT_SECONDS = 9
# Silence is noticed after (MISSED_KEEPALIVES + 1) * KEEPALIVE_SECONDS.
KEEPALIVE_SECONDS, MISSED_KEEPALIVES = 2, 3
MOST_JUMPS = 8
FAST_CIPHERS_FIRST = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
ADDRESS_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


async def connect(
    endpoint: Endpoint, ambient: Ambient, refusals: Refusals, owner: AsyncExitStack
) -> asyncssh.SSHClientConnection:
    """Closing `owner` closes the connection, and all that it goes through."""
    address = parse_url(endpoint.url)
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            server = await resolve(address, endpoint.ssh_config, ambient)
            return await _Route(endpoint.ssh_config, ambient, refusals, owner).reach(
                server, endpoint.identity
            )
    except TimeoutError:
        raise HostUnreachable(
            f"SSH to {address.host} gave no answer in {CONNECT_SECONDS} s;"
            " check your network, and that it is up"
        ) from None


class _Client(asyncssh.SSHClient):
    def __init__(self, known: KnownHost) -> None:
        self._known = known

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self._known.accepts(key)


class _Route:
    def __init__(
        self, config_file: str | None, ambient: Ambient, refusals: Refusals, owner: AsyncExitStack
    ) -> None:
        self._config_file, self._ambient, self._owner = config_file, ambient, owner
        self._refusals = refusals
        self._jumps = 0

    async def reach(self, server: ServerConfig, identity: str | None = None) -> asyncssh.SSHClientConnection:
        await self._refusals.check(server, self._ambient, identity)
        if jumps := server.get("proxyjump"):
            earlier, _, last = jumps.rpartition(",")
            jump = await resolve(self._jump_address(server, last), self._config_file, self._ambient, earlier)
            return await self._sign_in(server, identity, tunnel=await self.reach(jump))
        if command := server.get("proxycommand"):
            log = self._owner.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            try:
                return await self._sign_in(
                    server, identity, sock=await self._proxy(server.expand(command), log)
                )
            except HostUnreachable as error:
                if type(error) is HostUnreachable and (
                    complaint := one_line(os.pread(log.fileno(), 4096, 0))
                ):
                    raise HostUnreachable(
                        f"the ProxyCommand of {server.alias} failed: {complaint}; check your SSH config"
                    ) from None
                raise
        family = ADDRESS_FAMILIES.get(server.get("addressfamily") or "", socket.AF_UNSPEC)
        return await self._sign_in(server, identity, family=family)

    def _jump_address(self, server: ServerConfig, jump: str) -> Address:
        self._jumps += 1
        if self._jumps > MOST_JUMPS:
            raise HostFailed(f"the ProxyJump of {server.alias} goes round in a loop; correct your SSH config")
        try:
            return parse_url("ssh://" + server.expand(jump).removeprefix("ssh://"))
        except InvalidInput:
            raise HostFailed(
                f"the ProxyJump '{one_line(jump)}' is malformed; correct your SSH config"
            ) from None

    async def _proxy(self, command: str, log: IO[bytes]) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._owner.callback(ours.close)
        with theirs:
            process = await asyncio.create_subprocess_shell(
                f"exec {command}",
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=log,
                env=callers_environment(self._ambient),
                start_new_session=True,
            )
        self._owner.push_async_callback(_end, process)
        return ours

    async def _sign_in(
        self, server: ServerConfig, identity: str | None, **way: Any
    ) -> asyncssh.SSHClientConnection:
        known = await asyncio.to_thread(KnownHost, server)
        async with identities(server, self._ambient, identity) as offered:
            try:
                connection = await asyncssh.connect(
                    server.host,
                    server.port,
                    username=server.user,
                    config=None,
                    client_factory=lambda: _Client(known),
                    known_hosts=(known.keys, known.authorities, known.revoked),
                    host_key_alias=server.get("hostkeyalias"),
                    server_host_key_algs=known.algorithms(),
                    x509_trusted_certs=None,
                    client_keys=offered.keys or None,
                    agent_path=None,
                    preferred_auth=["gssapi-with-mic", "publickey"],
                    gss_host=server.host if server.enabled("gssapiauthentication") else None,
                    encryption_algs=FAST_CIPHERS_FIRST,
                    compression_algs=["none"],
                    keepalive_interval=KEEPALIVE_SECONDS,
                    keepalive_count_max=MISSED_KEEPALIVES,
                    **way,
                )
            except asyncssh.HostKeyNotVerifiable as error:
                raise known.refusal(error) from None
            except asyncssh.ChannelOpenError as error:
                raise HostUnreachable(
                    f"the jump host can't reach {server.host}:{server.port}: {cause(error)};"
                    " check the address, and that the jump host allows forwarding"
                ) from None
            except (OSError, UnicodeError) as error:
                raise network_failure(error, server.host, server.port, "sshd") from None
            except (asyncssh.Error, ValueError) as error:
                if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in str(error):
                    self._refusals.note(server, offered)
                    raise offered.refusal(server) from None
                raise HostUnreachable(
                    f"SSH to {server.host}:{server.port} failed: {cause(error)}; try `ssh -v {server.alias}`"
                ) from None
        self._owner.push_async_callback(connection.wait_closed)
        self._owner.callback(connection.abort)
        return connection


async def _end(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
