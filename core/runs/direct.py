"""Runs a command without a runner, as a plain exec whose output comes straight down the link.

This is the fallback for a target where no runner can be started. A break loses the rest of the output and
the exit status, and `timeouts.py` has to keep the deadlines. The run's record says which guarantees it lacks.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from runwatch.core.hosts.base import CTRL_D, Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.launcher import ShellEnded, ShellLauncher
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Guarantee, RunSpec, Status, WriteInput
from runwatch.core.runner.link import REPLY_SECONDS
from runwatch.core.runner.protocol import LinkBroken
from runwatch.core.runs import endings
from runwatch.core.runs.command import TERMINAL_SIZE, argv_for
from runwatch.core.runs.context import LINK_ERRORS, RunContext
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.processes import ProcessGroup, ShellProcesses, lock_mark, process_birth
from runwatch.core.runs.stdin import Feeder, InputLost, RunInput
from runwatch.core.runs.timeouts import Watchdog
from runwatch.core.store.run_state import (
    Execution,
    PlainExecution,
    ProcessGroupExecution,
    ShellExecution,
    StopCause,
)

KILLED_STATUS = 128 + 9
SETTLE_SECONDS, MAX_SETTLE_CHECKS = 0.1, 100

# Stores how the command will run and what it lacks, or returns an ending if it must not start.
Dispatch = Callable[[Execution, list[Guarantee]], Awaitable[Ending | None]]


class DirectRun:
    """One attempt to start a command without a runner, and to follow it to its end."""

    def __init__(
        self,
        context: RunContext,
        stdin: RunInput,
        watchdog: Watchdog,
        no_runner_reason: str,
        dispatch: Dispatch,
    ) -> None:
        self._context, self._stdin, self._watchdog = context, stdin, watchdog
        self._no_runner_reason, self._dispatch = no_runner_reason, dispatch
        self._live, self._spec = context.live, context.live.spec
        self._terminal = TERMINAL_SIZE if self._spec.tty else None

    async def run(self) -> Ending:
        """Run the command in whichever way leaves us best able to stop it, and return its ending."""
        context, target = self._context, self._context.exec_target
        if self._spec.bridge:
            return Ending(Status.NOT_STARTED, f"its bridge needs the runner, but {self._no_runner_reason}")
        if context.host.shares_processes(target.target_id):
            return await self._run_plain(ProcessGroupExecution())
        for shell in ("/bin/sh", "sh"):
            launcher = ShellLauncher(shell, self._terminal)
            try:
                process = await self._start_shell(launcher)
            except ProgramNotFound:
                continue
            with closing(process):
                return await self._run_through_shell(launcher, process)
        if self._spec.timeout_ms or self._spec.idle_timeout_ms:
            limit = "--idle-timeout" if self._spec.idle_timeout_ms else "--timeout"
            return Ending(
                Status.DENIED,
                f"{limit} can't be enforced in this target; run without it."
                f" There is no runner because {self._no_runner_reason}",
            )
        return await self._run_plain(PlainExecution())

    async def _start_shell(self, launcher: ShellLauncher) -> Process:
        """Start a shell in the target, and wait until it is ready to be given the command."""
        target = self._context.exec_target
        process = await target.host.spawn(
            target.target_id,
            launcher.command,
            user=target.user,
            workdir=target.workdir,
            terminal=self._terminal,
        )
        try:
            try:
                async with asyncio.timeout(REPLY_SECONDS):
                    await launcher.handshake(process)
            except (ShellEnded, TimeoutError) as error:
                await process.confirm_started()
                raise LinkBroken(
                    f"a shell in the target gave no answer ({str(error) or 'no reason'})"
                ) from None
        except BaseException:
            process.close()
            raise
        return process

    async def _run_through_shell(self, launcher: ShellLauncher, process: Process) -> Ending:
        """Have the shell mark itself, so that stop.sh can find its processes, and become the command."""
        context, spec = self._context, self._spec
        if refusal := await self._dispatch(
            ShellExecution(), _missing_guarantees(spec, can_stop=True, marked=launcher.can_mark)
        ):
            return refusal
        try:
            early_output = await launcher.launch(
                process,
                argv_for(spec),
                spec.workdir,
                context.environment(),
                lock_mark=lock_mark(self._live.id),
                stdin=spec.stdin,
            )
        except StartFailed as error:
            return endings.not_started(error, spec)
        except ShellEnded:
            raise LinkBroken("the link to the target ended") from None
        processes = ShellProcesses(context)
        processes.leader_is_alive = True
        self._watchdog.activate(processes, ShellProcesses(context, as_root=True))
        await self._live.mark_running(leader=launcher.pid)
        try:
            return await self._follow(process, early_output)
        finally:
            processes.leader_is_alive = False

    async def _run_plain(self, execution: Execution) -> Ending:
        """Start the command itself as the exec."""
        context, spec = self._context, self._spec
        in_group = isinstance(execution, ProcessGroupExecution)
        if refusal := await self._dispatch(
            execution, _missing_guarantees(spec, can_stop=in_group, marked=False)
        ):
            return refusal
        try:
            process = await context.host.spawn(
                context.live.target_id,
                argv_for(spec),
                user=spec.user,
                workdir=spec.workdir,
                env=context.environment(),
                terminal=self._terminal,
                stdin=spec.stdin,
            )
            with closing(process):
                await process.confirm_started()
                if in_group and process.pid:
                    await self._live.mark_running(
                        leader=process.pid, leader_birth=await process_birth(process.pid)
                    )
                    self._watchdog.activate(ProcessGroup(context))
                await self._live.mark_running()
                if not spec.stdin and not spec.tty:
                    with suppress(HostUnreachable):  # it may have ended already
                        await process.close_stdin()
                return await self._follow(process, [])
        except StartFailed as error:
            return endings.not_started(error, spec)

    async def _follow(self, process: Process, early_output: list[tuple[Stream, bytes]]) -> Ending:
        """Log the command's output until it ends, and return its ending."""
        context, live = self._context, self._live
        self._stdin.set_feeder(feeder := _PlainFeeder(process, on_terminal=self._spec.tty))
        try:
            while output := (
                early_output.pop(0)
                if early_output
                else await context.monitored_read(process.read, has_heartbeat=False)
            ):
                context.captures[output[0] is Stream.STDERR].feed(output[1])
                await live.recorder.publish()
            if (code := await process.exit_code()) is None:
                raise LinkBroken("the engine reports no exit status")
        except LINK_ERRORS:
            # The command would take a part of its input for the whole, or wait for the rest for ever.
            if feeder.is_incomplete:
                await live.request_stop(StopCause.INPUT, endings.INPUT_CUT)
            raise
        if stopped := await self._watchdog.ending(code):
            return stopped
        if code == KILLED_STATUS and (changed := await _ending_if_target_died(context)):
            return changed
        stop = live.state.stop
        if stop and stop.cause is StopCause.INPUT and isinstance(live.state.execution, PlainExecution):
            # Nothing could stop it, so it has acted on only a part of its input.
            return Ending(Status.LOST, f"it exited with {code}, but {stop.reason}", code)
        return endings.exited(code)


