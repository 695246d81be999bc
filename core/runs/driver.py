"""Takes one run from the queue to its ending, through any number of breaks."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from runwatch.core.hosts.base import StartFailed
from runwatch.core.model.errors import HostFailed, HostUnreachable, NotAllowed, StorageFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.runs import Status
from runwatch.core.runs import endings, launching
from runwatch.core.runs.attachment import Attachment
from runwatch.core.runs.context import LINK_ERRORS, PAUSED, RunContext, backoff
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.link.pool import REPLY_SECONDS
from runwatch.core.runs.link.replies import LinkBroken
from runwatch.core.runs.link.shell import NoShell, Shell
from runwatch.core.runs.stdin import Input, JournalFeeder
from runwatch.core.runs.stopping import Stopper
from runwatch.core.runs.straight import pass_through, run_directly
from runwatch.core.store.runs import Mode
from runwatch.core.tasks import beside

START_SECONDS = 30  # for a host that fails between the request and the start
STEADY_SECONDS = 5  # an attempt that lasted this long starts the backoff afresh
LOOK_SECONDS = 2
MOST_FALSE_STARTS = 8  # about ten seconds

logger = logging.getLogger(__name__)


class Driver:
    def __init__(self, context: RunContext, check_allowed: Callable[[], None]) -> None:
        self._check_allowed = check_allowed  # asked again at the start, which may be long after the request
        self.input = Input(context)
        self._context, self._live = context, context.live
        self._stopper = Stopper(context)
        self._journal_feeder = JournalFeeder(context)
        self._shell: Shell | None = None
        self._false_starts = 0  # in a row, in a target that is there and well

    async def run_to_ending(self, *, patient: bool) -> Ending:
        """Unless `patient`, it gives up on a host that can't be reached before the start."""
        try:
            async with beside(self._stopper.serve(), self._stopper.keep_time(), self.input.watch()):
                ending = await self._persist(None if patient else time.monotonic() + START_SECONDS)
        except BaseException:
            self._close_shell()
            raise
        finally:
            self._journal_feeder.drop_link()
        for letter, capture in self._context.captures.items():
            capture.end()
            if capture.left_open and not ending.reason:
                ending = ending._replace(reason=endings.LEFT_OPEN)
            if letter in self._context.notes.spoiled:
                self._live.recorder.unknown_gap(
                    f"some of {capture.stream} is missing: the target could not keep it"
                )
        return ending._replace(elapsed=self._context.notes.elapsed if ending.time else None)

    async def release(self, *, target_gone: bool) -> None:
        """Once the ending is on the disk, removes the journal and frees the shell for another run."""
        if target_gone:
            self._close_shell()
        if shell := self._shell:
            try:
                async with asyncio.timeout(REPLY_SECONDS):
                    await shell.send(b"release\n")
                    while await shell.receive() != "idle":
                        pass
                await self._context.pool.sweep(shell)
                self._give_back_shell()
            except (LinkBroken, TimeoutError) as error:
                logger.info("run %s: its journal is left for the next contact: %s", self._live.id, error)
            finally:
                self._close_shell()

    async def _persist(self, start_deadline: float | None) -> Ending:
        live, delays = self._live, backoff()
        while True:
            began = time.monotonic()
            try:
                return await self._attempt()
            except LINK_ERRORS as error:
                logger.info("run %s: %s", live.id, error)
                self._close_shell()
                self._journal_feeder.drop_link()
                late = start_deadline is not None and time.monotonic() > start_deadline
                if live.placement.mode is None and (late or isinstance(error, StartFailed)):
                    cause = error if isinstance(error, HostFailed) else HostFailed(str(error))
                    return endings.not_started(cause, live.spec)
                if ending := await self._diagnose(error):
                    return ending
            if time.monotonic() - began > STEADY_SECONDS:
                delays = backoff()
            await asyncio.sleep(next(delays))

    async def _diagnose(self, error: Exception) -> Ending | None:
        live = self._live
        try:
            async with asyncio.timeout(1) if live.run.connected else asyncio.timeout(None):
                inspection = await self._context.inspect()
        except (HostFailed, TimeoutError) as failure:
            live.show(connected=False, reason=str(failure) or f"{self._context.host.name} does not answer")
            self._false_starts = 0
            return None
        if inspection and inspection.state is TargetState.PAUSED:
            live.show(connected=True, reason=PAUSED)
        elif live.placement.mode is None:
            return None
        elif ending := self._context.target_changed(inspection):
            # A restarted container may still hold the journal, and in it the last output and the exit.
            reachable = inspection and inspection.state is TargetState.RUNNING
            return None if reachable and isinstance(error, LinkBroken) and self._has_journal else ending
        elif live.status is not Status.RUNNING and not isinstance(error, HostUnreachable):
            self._false_starts += 1
            if self._false_starts >= MOST_FALSE_STARTS:
                return Ending(Status.LOST, endings.NO_PROCESSES)
        elif not isinstance(error, LinkBroken):
            live.show(connected=False, reason=str(error) or "the target's shell is gone")
        return None

    @property
    def _has_journal(self) -> bool:
        return self._live.placement.mode is Mode.JOURNAL

    async def _attempt(self) -> Ending:
        live, context = self._live, self._context
        if live.placement.mode is Mode.DIRECT:
            reason = "its link ended with no exit status, and a target with no shell has no other way to tell"
            changed = context.target_changed(await context.inspect())
            return changed or Ending(Status.LOST, f"{reason}; it may still be running")
        if live.placement.mode is Mode.PASS_THROUGH:
            return await self._outlast(
                "its link broke, and the target had nowhere to keep its output and exit status"
            )
        if live.placement.mode is Mode.TERMINAL:
            return await self._outlast("its link broke, and a terminal keeps neither output nor exit status")
        try:
            shell = self._shell = await context.pool.take(context.place)
        except NoShell:
            if self._has_journal:
                raise
            return await self._commit_to(Mode.DIRECT, None) or await run_directly(context, self.input)
        if self._has_journal:
            await context.pool.sweep(shell)
            offsets = " ".join(str(capture.received) for capture in context.captures.values())
            if (reply := await self._ask(shell, context.order(f"resume {offsets}"))) != "absent":
                return await self._follow(shell, reply)
            unchanged = shell.incarnation == live.placement.incarnation
            if live.status is Status.RUNNING or not unchanged or await context.command_alive():
                self._close_shell()
                return await self._outlast(
                    "its journal was deleted in the target, and its exit status with it"
                )
        return await (self._start_on_terminal(shell) if live.spec.tty else self._start(shell))

    async def _start_on_terminal(self, shell: Shell) -> Ending:
        context = self._context
        context.notes.take(await self._ask(shell, launching.launch_order("check_launch", context, shell)))
        if context.notes.unstarted:
            self._give_back_shell()
            return await self._conclude()
        if refused := await self._commit_to(Mode.TERMINAL, shell):
            return refused
        self._give_back_shell()
        ending = await run_directly(context, self.input, launching.terminal_argv(context, shell))
        stopped = context.notes.exit_code is not None and await self._stopper.conclude()
        return await self._conclude() if stopped else ending

    async def _start(self, shell: Shell) -> Ending:
        context = self._context
        if launching.can_journal(self._live.spec, shell):
            if refused := await self._commit_to(Mode.JOURNAL, shell):
                return refused
            reply = await self._ask(shell, launching.launch_order("start", context, shell))
            if reply != "nowhere":
                return await self._follow(shell, reply)
        if refused := await self._commit_to(Mode.PASS_THROUGH, shell):
            return refused
        await shell.order(launching.launch_order("pass_through", context, shell))
        await pass_through(context, shell, self.input)
        self._close_shell()
        return await self._conclude()

    async def _commit_to(self, mode: Mode, shell: Shell | None) -> Ending | None:
        """Returns an ending if the command must not start after all."""
        live = self._live
        ending = launching.refusal(mode, self._context, shell)
        if live.placement.stop_cause:
            ending = Ending(Status.CANCELLED, f"{live.placement.stop_reason}, before it started")
        try:
            self._check_allowed()
        except NotAllowed as error:
            ending = ending or Ending(Status.DENIED, error.message)
        if not ending:
            inspection = None if shell else await self._context.inspect()
            live.lacks(*launching.missing_guarantees(mode, live.spec, shell))
            live.show(connected=True, reason=None)
            try:
                await live.place(mode=mode, incarnation=(shell or inspection or live.placement).incarnation)
            except StorageFailed as error:
                ending = endings.not_started(error, live.spec)
        if ending:
            self._give_back_shell()
        return ending

    async def _ask(self, shell: Shell, order: str) -> str:
        await shell.order(order)
        return await self._context.hear(shell.line, answers_pings=True)

    async def _follow(self, shell: Shell, reply: str) -> Ending:
        word, _, clock = reply.partition(" ")
        if word != "attached" or not clock.isdecimal():
            raise LinkBroken(f"the runner said {reply[:80]!r}")
        notes = self._context.notes
        notes.set_clock(int(clock))
        self.input.deliver_by(self._journal_feeder)
        self._live.show(connected=True, reason=None)
        await Attachment(self._context, shell, self._stopper).follow()
        if not notes.over and shell.incarnation != self._live.placement.incarnation:
            notes.spoiled.clear()
            if ending := self._context.target_changed(await self._context.inspect()):
                return ending
        return await self._conclude()

    async def _conclude(self) -> Ending:
        await self._stopper.conclude()
        return endings.from_notes(self._context.notes, self._live.spec, self._live.placement)

    async def _outlast(self, cause: str) -> Ending:
        """The command can no longer be heard, but it stays running, and can be stopped, until it is gone."""
        live, context = self._live, self._context
        while not (ending := context.target_changed(await context.inspect())):
            context.notes.spoiled.add("o")
            if not await context.command_alive():
                return (
                    await self._conclude() if await self._stopper.conclude() else Ending(Status.LOST, cause)
                )
            await live.started()
            live.show(connected=True, reason=cause)
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await live.until(lambda: self._stopper.has_stopped)
            if self._stopper.has_stopped:
                return await self._conclude()
        return ending

    def _give_back_shell(self) -> None:
        if self._shell:
            self._context.pool.give_back(self._shell)
            self._shell = None

    def _close_shell(self) -> None:
        if self._shell:
            self._shell.close()
            self._shell = None
