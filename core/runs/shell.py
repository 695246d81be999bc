"""An interactive shell in a target, which does not outlive whoever holds it."""

import asyncio
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress

from runwatch.core.hosts.base import Host, NoDirectory, Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed, HostUnreachable, Unsupported
from runwatch.core.model.hosts import Capability, OpenShell, Target, TargetState
from runwatch.core.model.runs import WriteInput
from runwatch.core.runner import protocol
from runwatch.core.runner.boot import NoRunner
from runwatch.core.runner.link import ExecTarget, RunnerLink
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runner.protocol import Failure, Kind, LinkBroken, Option, Output, RunStatus, State
from runwatch.core.runs.stdin import RunnerFeeder

GUARD = script(__package__, "guard.sh")
OPENING = script(__package__, "opening.sh", keep_environment=True)
OPENING_SECONDS = 30
HANG_UP_SECONDS = 4
HEARTBEAT_SECONDS = 1.5
RUN_ID = "shell"


async def open_shell(
    pool: RunnerPool, host: Host, target: Target, request: OpenShell, env: Mapping[str, str]
) -> "Shell":
    """Opens a shell. It must not be cancelled, or with no runner nothing might hang that up."""
    if Capability.TERMINAL not in host.capabilities:
        raise Unsupported(f"'{host.name}' can't give a shell a terminal; use `runwatch exec`")
    env = {**env, "TERM": request.term}
    if target.state is not TargetState.RUNNING:
        pool.dismiss_idle(host, target.id)
    for program in ("sh", "bash"):
        try:
            try:
                link = await _take_runner(pool, ExecTarget(host, target.id, request.user), request.workdir)
            except NoRunner:
                return await _GuardedShell.open(host, target, request, program, env)
            return await _RunnerShell(pool, link).open(request, program, env)
        except ProgramNotFound:
            continue
        except LinkBroken as error:
            raise HostUnreachable(f"the shell could not be opened ({error}); try again") from None
    raise Unsupported(
        f"{target.target} has no shell, neither bash nor sh;"
        f" run its programs with `runwatch exec {target.target} -- PROGRAM`"
    )


async def _take_runner(pool: RunnerPool, place: ExecTarget, workdir: str | None) -> RunnerLink:
    try:
        return await pool.acquire(place)
    except NoDirectory:  # the target's own has been removed, which matters only if the shell needs it
        if not posixpath.isabs(workdir or ""):
            raise
        return await pool.acquire(place._replace(workdir="/"))


class Shell(ABC):
    program = ""
    _early = b""

    async def read(self) -> bytes:
        """Returns nothing once the shell has ended, or its link has."""
        early, self._early = self._early, b""
        return early or await self._read()

    @abstractmethod
    async def _read(self) -> bytes: ...

    @abstractmethod
    async def write(self, data: bytes) -> None: ...

    @abstractmethod
    async def resize(self, rows: int, columns: int) -> None: ...

    @abstractmethod
    async def exit_code(self) -> int | None: ...

    @abstractmethod
    async def close(self) -> None:
        """Hangs up a shell that has not ended, and waits a little for it to go."""

    async def _hear_opening(self, on_silence: Callable[[], Awaitable[None]]) -> int:
        """Reads what opening.sh prints first, and returns the shell's process id."""
        seen = b""
        try:
            async with asyncio.timeout(OPENING_SECONDS):
                while len(seen) < 1 << 16 and (data := await self._read()):
                    seen += data
                    if found := re.search(rb"shell=(\w+),(\d+);", seen):
                        self.program, self._early = found[1].decode(), seen[found.end() :]
                        return int(found[2])
        except TimeoutError:
            raise HostUnreachable(f"the shell did not start in {OPENING_SECONDS} s; try again") from None
        await on_silence()
        raise StartFailed(
            f"the shell ended at once: {one_line(seen) or 'it gave no reason'}; check the target"
        )


