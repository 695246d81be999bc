"""Reaches an engine over SSH: by forwarding its socket, or else through a command on the server."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from weakref import WeakSet

from runwatch.core.hosts.base import Duplex, NoEngine
from runwatch.core.hosts.docker import discovery
from runwatch.core.hosts.docker.http import exchange
from runwatch.core.hosts.docker.link import Dialer, Link
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.hosts.ssh.connection import ChannelRefused, Connection, Session
from runwatch.core.hosts.ssh.pool import ConnectionPool, NoSessions
from runwatch.core.model.errors import HostUnreachable, Unsupported
from runwatch.core.model.hosts import SERVER

FIND_ENGINE = files(__package__).joinpath("find_engine.sh").read_text()
SYSTEM_ENGINE = "unix:///var/run/docker.sock"


@dataclass
class _Engine:
    """The engine that was found on the server."""

    url: str  # as the server sees it
    program: str  # the server's command for it
    connection: Connection  # the other fields are trusted for as long as this stays open
    forwarded: WeakSet[Link] = field(default_factory=WeakSet)
    through_command: bool = False  # forwarding failed, and the command answered

    def is_in_use(self) -> bool:
        """Return whether a forwarded link is open and has had an answer, which shows that all is well."""
        return any(link.received and not link.closed for link in self.forwarded)


class SshDialer(Dialer):
    """Opens links to the engine on an SSH server."""

    def __init__(self, host: str, socket: str, pool: ConnectionPool) -> None:
        """Take the `socket` whose path ends the host's URL, or "" to look for one on the server."""
        self._host, self._socket, self._pool = host, socket, pool
        self._engine: _Engine | None = None
        self._no_engine_on: Connection | None = None
        self._denied = self._sign_in_again = False
        self._find = SharedCall(self._find_engine)

    def needs_heartbeat(self) -> bool:
        return bool(self._engine and not self._engine.connection.is_direct)

    def warnings(self) -> tuple[str, ...]:
        if not (self._engine and self._engine.through_command):
            return ()
        return (
            "the server forwards no socket, so runs start more slowly; set AllowStreamLocalForwarding there",
        )

    def forget_refusals(self) -> None:
        self._pool.backoff.forget()
        self._no_engine_on, self._sign_in_again = None, self._denied

    async def connect(self) -> None:
        if self._sign_in_again:  # membership of a new group counts only from the next login
            self._sign_in_again = False
            await self._pool.close_unused()
        if not (self._engine and self._engine.is_in_use()):
            connection = await self._pool.first()
            if not self._engine or self._engine.connection is not connection:
                await self._find()

    async def dial(self) -> Link:
        try:
            if (engine := self._engine) and await engine.connection.is_open():
                if engine.through_command:
                    return await self._run_command(engine)
                if link := await self._forward(engine):
                    return link
            # A refusal to forward and a stopped engine look alike, so see what is there now.
            engine = await self._find()
            return await self._forward(engine) or await self._run_command(engine)
        except NoSessions as error:
            raise HostUnreachable(
                f"'{self._host}' can't forward the engine's socket, and {error};"
                " check its engine and sshd_config"
            ) from None

    async def dial_container(self, address: str, port: int, gateway: str) -> Duplex:
        engine = self._engine
        if engine and not engine.url.startswith("unix://"):
            raise Unsupported("its engine is not on the SSH server itself")
        connection = await self._pool.first()
        try:
            return await connection.open_port(address, port)
        except ConnectionRefusedError:
            if engine and engine.through_command and not connection.is_direct:
                raise Unsupported("the SSH server forwards no ports (AllowTcpForwarding)") from None
            raise

    async def close(self) -> None:
        await self._find.cancel()
        await self._pool.close()

    async def _find_engine(self) -> _Engine:
        """Run find_engine.sh on the server, and return the engine or raise why there is none to use.

        It runs even if the URL names a socket, as sshd sets TCP_NODELAY only once a connection has had a
        session.
        """
        self._engine, self._denied = None, False
        connection = await self._pool.first()
        if connection is self._no_engine_on or self._socket == f"/{SERVER}":
            raise self._no_engine()
        named, output = self._socket and f"unix://{self._socket}", ""
        with suppress(NoSessions):  # an account that may only forward
            output = await self._pool.run(f"set -- {shlex.quote(named)}\n{FIND_ENGINE}")
        found = re.search(r"^runwatch-engine (\w+) (docker|podman) (.+)$", output, re.MULTILINE)
        state, program, url = found.groups() if found else ("present", "docker", named or SYSTEM_ENGINE)
        socket = one_line(url.removeprefix("unix://"))
        if state == "none":
            self._no_engine_on = connection
            raise self._no_engine()
        if state == "missing" and discovery.is_podman_socket(socket):
            raise HostUnreachable(
                f"Podman's service is not running at {socket} on '{self._host}';"
                f" start it there with {discovery.podman_start_command(socket)}"
            )
        alone = f"; for the server alone, end the URL with /{SERVER}"
        if state == "missing":
            raise HostUnreachable(
                f"'{self._host}' has no Docker engine at {socket}; start Docker there,"
                f" or end the URL with the socket's path{alone}"
            )
        if state == "denied":
            self._denied = True
            remedy = f"add {connection.user} to the group that owns it there"
            if not connection.is_direct:
                remedy += f", then `runwatch host logout {self._host}`"
            if discovery.is_podman_socket(socket):
                remedy = "a Podman serves its own user alone, so sign in as that user"
            raise HostUnreachable(f"permission denied on {socket} on '{self._host}'; {remedy}{alone}")
        self._engine = _Engine(url, program, connection)
        return self._engine

    def _no_engine(self) -> NoEngine:
        return NoEngine(f"it has no engine; its only target is {self._host}/{SERVER}, the server itself")

    async def _forward(self, engine: _Engine) -> Link | None:
        """Open a link by forwarding the engine's socket, or return None if the server won't."""
        if not engine.url.startswith("unix://"):
            return None
        try:
            link = await engine.connection.open_socket(engine.url.removeprefix("unix://"))
        except ChannelRefused:
            return None
        if not (engine.connection.is_direct or engine.is_in_use()):
            try:
                await exchange(link, "GET", "/_ping")
            except BaseException as error:
                link.close()
                if isinstance(error, HostUnreachable) and await engine.connection.is_open():
                    return None
                raise
        engine.forwarded.add(link)
        return link

    async def _run_command(self, engine: _Engine) -> Link:
        """Open a link through `docker system dial-stdio`, or Podman's, on the server."""

        def answered() -> None:
            engine.through_command = True

        option, advice = "--host", "check that `docker ps` works there"
        if engine.program == "podman":
            start = discovery.podman_start_command(engine.url.removeprefix("unix://"))
            option, advice = "--url", f"start its service there with {start}"
        where = [option, engine.url] if engine.url.startswith("unix://") else []
        command = shlex.join([engine.program, *where, "system", "dial-stdio"])
        return await self._pool.start_session(command, _Relay(self._host, engine.program, advice, answered))


class _Relay(Session):
    """The command on the server that carries a link when no socket can be forwarded."""

    def __init__(self, host: str, program: str, advice: str, on_answer: Callable[[], None]) -> None:
        super().__init__(host)
        self._program, self._advice, self._on_answer = program, advice, on_answer

    def data_received(self, data: bytes) -> None:
        if not self.received:
            self._on_answer()
        super().data_received(data)

    def eof_received(self) -> bool:
        if self.received:  # or else wait for the command's status
            self.close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        if self.status == 127 and not self.received:
            exc = HostUnreachable(
                f"'{self._host}' can't forward the engine's socket, and has no `docker` command or `podman`;"
                " start the engine and set AllowStreamLocalForwarding there, or install one of them"
            )
        elif self.status and not self.received:
            exc = HostUnreachable(
                f"`{self._program}` fails on '{self._host}':"
                f" {self.error_text or f'exit {self.status}'}; {self._advice}"
            )
        super().connection_lost(exc)
