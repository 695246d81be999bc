"""A host that is reached over SSH: its engine, if it has one, and the server itself as HOST/@host."""

import asyncio
import re
import shlex
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.hosts.base import EngineIdentity, Host, Inspection, NoEngine, Process, StartFailed
from runwatch.core.hosts.docker.host import DockerHost
from runwatch.core.hosts.endpoints import parse_url
from runwatch.core.hosts.environment import Environment, RecentEnvironments
from runwatch.core.hosts.launcher import ShellEnded, ShellLauncher
from runwatch.core.hosts.messages import connecting_to
from runwatch.core.hosts.output_buffer import OutputBuffer
from runwatch.core.hosts.sandboxes import SandboxProvider
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.hosts.ssh.connection import START_SECONDS, Connection, Session
from runwatch.core.hosts.ssh.dialer import SshDialer
from runwatch.core.hosts.ssh.pool import ConnectionPool, NoSessions
from runwatch.core.model.errors import HostFailed, HostUnreachable, Unsupported
from runwatch.core.model.hosts import (
    SERVER,
    Capability,
    Endpoint,
    HostInfo,
    HostState,
    LoginCommand,
    Target,
    TargetState,
)
from runwatch.core.model.output import Stream

RECHECK_SECONDS = 4  # how often a server with no engine is looked at, as its connection may end

# Prints the fields of _ServerInfo. The last differs after a restart, on Linux and on a BSD alike.
DESCRIBE = (
    'printf "\\nrunwatch-server %s|%s|%s|%s|%s\\n" "$(uname -s)" "$(uname -m)" "$(uname -n)"'
    ' "$(cat /etc/machine-id)" "$(cat /proc/sys/kernel/random/boot_id || sysctl -n kern.boottime)"'
)
NO_SHELL = "its account may not run commands of its own choosing; see its shell, ForceCommand and key options"


class SshHost(DockerHost):
    """The engine on an SSH server. It is up even if there is none, since the server is a target too."""

    def __init__(
        self, name: str, endpoint: Endpoint, environments: RecentEnvironments, state_dir: Path
    ) -> None:
        self._pool = ConnectionPool(name, endpoint, environments, state_dir)
        super().__init__(name, endpoint, SshDialer(name, parse_url(endpoint.url).path, self._pool))
        self._server = ServerHost(self, self._pool)

    def for_target(self, target_id: str) -> Host:
        return self._server if target_id.startswith(SERVER) else self

    async def check(self) -> HostInfo:
        with suppress(NoEngine):
            return await super().check()
        await self._server.targets()
        capabilities = tuple(sorted(self._server.capabilities))
        version = f"no engine, so only {self.name}/{SERVER}"
        return replace(self.describe(), state=HostState.UP, version=version, capabilities=capabilities)

    async def identify(self) -> EngineIdentity:
        """Return the engine's id, if there is one, with the machine as a hint if it runs commands."""
        try:
            engine = await super().identify()
        except NoEngine:
            return await self._server.identify_machine()
        with suppress(HostFailed):
            return replace(await self._server.identify_machine(), id=engine.id)
        return engine

    async def watch(self) -> AsyncGenerator[list[Target]]:
        while True:
            with suppress(NoEngine):
                async with aclosing(super().watch()) as changes:
                    async for targets in changes:
                        yield targets
                return
            yield []
            await asyncio.sleep(RECHECK_SECONDS)

    async def login_command(self, environment: Environment) -> LoginCommand | None:
        with connecting_to(self.name):
            return await self._pool.login_command(environment)

    async def log_out(self) -> bool:
        return await self._pool.log_out()

    async def close(self) -> None:
        await self._server.close()
        await super().close()


class _ServerInfo(NamedTuple):
    system: str
    machine: str
    name: str
    machine_id: str
    boot: str