class _RunnerShell(Shell):
    """The runner hangs it up when the link ends, and collects whatever that leaves."""

    def __init__(self, pool: RunnerPool, link: RunnerLink) -> None:
        self._pool, self._link = pool, link
        self._feeder = RunnerFeeder()
        self._status: RunStatus | None = None
        self._received = self._typed = 0
        self._heartbeat = asyncio.create_task(self._keep_in_touch())

    async def open(self, request: OpenShell, program: str, env: Mapping[str, str]) -> Shell:
        link, options = self._link, Option.WITH_INPUT | Option.ON_TERMINAL | Option.ENDS_WITH_LINK
        directory = posixpath.join(link.ready.directory, request.workdir or "")
        link.send(
            protocol.start(
                RUN_ID,
                [program, "-c", OPENING],
                {**(link.environment or {}), **env},
                directory,
                options | Option.READER_WAITS,
                window=(request.rows, request.columns),
            )
        )

        async def explain() -> None:
            if not self._status or self._status.state != State.ENDED:
                raise LinkBroken("the link to the target ended")
            if self._status.failure == Failure.NO_PROGRAM:
                raise ProgramNotFound.named(program)
            if self._status.failure == Failure.NO_DIRECTORY:
                raise StartFailed.in_directory(request.workdir or directory)
            if self._status.failure == Failure.NO_TERMINAL:
                raise StartFailed("the target could not open a terminal; use `runwatch exec`")
            if self._status.failure == Failure.NO_RESOURCES:
                raise StartFailed("the target could not start a process; check its limits")
            if self._status.failure:
                raise StartFailed(f"the target's {program} can't be executed; check its image")

        try:
            await self._hear_opening(explain)
        except BaseException:
            await self.close()
            raise
        return self

    async def _read(self) -> bytes:
        with suppress(LinkBroken):
            while not self._has_ended():
                message = await self._link.receive()
                if isinstance(message, Output):
                    self._received = message.offset + len(message.data)
                    return message.data
                if message.kind is Kind.ACK_WANTED:
                    self._acknowledge()
                elif message.kind is Kind.STATUS:
                    self._take_status(RunStatus.parse(message.payload))
        self._feeder.close()
        return b""

    async def write(self, data: bytes) -> None:
        offset, self._typed = self._typed, self._typed + len(data)
        await self._feeder.write(WriteInput(RUN_ID, offset, data, pipelined=True))

    async def resize(self, rows: int, columns: int) -> None:
        self._link.send(protocol.resize(rows, columns))

    async def exit_code(self) -> int | None:
        return self._status.exit_code if self._status else None

    async def close(self) -> None:
        self._heartbeat.cancel()
        self._feeder.close()
        leaving = self._pool.dismiss(self._link, HANG_UP_SECONDS)
        # The runner stays as long as a daemon that the shell left, so an `exit` does not wait for it.
        await asyncio.wait([self._heartbeat] if self._has_ended() else [self._heartbeat, leaving])

    def _has_ended(self) -> bool:
        status = self._status
        return status is not None and status.state == State.ENDED and self._received >= status.stdout_end

    def _take_status(self, status: RunStatus) -> None:
        if status.is_of(RUN_ID):
            self._status = status
            self._feeder.update(self._link, status)

    async def _keep_in_touch(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._acknowledge()

    def _acknowledge(self) -> None:
        self._link.send(protocol.positions(Kind.ACK, (self._received, 0), reader_waits=True))


class _GuardedShell(Shell):
    """Where there is no runner, guard.sh hangs it up from a second exec."""

    def __init__(self, guard: Process, process: Process) -> None:
        self._guard, self._process = guard, process
        self._writing = asyncio.Lock()
        self._ended = False

    @classmethod
    async def open(
        cls, host: Host, target: Target, request: OpenShell, program: str, env: Mapping[str, str]
    ) -> Shell:
        with ExitStack() as undo:
            guard = await host.spawn(target.id, [program, "-c", GUARD], user=request.user, workdir="/")
            undo.callback(guard.close)
            await guard.confirm_started()
            process = await host.spawn(
                target.id,
                [program, "-c", OPENING],
                user=request.user,
                workdir=request.workdir,
                env=env,
                terminal=(request.rows, request.columns),
            )
            undo.callback(process.close)
            shell = cls(guard, process)
            await guard.write(b"%d\n" % await shell._hear_opening(process.confirm_started))
            undo.pop_all()
        return shell

    async def _read(self) -> bytes:
        piece = await self._process.read()
        return piece[1] if piece else b""

    async def write(self, data: bytes) -> None:
        async with self._writing:
            with suppress(HostUnreachable):  # it has ended, which its reader is told
                await self._process.write(data)

    async def resize(self, rows: int, columns: int) -> None:
        with suppress(HostFailed):  # a broken link is its reader's to report
            await self._process.resize(rows, columns)

    async def exit_code(self) -> int | None:
        code = await self._process.exit_code()
        self._ended = code is not None
        return code

    async def close(self) -> None:
        try:
            with suppress(HostFailed, TimeoutError):  # the guard acts by itself once its link is gone
                async with asyncio.timeout(HANG_UP_SECONDS):
                    if self._ended:
                        await self._guard.write(b"\n")
                    await self._guard.close_stdin()
                    while await self._guard.read():
                        pass
        finally:
            self._guard.close()
            self._process.close()
