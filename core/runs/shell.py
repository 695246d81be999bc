"""An interactive shell in a target. Unlike a run, it has no record and ends when its client leaves."""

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

GUARD_SCRIPT = script(__package__, "guard.sh")
OPENING_SCRIPT = script(__package__, "opening.sh", keep_environment=True)
OPENING_SECONDS = 30
HANG_UP_SECONDS = 4
HEARTBEAT_SECONDS = 1.5
RUN_ID = "shell"  # what the runner is given for an id, as a shell has no record


async def open_shell(
    pool: RunnerPool, host: Host, target: Target, request: OpenShell, env: Mapping[str, str]
) -> "Shell":
    """Open a shell, under a runner if the target can have one.

    Don't cancel this: with no runner, a shell that is half open would have nothing to hang it up.
    """
    if Capability.TERMINAL not in host.capabilities:
        raise Unsupported(f"'{host.name}' can't give a shell a terminal; use `runwatch exec`")
    env = {**env, "TERM": request.term}
    if target.state is not TargetState.RUNNING:
        pool.dismiss_idle(host, target.id)
    for program in ("sh", "bash"):
        try:
            try:
                link = await _acquire_runner(pool, ExecTarget(host, target.id, request.user), request.workdir)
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


async def _acquire_runner(pool: RunnerPool, target: ExecTarget, workdir: str | None) -> RunnerLink:
    try:
        return await pool.acquire(target)
    except NoDirectory:  # the target's default one is gone, which matters only if the shell needs it
        if not posixpath.isabs(workdir or ""):
            raise
        return await pool.acquire(target._replace(workdir="/"))


class Shell(ABC):
    """A shell on a terminal in a target."""

    program = ""  # the shell that the target turned out to have
    _early_output = b""

    async def read(self) -> bytes:
        """Return the next output, or no bytes once the shell or its link has ended."""
        early, self._early_output = self._early_output, b""
        return early or await self._read()

    @abstractmethod
    async def _read(self) -> bytes: ...

    @abstractmethod
    async def write(self, data: bytes) -> None: ...

    @abstractmethod
    async def resize(self, rows: int, columns: int) -> None: ...

    @abstractmethod
    async def exit_code(self) -> int | None:
        """Return the shell's exit status, or None if it was lost without one."""

    @abstractmethod
    async def close(self) -> None:
        """Hang up the shell if it has not ended, and wait a little for it to go."""

    async def _read_opening(self, raise_if_failed: Callable[[], Awaitable[None]]) -> int:
        """Read what opening.sh prints first, and return the shell's process id.

        If the output ends before that, `raise_if_failed` gets the chance to raise a more exact error.
        """
        seen = b""
        try:
            async with asyncio.timeout(OPENING_SECONDS):
                while len(seen) < 1 << 16 and (data := await self._read()):
                    seen += data
                    if found := re.search(rb"shell=(\w+),(\d+);", seen):
                        self.program, self._early_output = found[1].decode(), seen[found.end() :]
                        return int(found[2])
        except TimeoutError:
            raise HostUnreachable(f"the shell did not start in {OPENING_SECONDS} s; try again") from None
        await raise_if_failed()
        raise StartFailed(
            f"the shell ended at once: {one_line(seen) or 'it gave no reason'}; check the target"
        )


class _RunnerShell(Shell):
    """A shell under a runner, which hangs it up when the link ends and collects whatever it leaves."""

    def __init__(self, pool: RunnerPool, link: RunnerLink) -> None:
        self._pool, self._link = pool, link
        self._feeder = RunnerFeeder()
        self._status: RunStatus | None = None
        self._received = self._written = 0
        self._heartbeat = asyncio.create_task(self._send_heartbeats())

    async def open(self, request: OpenShell, program: str, env: Mapping[str, str]) -> Shell:
        link, options = self._link, Option.WITH_INPUT | Option.ON_TERMINAL | Option.ENDS_WITH_LINK
        directory = posixpath.join(link.ready.directory, request.workdir or "")
        link.send(
            protocol.start(
                RUN_ID,
                [program, "-c", OPENING_SCRIPT],
                {**(link.environment or {}), **env},
                directory,
                options | Option.READER_WAITS,
                window=(request.rows, request.columns),
            )
        )

        async def raise_if_failed() -> None:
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
            await self._read_opening(raise_if_failed)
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
                    self._handle_status(RunStatus.parse(message.payload))
        self._feeder.close()
        return b""

    async def write(self, data: bytes) -> None:
        offset, self._written = self._written, self._written + len(data)
        await self._feeder.write(WriteInput(RUN_ID, offset, data, pipelined=True))

    async def resize(self, rows: int, columns: int) -> None:
        self._link.send(protocol.resize(rows, columns))

    async def exit_code(self) -> int | None:
        return self._status.exit_code if self._status else None

    async def close(self) -> None:
        self._heartbeat.cancel()
        self._feeder.close()
        dismissal = self._pool.dismiss(self._link, HANG_UP_SECONDS)
        # The runner stays as long as a daemon that the shell left, so an `exit` does not wait for it.
        await asyncio.wait([self._heartbeat] if self._has_ended() else [self._heartbeat, dismissal])

    def _has_ended(self) -> bool:
        status = self._status
        return status is not None and status.state == State.ENDED and self._received >= status.stdout_end

    def _handle_status(self, status: RunStatus) -> None:
        if status.is_of(RUN_ID):
            self._status = status
            self._feeder.update(self._link, status)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._acknowledge()

    def _acknowledge(self) -> None:
        """Let the runner drop the output that has been read."""
        self._link.send(protocol.positions(Kind.ACK, (self._received, 0), reader_waits=True))


class _GuardedShell(Shell):
    """A shell with no runner. guard.sh, in a second exec, hangs it up when its own link ends."""

    def __init__(self, guard: Process, process: Process) -> None:
        self._guard, self._process = guard, process
        self._writing = asyncio.Lock()
        self._ended = False

    @classmethod
    async def open(
        cls, host: Host, target: Target, request: OpenShell, program: str, env: Mapping[str, str]
    ) -> Shell:
        with ExitStack() as undo:
            guard = await host.spawn(target.id, [program, "-c", GUARD_SCRIPT], user=request.user, workdir="/")
            undo.callback(guard.close)
            await guard.confirm_started()
            process = await host.spawn(
                target.id,
                [program, "-c", OPENING_SCRIPT],
                user=request.user,
                workdir=request.workdir,
                env=env,
                terminal=(request.rows, request.columns),
            )
            undo.callback(process.close)
            shell = cls(guard, process)
            await guard.write(b"%d\n" % await shell._read_opening(process.confirm_started))
            undo.pop_all()
        return shell

    async def _read(self) -> bytes:
        piece = await self._process.read()
        return piece[1] if piece else b""

    async def write(self, data: bytes) -> None:
        async with self._writing:
            with suppress(HostUnreachable):  # it has ended, which `read` reports
                await self._process.write(data)

    async def resize(self, rows: int, columns: int) -> None:
        with suppress(HostFailed):  # `read` reports a broken link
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
