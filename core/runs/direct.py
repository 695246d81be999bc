"""Runs a command without the runner, as a plain exec whose output comes straight down the link."""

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
from runwatch.core.runs.processes import ProcessGroup, ShellProcesses, birth_of, lock_mark
from runwatch.core.runs.stdin import Feeder, InputLost, RunInput
from runwatch.core.runs.timeouts import Watchdog
from runwatch.core.store.runs import Mode, StopCause

KILLED = 128 + 9
SETTLE_SECONDS, MOST_SETTLING = 0.1, 100

# Stores how the command will run and what it lacks. It returns an ending if the command must not start.
Commit = Callable[[Mode, list[Guarantee]], Awaitable[Ending | None]]


class DirectRun:
    def __init__(self, context: RunContext, stdin: RunInput, stopper: Watchdog, why: str) -> None:
        """`why` says why there is no runner."""
        self._context, self._stdin, self._stopper, self._why = context, stdin, stopper, why
        self._live, self._spec = context.live, context.live.spec
        self._terminal = TERMINAL_SIZE if self._spec.tty else None

    async def run(self, commit: Commit) -> Ending:
        context, place = self._context, self._context.exec_target
        if self._spec.bridge:
            return Ending(Status.NOT_STARTED, f"its bridge needs the runner, but {self._why}")
        if context.host.shares_processes(place.target_id):
            return await self._run_plain(Mode.DIRECT_GROUP, commit)
        for shell in ("/bin/sh", "sh"):
            gate = ShellLauncher(shell, self._terminal)
            try:
                process = await self._open_gate(gate)
            except ProgramNotFound:
                continue
            with closing(process):
                return await self._run_marked(gate, process, commit)
        if limit := "--idle-timeout" if self._spec.idle_timeout_ms else self._spec.timeout_ms and "--timeout":
            return Ending(
                Status.DENIED,
                f"{limit} can't be enforced in this target; run without it."
                f" There is no runner because {self._why}",
            )
        return await self._run_plain(Mode.DIRECT, commit)

    async def _open_gate(self, gate: ShellLauncher) -> Process:
        place = self._context.exec_target
        process = await place.host.spawn(
            place.target_id, gate.command, user=place.user, workdir=place.workdir, terminal=self._terminal
        )
        try:
            try:
                async with asyncio.timeout(REPLY_SECONDS):
                    await gate.handshake(process)
            except (ShellEnded, TimeoutError) as error:
                await process.confirm_started()
                raise LinkBroken(
                    f"a shell in the target gave no answer ({str(error) or 'no reason'})"
                ) from None
        except BaseException:
            process.close()
            raise
        return process

    async def _run_marked(self, gate: ShellLauncher, process: Process, commit: Commit) -> Ending:
        context, spec = self._context, self._spec
        if refused := await commit(Mode.DIRECT_SHELL, _lacking(spec, can_stop=True, marked=gate.can_mark)):
            return refused
        try:
            early = await gate.launch(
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
        processes.leader_is_ours = True
        self._stopper.use(processes, ShellProcesses(context, as_root=True))
        await self._live.started(leader=gate.pid)
        try:
            return await self._follow(process, early)
        finally:
            processes.leader_is_ours = False

    async def _run_plain(self, mode: Mode, commit: Commit) -> Ending:
        context, spec = self._context, self._spec
        if refused := await commit(mode, _lacking(spec, can_stop=mode is Mode.DIRECT_GROUP, marked=False)):
            return refused
        try:
            process = await context.host.spawn(
                context.exec_target.target_id,
                argv_for(spec),
                user=spec.user,
                workdir=spec.workdir,
                env=context.environment(),
                terminal=self._terminal,
                stdin=spec.stdin,
            )
            with closing(process):
                await process.confirm_started()
                if mode is Mode.DIRECT_GROUP and process.pid:
                    await self._live.started(leader=process.pid, leader_birth=await birth_of(process.pid))
                    self._stopper.use(ProcessGroup(context))
                await self._live.started()
                if not spec.stdin and not spec.tty:
                    with suppress(HostUnreachable):  # it may have ended already
                        await process.close_stdin()
                return await self._follow(process, [])
        except StartFailed as error:
            return endings.not_started(error, spec)

    async def _follow(self, process: Process, early: list[tuple[Stream, bytes]]) -> Ending:
        context, live = self._context, self._live
        self._stdin.deliver_by(feeder := _PlainFeeder(process, typed=self._spec.tty))
        try:
            while output := early.pop(0) if early else await context.hear(process.read, answers_pings=False):
                context.captures[output[0] is Stream.STDERR].feed(output[1])
                await live.recorder.publish()
            if (code := await process.exit_code()) is None:
                raise LinkBroken("the engine reports no exit status")
        except LINK_ERRORS:
            if feeder.is_midway:  # the command would take a part for the whole, or wait for the rest for ever
                await live.request_stop(StopCause.INPUT, endings.INPUT_CUT)
            raise
        if stopped := await self._stopper.ending(code):
            return stopped
        if code == KILLED and (changed := await _went_with_its_target(context)):
            return changed
        if live.placement.stop_cause is StopCause.INPUT and live.placement.mode is Mode.DIRECT:
            return Ending(Status.LOST, f"it exited with {code}, but {live.placement.stop_reason}", code)
        return endings.exited(code)


class _PlainFeeder(Feeder):
    """Writes to the process's own stdin, as if typed where that is a terminal."""

    def __init__(self, process: Process, *, typed: bool) -> None:
        self._process, self._typed = process, typed
        self._in_line = self.is_midway = False
        self._fed = 0

    async def write(self, piece: WriteInput) -> bool:
        if piece.offset != self._fed:
            raise InputLost
        try:
            if piece.data:
                self.is_midway = True
                await self._process.write(piece.data)
                self._fed, self._in_line = self._fed + len(piece.data), not piece.data.endswith(b"\n")
            if piece.end and self._typed:  # in the middle of a line, the first only sends what has been typed
                await self._process.write(CTRL_D * (1 + self._in_line))
            elif piece.end:
                await self._process.close_stdin()
        except HostUnreachable:
            return False
        self.is_midway &= not piece.end
        return True


def _lacking(spec: RunSpec, *, can_stop: bool, marked: bool) -> list[Guarantee]:
    lacks = {
        Guarantee.RECOVERY: True,
        Guarantee.STOP: not can_stop,
        Guarantee.STOP_DETACHED: can_stop and not marked,
        Guarantee.STDIN_END: spec.stdin,
        Guarantee.OFFLINE_LIMITS: spec.timeout_ms or spec.idle_timeout_ms,
    }
    return [guarantee for guarantee, lacking in lacks.items() if lacking]


async def _went_with_its_target(context: RunContext) -> Ending | None:
    """An engine may be slow to show that a container has stopped, but it starts nothing in it meanwhile."""
    for _ in range(MOST_SETTLING):
        await asyncio.sleep(SETTLE_SECONDS)
        alive = await _looks_for_programs(context)
        if (changed := context.target_changed(await context.inspect())) or alive:
            return changed
    return None


async def _looks_for_programs(context: RunContext) -> bool:
    try:
        with closing(await context.host.spawn(context.exec_target.target_id, ["/.runwatch-probe"])) as probe:
            await probe.confirm_started()
    except StartFailed as error:
        return isinstance(error, ProgramNotFound)
    return True
