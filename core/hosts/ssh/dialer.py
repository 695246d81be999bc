"""Reaching an engine over SSH: by forwarding its socket, or else through a command on the server."""

import asyncio
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from typing import NamedTuple

import asyncssh

from runwatch.core.hosts.docker import podman
from runwatch.core.hosts.docker.link import Dialer, Link
from runwatch.core.hosts.duplex import Duplex
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.hosts.ssh.channels import Carrier, Channel, Script
from runwatch.core.hosts.ssh.forwarding import forward
from runwatch.core.hosts.ssh.pool import PACKET, WINDOW, Connection, NoSessions, Pool
from runwatch.core.hosts.urls import parse_url
from runwatch.core.model.errors import HostUnreachable, Unsupported
from runwatch.core.model.hosts import Ambient, Endpoint

FIND_ENGINE = files(__package__).joinpath("find_engine.sh").read_text()
FIND_SECONDS = 9
SYSTEM_ENGINE = "unix:///var/run/docker.sock"


class _Engine(NamedTuple):
    url: str  # as the server sees it
    program: str  # the server's command for it
    connection: Connection  # what was found holds as long as this does


class SshDialer(Dialer):
    def __init__(self, host: str, endpoint: Endpoint, ambient: Callable[[], Ambient]) -> None:
        self._host = host
        path = parse_url(endpoint.url).path
        self._named_url = f"unix://{path}" if path else ""
        self._pool = Pool(endpoint, ambient)
        self._engine: _Engine | None = None
        self._find = SharedCall(self._find_engine)
        self._through_command = False  # forwarding failed, and the command answered

    def warnings(self) -> tuple[str, ...]:
        if not self._through_command:
            return ()
        return (
            "the server forwards no socket, so runs start more slowly; set AllowStreamLocalForwarding there",
        )

    def forget_refusals(self) -> None:
        self._pool.refusals.forget()

    async def dial(self) -> Link:
        try:
            if self._engine and not self._engine.connection.ssh.is_closed():
                if self._through_command:
                    return await self._run_command(self._engine)
                if link := await self._forward(self._engine):
                    return link
            # A refusal to forward and a stopped engine look alike, so see what is there now.
            engine = await self._find()
            return await self._forward(engine) or await self._run_command(engine)
        except NoSessions as error:
            raise HostUnreachable(
                f"'{self._host}' can't forward the engine's socket, and {error};"
                " check its engine and sshd_config"
            ) from None
        except (asyncssh.Error, OSError) as error:
            raise HostUnreachable(
                f"the link to '{self._host}' broke: {cause(error)}; see `runwatch host check {self._host}`"
            ) from None

    async def dial_beside(self, address: str, port: int, gateway: str) -> Duplex:
        if self._engine and not self._engine.url.startswith("unix://"):
            raise Unsupported("its engine is not on the SSH server itself")
        return await forward(await self._pool.first(), address, port)

    async def close(self) -> None:
        await self._find.cancel()
        await self._pool.close()

    async def _find_engine(self) -> _Engine:
        """Runs even for a named socket, as sshd sets TCP_NODELAY only once a connection has had a session."""
        self._engine, self._through_command = None, False
        connection = await self._pool.first()
        text, output = f"set -- {shlex.quote(self._named_url)}\n{{\n{FIND_ENGINE}}}\n", ""
        with suppress(NoSessions):  # an account that may only forward
            async with asyncio.timeout(FIND_SECONDS):
                # Fed to `sh`, because the login shell may be of another family.
                script = await self._pool.open_session("sh", lambda release: Script(text, release))
                output = await script.output()
        found = re.search(r"^runwatch-engine (\w+) (docker|podman) (.+)$", output, re.MULTILINE)
        assumed = "present", "docker", self._named_url or SYSTEM_ENGINE
        state, program, url = found.groups() if found else assumed
        socket = one_line(url.removeprefix("unix://"))
        if state == "missing" and podman.is_podmans(socket):
            raise HostUnreachable(
                f"Podman's service is not running at {socket} on '{self._host}';"
                f" start it there with {podman.how_to_start(socket)}"
            )
        if state == "missing":
            raise HostUnreachable(
                f"'{self._host}' has no Docker engine at {socket}; install or start Docker there,"
                " or end the URL with the socket's path"
            )
        if state == "denied":
            connection.ssh.close()  # a new group counts only from the next login
            user = connection.ssh.get_extra_info("username")
            remedy = f"add {user} to the group that owns it there"
            if podman.is_podmans(socket):
                remedy = "a Podman serves its own user alone, so sign in as that user"
            raise HostUnreachable(f"permission denied on {socket} on '{self._host}'; {remedy}")
        self._engine = _Engine(url, program, connection)
        return self._engine

    async def _forward(self, engine: _Engine) -> Link | None:
        if not engine.url.startswith("unix://"):
            return None
        release = engine.connection.claim()
        channel = Channel(self._host, release)
        try:
            await engine.connection.ssh.create_unix_connection(
                lambda: channel, engine.url.removeprefix("unix://"), window=WINDOW, max_pktsize=PACKET
            )
        except BaseException as error:
            release()
            if isinstance(error, asyncssh.ChannelOpenError):
                return None
            raise
        return channel.link

    async def _run_command(self, engine: _Engine) -> Link:
        def answered() -> None:
            self._through_command = True

        option, advice = "--host", "check that `docker ps` works there"
        if engine.program == "podman":
            start = podman.how_to_start(engine.url.removeprefix("unix://"))
            option, advice = "--url", f"start its service there with {start}"
        where = [option, engine.url] if engine.url.startswith("unix://") else []
        carrier = Carrier(engine.program, advice, answered)
        channel: Channel = await self._pool.open_session(
            shlex.join([engine.program, *where, "system", "dial-stdio"]),
            lambda release: Channel(self._host, release, carrier),
        )
        return channel.link