class ServerHost(Host):
    """The SSH server itself. It shares its host's name and endpoint, but has only the target @host."""

    capabilities = frozenset([Capability.TERMINAL])
    is_whole_machine = True

    def __init__(self, host: Host, pool: ConnectionPool) -> None:
        self.name, self.endpoint = host.name, host.endpoint
        self._host, self._pool = host, pool
        self._cached: tuple[Connection, _ServerInfo] | None = None  # a restart ends the connection
        self._ask = SharedCall(self._read_info)

    @property
    def sandboxes(self) -> SandboxProvider:  # type: ignore[override]
        return self._host.sandboxes

    def describe(self) -> HostInfo:
        return self._host.describe()

    async def check(self) -> HostInfo:
        return await self._host.check()

    async def identify(self) -> EngineIdentity:
        return await self._host.identify()

    async def identify_machine(self) -> EngineIdentity:
        """Return an identity whose one hint is the server's machine."""
        info = await self._info()
        return EngineIdentity(hints=frozenset([f"server {info.machine_id} {info.name}"]))

    async def targets(self) -> list[Target]:
        info = await self._info()
        return [
            Target(
                target=f"{self.name}/{SERVER}",
                host=self.name,
                name=SERVER,
                # Two names for one server give one id, so that a batch runs there once.
                id=f"{SERVER}:{info.name}:{info.machine_id[:12]}",
                state=TargetState.RUNNING,
                status=f"{info.system} {info.machine}",
                isolated=False,
            )
        ]

    async def inspect(self, target_id: str) -> Inspection:
        return Inspection(state=TargetState.RUNNING, incarnation=(await self._info()).boot)

    async def machine(self) -> str:
        if (info := await self._info()).system != "Linux":
            raise Unsupported(f"there is none for {info.system}; use a container for runs that must recover")
        return info.machine

    def scratch_folders(self, target_id: str) -> tuple[str, ...]:
        # A hardened server allows no program in any but the last, the account's home.
        return ("/var/tmp", "/tmp", "/dev/shm", ".")

    async def spawn(
        self,
        target_id: str,
        argv: Sequence[str],
        *,
        user: str | None = None,
        workdir: str | None = None,
        env: Mapping[str, str] | None = None,
        terminal: tuple[int, int] | None = None,
        stdin: bool = True,
    ) -> Process:
        if user is not None:
            raise StartFailed("a server runs commands only as the user who signs in; use sudo")
        if terminal:
            raise StartFailed("a server has a terminal only through the runner; use `ssh` for this")
        launcher, process = ShellLauncher("sh", None), _ServerProcess(self.name)
        with connecting_to(self.name):
            await self._pool.start_session("exec sh", process.session)
        try:
            async with asyncio.timeout(START_SECONDS):
                # The login shell may be of another kind, so the words go to `sh` on its stdin.
                await process.write(f"exec {shlex.join(launcher.command)}\n".encode())
                await launcher.handshake(process)
                process.put_back(await launcher.launch(process, argv, workdir, env or {}, stdin=stdin))
        except BaseException as error:
            process.close()
            if isinstance(error, ShellEnded):
                raise StartFailed(
                    f"the server's shell ended at once ({error or 'it gave no reason'})"
                ) from None
            if isinstance(error, TimeoutError):
                raise HostUnreachable(f"the server's shell started nothing in {START_SECONDS} s") from None
            raise
        process.pid = launcher.pid
        return process

    async def close(self) -> None:
        await self._ask.cancel()

    async def _info(self) -> _ServerInfo:
        """Return the server's description, asking only once on each connection."""
        if self._cached and await self._cached[0].is_open():
            return self._cached[1]
        with connecting_to(self.name):
            return await self._ask()

    async def _read_info(self) -> _ServerInfo:
        connection, output = await self._pool.first(), ""
        with suppress(NoSessions):
            output = await self._pool.run(DESCRIBE)
        if not (
            found := re.search(r"^runwatch-server " + r"\|".join(["(.*?)"] * 5) + "$", output, re.MULTILINE)
        ):
            raise HostFailed(NO_SHELL)
        self._cached = connection, _ServerInfo(*found.groups())
        return self._cached[1]


class _ServerSession(Session):
    """A session whose stderr goes to the process's output."""

    def __init__(self, host: str, put: Callable[[Stream, bytes], None]) -> None:
        super().__init__(host)
        self._put = put

    def stderr_received(self, data: bytes) -> None:
        self._put(Stream.STDERR, data)


class _ServerProcess(Process):
    """A process on the server. It is also the sink of its session."""

    def __init__(self, host: str) -> None:
        self._output = OutputBuffer(lambda paused: self.session.set_paused(paused))
        self.session = _ServerSession(host, self._output.put)
        self.session.set_sink(self)

    def feed(self, data: bytes) -> None:
        if data:
            self._output.put(Stream.STDOUT, data)

    def end(self, error: HostFailed | None) -> None:
        self._output.end(error)

    def put_back(self, pieces: list[tuple[Stream, bytes]]) -> None:
        """Return output that the launcher has read to the front of the buffer."""
        for piece in reversed(pieces):
            self._output.put_back(*piece)

    async def confirm_started(self) -> None:
        """Return at once, as the launcher has reported the start."""

    async def read(self) -> tuple[Stream, bytes] | None:
        return await self._output.take()

    async def write(self, data: bytes) -> None:
        await self.session.send(data)

    async def close_stdin(self) -> None:
        self.session.send_eof()

    async def resize(self, rows: int, columns: int) -> None:
        """Do nothing, as it has no terminal."""

    async def exit_code(self) -> int | None:
        return self.session.status

    def close(self) -> None:
        self._output.discard()
        self.session.close()
