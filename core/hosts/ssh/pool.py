"""A server's SSH connections: one, and more only if its MaxSessions calls for them."""

import asyncio
import importlib
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from runwatch.core.hosts.base import HostKeyRefused
from runwatch.core.hosts.environment import Environment, RecentEnvironments
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.hosts.ssh.config import read_config
from runwatch.core.hosts.ssh.connection import (
    CONNECT_SECONDS,
    START_SECONDS,
    ChannelRefused,
    Connection,
    Session,
    SignInBackoff,
)
from runwatch.core.hosts.ssh.masters import Masters
from runwatch.core.hosts.ssh.openssh_connection import OpensshConnection
from runwatch.core.model.errors import HostFailed, HostUnreachable, NeedsSignIn
from runwatch.core.model.hosts import NEEDS_TERMINAL, Endpoint, LoginCommand

MAX_OUTPUT_BYTES = 64 << 10
AnySession = TypeVar("AnySession", bound=Session)


class ConnectionPool:
    """Opens the connections to one server as they are needed, and spreads sessions over them."""

    def __init__(
        self, host: str, endpoint: Endpoint, environments: RecentEnvironments, state_dir: Path
    ) -> None:
        self._host, self._endpoint, self._state_dir = host, endpoint, state_dir
        self._environments = environments
        self._proven: Environment | None = None  # the environment in which a sign-in last worked
        self._connections: dict[Connection, _Load] = {}
        self.backoff = SignInBackoff()
        self._add = SharedCall(self._connect)

    async def first(self) -> Connection:
        """Return the oldest open connection, or a new one, which may wait for a person to approve a key."""
        for connection in list(self._connections):
            if await self._is_open(connection):
                return connection
        return await self._add()

    async def start_session(self, command: str, session: AnySession) -> AnySession:
        """Start a command on a connection that has room for it, opening another if none has."""
        await self.first()
        while True:
            available = next((pair for pair in self._connections.items() if pair[1].has_room()), None)
            if available is None:
                await self._add_for_sessions()
                continue
            connection, load = available
            if len(self._connections) > 1 and not (await self._is_open(connection) and load.has_room()):
                continue
            load.sessions.add(session)
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await connection.start_session(command, session)
            except BaseException as error:
                load.sessions.discard(session)
                if isinstance(error, TimeoutError):
                    raise self._no_answer() from None
                if isinstance(error, HostUnreachable):
                    await self._is_open(connection)
                if not isinstance(error, ChannelRefused):
                    raise
                if session.closed or not (load.sessions or load.had_one):
                    raise NoSessions("the server runs no commands") from None
                load.limit = len(load.sessions)
            else:
                load.had_one = True
                return session

    async def run(self, script: str) -> str:
        """Run a script and return the end of its stdout. It is fed to `sh`, whatever the login shell is."""
        output = _CapturingSession(self._host)
        with closing(await self.start_session("exec sh", output)):
            try:
                async with asyncio.timeout(START_SECONDS):
                    with suppress(HostUnreachable):  # a forced command may have ended already
                        await output.send(f"{{\n{script}\n}}\n".encode())
                    output.send_eof()
                    await output.ended.wait()
            except TimeoutError:
                raise HostUnreachable(
                    f"the login shell on '{self._host}' ran nothing in {START_SECONDS} s;"
                    " check its start-up files"
                ) from None
        if output.broke:
            raise output.failure()
        return output.text.decode(errors="replace")

    async def login_command(self, environment: Environment) -> LoginCommand | None:
        """Return the command by which a person signs in, or None if the server answers already."""
        try:
            with suppress(NoSessions):
                await self.run(":")
            return None
        except HostKeyRefused:
            raise
        except HostFailed as error:
            if isinstance(error, _NoAnswer):
                await self.log_out()
        self._proven = environment
        server = await read_config(self._endpoint, environment)
        return Masters(self._host, server, self._state_dir).login_command()

    async def log_out(self) -> bool:
        """End every connection but a master of the user's own, and return whether there was one."""
        connected = any([await connection.is_open() for connection in list(self._connections)])
        await self.close()
        for environment in self._environments.candidates(self._proven):
            with suppress(HostFailed):
                server = await read_config(self._endpoint, environment)
                for master in await Masters(self._host, server, self._state_dir).ours():
                    connected = True
                    await master.terminate()
        return connected

    async def close_unused(self) -> None:
        """Close the connections that have no session."""
        for connection, load in list(self._connections.items()):
            if all(session.closed for session in load.sessions):
                await self._drop(connection)

    async def close(self) -> None:
        await self._add.cancel()
        await asyncio.gather(*map(self._drop, list(self._connections)))

    def _no_answer(self) -> HostUnreachable:
        return _NoAnswer(f"'{self._host}' gave no answer in {CONNECT_SECONDS} s; check your network")

    async def _is_open(self, connection: Connection) -> bool:
        """Return whether a connection is open, and drop it if it is not."""
        if not (is_open := await connection.is_open()):
            await self._drop(connection)
        return is_open

    async def _drop(self, connection: Connection) -> None:
        if self._connections.pop(connection, None):
            await connection.close()

    async def _add_for_sessions(self) -> None:
        """Open another connection, because those that exist have no room."""
        try:
            await self._add()
        except NeedsSignIn:
            if not self._connections:
                raise
            for load in self._connections.values():
                load.limit = None  # so that the next caller asks again
            raise HostUnreachable(
                f"every session that '{self._host}' allows is in use (MaxSessions); let some runs end, or"
                f" add a connection with `runwatch host login {self._host}`"
            ) from None

    async def _connect(self) -> Connection:
        """Open a connection, trying each recent environment. If all fail, raise the first error."""
        failures: list[HostFailed] = []
        for environment in self._environments.candidates(self._proven):
            try:
                connection = await self._connect_in(environment)
            except HostFailed as error:
                failures.append(error)
                if isinstance(error, HostUnreachable) and error.details != NEEDS_TERMINAL:
                    break  # the network is the same in every environment
            else:
                self._connections[connection] = _Load()
                return connection
        raise failures[0]

    async def _connect_in(self, environment: Environment) -> Connection:
        """Adopt a live master if there is one, or else sign in."""
        server = await read_config(self._endpoint, environment)
        masters = Masters(self._host, server, self._state_dir)
        known = {one.path for one in self._connections if isinstance(one, OpensshConnection)}
        if master := await masters.find(known):
            self._proven = self._proven or environment
            return master
        await asyncio.to_thread(importlib.import_module, "runwatch.core.hosts.ssh.sign_in")
        from runwatch.core.hosts.ssh.sign_in import sign_in

        connection = await sign_in(self._host, server, masters, self.backoff)
        self._proven = environment
        return connection


class NoSessions(HostFailed):
    """The account may forward, but may run no commands."""


class _NoAnswer(HostUnreachable):
    """A connection is open, but the server does not answer on it."""


@dataclass
class _Load:
    """The sessions on one connection."""

    sessions: set[Session] = field(default_factory=set)  # open, or being opened
    limit: int | None = None  # learnt when the server refuses one more
    had_one: bool = False

    def has_room(self) -> bool:
        """Return whether the connection may take another session."""
        self.sessions = {session for session in self.sessions if not session.closed}
        return self.limit is None or len(self.sessions) < self.limit


class _CapturingSession(Session):
    """A session that keeps the end of its stdout."""

    def __init__(self, host: str) -> None:
        super().__init__(host)
        self.text, self.broke, self.ended = b"", False, asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.text = (self.text + data)[-MAX_OUTPUT_BYTES:]

    def connection_lost(self, exc: Exception | None) -> None:
        self.broke = exc is not None
        super().connection_lost(exc)
        self.ended.set()
