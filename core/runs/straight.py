"""Runs whose output comes straight down the link: with nowhere to write, with no shell, or on a terminal."""

import asyncio
import time
from contextlib import closing, suppress

from runwatch.core.hosts.base import Process, ProgramNotFound, StartFailed
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Status
from runwatch.core.runs import endings
from runwatch.core.runs.context import RunContext
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.link.replies import LinkBroken
from runwatch.core.runs.link.shell import Shell
from runwatch.core.runs.login_path import arguments_of
from runwatch.core.runs.stdin import PIECE_BYTES, Feeder, Input, InputLost
from runwatch.core.store.runs import StopCause

LETTERS = {Stream.STDOUT: "o", Stream.STDERR: "e"}
KILLED = 128 + 9
SETTLE_SECONDS, MOST_SETTLING = 0.1, 100
LATE_QUIET_SECONDS, LATE_SECONDS, LATE_BYTES = 0.4, 2.0, 8 << 20
TERM, TERMINAL_SIZE = "xterm-256color", (24, 80)
END_OF_FILE = b"\x04"


class _PlainFeeder(Feeder):
    """Writes to the process's own stdin: in counted pieces for the runner, as if typed, or as it is."""

    def __init__(self, process: Process, *, counted: bool = False, typed: bool = False) -> None:
        self._process, self._counted, self._typed = process, counted, typed
        self._in_line = False
        self._fed = 0
        self.open = True
        self.confirmations = asyncio.Semaphore(0)

    async def write(self, offset: int, data: bytes, *, end: bool) -> bool:
        if offset != self._fed:
            raise InputLost
        try:
            for start in range(0, len(data), PIECE_BYTES):
                if not self.open:
                    return False
                piece = data[start : start + PIECE_BYTES]
                await self._process.write(b"%d\n" % len(piece) + piece if self._counted else piece)
                self._fed, self._in_line = self._fed + len(piece), not piece.endswith(b"\n")
                if self._counted:  # `head` reads ahead, so the next piece must not be there yet
                    await self.confirmations.acquire()
            if end:
                await self.end()
        except HostUnreachable:
            return False
        return self.open or end

    async def end(self) -> None:
        self.open = False
        if self._counted:
            await self._process.write(b"end\n")
        elif self._typed:  # in the middle of a line, the first only sends what has been typed
            await self._process.write(END_OF_FILE * (1 + self._in_line))
        else:
            await self._process.close_stdin()


async def pass_through(context: RunContext, shell: Shell, stdin: Input) -> None:
    """Follows a shell that was given the order `pass_through`. Its notes come in the output, marked."""
    stdin.deliver_by(feeder := _PlainFeeder(shell.process, counted=True))
    over = 0
    while over < len(LETTERS):
        for note in await _take(context, await context.hear(shell.read, answers_pings=False), marked=True):
            over += note == "over"
            if note in ("fed", "closed"):
                feeder.open &= note == "fed"
                feeder.confirmations.release()
    if context.live.spec.stdin and feeder.open:
        with suppress(HostUnreachable, TimeoutError):  # or the runner would take the closing link for a break
            async with asyncio.timeout(1):
                await feeder.end()
    await _await_streams(context, shell)


async def _await_streams(context: RunContext, shell: Shell) -> None:
    """As the runner does for a journal: what the command left may still be passing its output on."""
    seconds, size = LATE_SECONDS, LATE_BYTES
    with suppress(LinkBroken):  # which is how it ends once nothing holds the streams
        with suppress(TimeoutError):
            while seconds > 0 and size > 0:
                began = time.monotonic()
                async with asyncio.timeout(LATE_QUIET_SECONDS):
                    output = await shell.read()
                seconds, size = seconds - (time.monotonic() - began), size - len(output[1])
                await _take(context, output, marked=True)
        context.captures["o"].left_open = True


async def _take(context: RunContext, output: tuple[Stream, bytes], *, marked: bool) -> list[str]:
    notes = [note.rstrip() for note in context.captures[LETTERS[output[0]]].feed(output[1], marked=marked)]
    for note in notes:
        await context.take_note(note)
    await context.live.recorder.publish()
    return notes


async def run_directly(context: RunContext, stdin: Input, wrapped: list[str] | None = None) -> Ending:
    """The engine starts it and gives its exit status. `wrapped` stands for the command and directory."""
    live, spec = context.live, context.live.spec
    try:
        process = await context.host.spawn(
            context.place.target_id,
            wrapped or arguments_of(spec),
            user=spec.user,
            workdir=None if wrapped else spec.workdir,
            env=({"TERM": TERM} if spec.tty else {}) | context.environment(),
            terminal=TERMINAL_SIZE if spec.tty else None,
            stdin=spec.stdin,
        )
    except StartFailed as error:
        return endings.not_started(error, spec)
    try:
        await process.confirm_started()
        stdin.deliver_by(feeder := _PlainFeeder(process, typed=spec.tty))
        if not wrapped:  # which notes its own start
            await live.started()
        if not spec.stdin and not spec.tty:
            with suppress(HostUnreachable):  # it may have ended already
                await feeder.end()
        while output := await context.hear(process.read, answers_pings=False):
            await _take(context, output, marked=bool(wrapped) and context.notes.leader is None)
        code = await process.exit_code()
    except StartFailed as error:
        return endings.not_started(error, spec)
    finally:
        process.close()
    if code is None:
        raise LinkBroken("the engine reports no exit status")
    if code == KILLED and (changed := await _went_with_its_target(context)):
        return changed
    context.notes.exit_code = code
    if live.placement.stop_cause is StopCause.INPUT and not wrapped:
        return Ending(Status.LOST, f"it exited with {code}, but {live.placement.stop_reason}", code)
    return endings.exited(code)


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
        with closing(await context.host.spawn(context.place.target_id, ["/.runwatch-probe"])) as probe:
            await probe.confirm_started()
    except StartFailed as error:
        return isinstance(error, ProgramNotFound)
    return True