class _PlainFeeder(Feeder):
    """Writes to the process's own stdin, as if typed where that is a terminal."""

    def __init__(self, process: Process, *, on_terminal: bool) -> None:
        self._process, self._on_terminal = process, on_terminal
        self._mid_line = self.is_incomplete = False
        self._written = 0

    async def write(self, piece: WriteInput) -> bool:
        if piece.offset != self._written:
            raise InputLost
        try:
            if piece.data:
                self.is_incomplete = True
                await self._process.write(piece.data)
                self._written, self._mid_line = (
                    self._written + len(piece.data),
                    not piece.data.endswith(b"\n"),
                )
            if piece.end and self._on_terminal:
                # In the middle of a line, the first Ctrl-D only sends what has been typed.
                await self._process.write(CTRL_D * (1 + self._mid_line))
            elif piece.end:
                await self._process.close_stdin()
        except HostUnreachable:
            return False
        self.is_incomplete &= not piece.end
        return True


def _missing_guarantees(spec: RunSpec, *, can_stop: bool, marked: bool) -> list[Guarantee]:
    """Return what a run with no runner can't be promised."""
    is_missing = {
        Guarantee.RECOVERY: True,
        Guarantee.STOP: not can_stop,
        Guarantee.STOP_DETACHED: can_stop and not marked,
        Guarantee.STDIN_END: spec.stdin,
        Guarantee.OFFLINE_LIMITS: spec.timeout_ms or spec.idle_timeout_ms,
    }
    return [guarantee for guarantee, missing in is_missing.items() if missing]


async def _ending_if_target_died(context: RunContext) -> Ending | None:
    """Return an ending if the command was killed because its target stopped.

    An engine may be slow to show that a container has stopped, but it starts nothing in it meanwhile.
    """
    for _ in range(MAX_SETTLE_CHECKS):
        await asyncio.sleep(SETTLE_SECONDS)
        alive = await _accepts_execs(context)
        if (changed := context.ending_if_target_changed(await context.inspect())) or alive:
            return changed
    return None


async def _accepts_execs(context: RunContext) -> bool:
    """Return whether the target is alive enough to look for a program, by asking for one that it lacks."""
    try:
        with closing(await context.host.spawn(context.live.target_id, ["/.runwatch-probe"])) as probe:
            await probe.confirm_started()
    except StartFailed as error:
        return isinstance(error, ProgramNotFound)
    return True
