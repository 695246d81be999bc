"""Takes one run from the queue to its ending, through any number of breaks."""

import asyncio
import logging
import posixpath
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from runwatch.core.hosts.base import NoDirectory, StartFailed
from runwatch.core.model.errors import HostFailed, HostUnreachable, NotAllowed, StorageFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.runs import Guarantee, Status
from runwatch.core.runner import protocol
from runwatch.core.runner.boot import NoRunner
from runwatch.core.runner.link import RunnerLink
from runwatch.core.runner.pool import RunnerGone
from runwatch.core.runner.protocol import Kind, LinkBroken
from runwatch.core.runs import endings
from runwatch.core.runs.attachment import Attachment
from runwatch.core.runs.context import LINK_ERRORS, PAUSED, RunContext, backoff
from runwatch.core.runs.direct import DirectRun
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.journal import JournalReader
from runwatch.core.runs.processes import Processes, ProcessGroup, RunnerProcesses, ShellProcesses
from runwatch.core.runs.stdin import RunInput, RunnerFeeder
from runwatch.core.runs.timeouts import Watchdog, stop_as_root
from runwatch.core.store.runs import Mode
from runwatch.core.tasks import background_tasks

START_SECONDS = 30  # for a host that fails between the request and the start
STEADY_SECONDS = 5  # an attempt that lasted this long starts the backoff afresh
LOOK_SECONDS = 2
# So many attempts in a row may fail in a target that is there and well: about ten seconds' worth before the
# start, and two minutes' worth after it.
MOST_FALSE_STARTS, MOST_FAILED_RETURNS = 8, 36
NO_WAY_BACK = "its link broke, and with no runner the target kept neither its output nor its exit status"

logger = logging.getLogger(__name__)


class RunDriver:
    def __init__(self, context: RunContext, check_allowed: Callable[[], Awaitable[None]]) -> None:
        self._check_allowed = check_allowed  # asked again at the start, which may be long after the request
        self.input = RunInput(context.live)
        self._context, self._live = context, context.live
        self._stopper = Watchdog(context)
        self._feeder = RunnerFeeder()
        self._journal: JournalReader | None = None
        self._link: RunnerLink | None = None
        self._reusable = False  # the runner has no process left to look after
        self._failures = 0
        if address := context.live.placement.runner:
            context.pool.reserved.add(address)
        self._unheard = False  # a break has come, and the run has not been followed to its end since

    async def run_to_ending(self, *, patient: bool) -> Ending:
        """Unless `patient`, it gives up on a host that can't be reached before the start."""
        async with background_tasks(self._stopper.serve(), self._stopper.keep_time(), self.input.watch()):
            ending = await self._persist(None if patient else time.monotonic() + START_SECONDS)
        for capture in self._context.captures:
            capture.end()
        if self._unheard and self._live.status is Status.RUNNING:
            self._live.recorder.unknown_gap("an unknown amount of output may be missing here")
        return ending

    async def release(self) -> None:
        """Lets the target forget the run, once its ending is on the disk."""
        link, self._link, pool = self._link, None, self._context.pool
        pool.reserved.discard(self._live.placement.runner or "")
        if link and self._reusable and not self._live.placement.staged:
            link.send(protocol.frame(Kind.RELEASE))
            pool.release(link)
        elif link:
            pool.dismiss(link)
        elif self._journal:
            await self._journal.remove()

    def close(self) -> None:
        """Drops the link. The run goes on in its target."""
        if self._link:
            self._link.close()
            self._link = None

    async def _persist(self, start_deadline: float | None) -> Ending:
        live, delays = self._live, backoff()
        while True:
            began = time.monotonic()
            try:
                return await self._attempt(stale=start_deadline is None)
            except LINK_ERRORS as error:
                logger.info("run %s: %s", live.id, error)
                self.close()
                self._unheard = True
                if isinstance(error, NoDirectory) and self._can_do_without_own_directory():
                    self._context.workdir_removed = True
                    continue
                late = start_deadline is not None and time.monotonic() > start_deadline
                if live.placement.mode is None and (late or isinstance(error, StartFailed)):
                    cause = error if isinstance(error, HostFailed) else HostFailed(str(error))
                    return endings.not_started(cause, live.spec)
                if ending := await self._diagnose(error):
                    return ending
            if time.monotonic() - began > STEADY_SECONDS:
                delays = backoff()
            await asyncio.sleep(next(delays))

    def _can_do_without_own_directory(self) -> bool:
        live = self._live
        needs_none = live.status is Status.RUNNING or posixpath.isabs(live.spec.workdir or "")
        return needs_none and not self._context.workdir_removed

    async def _diagnose(self, error: Exception) -> Ending | None:
        """Returns an ending if there is no use in trying again."""
        live = self._live
        try:
            async with asyncio.timeout(1) if live.run.connected else asyncio.timeout(None):
                inspection = await self._context.inspect()
        except (HostFailed, TimeoutError) as failure:
            live.show(connected=False, reason=str(failure) or f"{self._context.host.name} does not answer")
            self._failures = 0
            return None
        if inspection and inspection.state is TargetState.PAUSED:
            live.show(connected=True, reason=PAUSED)
            return None
        # A shell journal outlasts a restart, and may hold the last output and the exit.
        journal_kept = self._journal and inspection and inspection.state is TargetState.RUNNING
        if live.placement.mode and not journal_kept and (ending := self._context.target_changed(inspection)):
            return ending
        if not isinstance(error, LinkBroken):
            live.show(connected=False, reason=str(error))
        self._failures += not isinstance(error, HostUnreachable)
        if live.status is Status.RUNNING and self._failures >= MOST_FAILED_RETURNS:
            return Ending(
                Status.LOST, f"it can't be reached in its target ({error}); it may still be running"
            )
        if live.status is not Status.RUNNING and self._failures >= MOST_FALSE_STARTS:
            reason = f"the runner keeps failing in the target ({error})"
            if live.placement.mode:
                return Ending(Status.LOST, f"{reason}, so whether it ran is not known")
            return Ending(Status.NOT_STARTED, f"{reason}; check its limits, and its `sh`")
        return None

    async def _attempt(self, *, stale: bool) -> Ending:
        """With `stale`, it may be long since the target was seen running."""
        context = self._context
        match self._live.placement.mode:
            case None:
                return await self._start(stale)
            case Mode.RUNNER:
                return await self._return()
            case Mode.DIRECT_SHELL:
                as_root = ShellProcesses(context, as_root=True)
                return await self._outlast(ShellProcesses(context), as_root, NO_WAY_BACK)
            case Mode.DIRECT_GROUP:
                return await self._outlast(ProcessGroup(context), None, NO_WAY_BACK)
            case Mode.DIRECT:
                self._unheard = True
                reason = (
                    "its link ended with no exit status, and a target with no shell has no other way to tell"
                )
                changed = context.target_changed(await context.inspect())
                return changed or Ending(Status.LOST, f"{reason}; it may still be running")
            case Mode.JOURNAL:
                self._journal = self._journal or JournalReader(context)
                if ending := await self._journal.follow():
                    self._unheard = False
                    return ending
                as_root, cause = ShellProcesses(context, as_root=True), "its journal has no exit status"
                return await self._outlast(ShellProcesses(context), as_root, cause)

    async def _start(self, stale: bool) -> Ending:
        context = self._context
        if stale and (seen := await context.inspect()) and seen.state is not TargetState.RUNNING:
            context.pool.dismiss_idle(context.host, context.exec_target.target_id)
        try:
            link = self._link = await context.pool.acquire(context.exec_target)
        except NoRunner as error:
            return await self._run_directly(str(error))
        self._reusable = True
        if refused := await self._commit(Mode.RUNNER, [], link.incarnation, runner=link.address):
            return refused
        attachment = self._attach(link)
        attachment.start()
        return await self._follow(attachment, link)

    async def _return(self) -> Ending:
        """Finds the run's runner again after a break."""
        context, live = self._context, self._live
        try:
            link = self._link = await context.pool.reconnect(context.exec_target, live.placement.runner or "")
        except RunnerGone:
            return await self._outlast_runner()
        if link.ready.version > protocol.VERSION:
            self.close()
            return Ending(Status.LOST, "it was started by a newer runwatch; it may still be running")
        attachment = self._attach(link)
        if not await attachment.resume():
            if live.status is Status.RUNNING:
                return Ending(
                    Status.LOST, "its runner no longer has it, as when the state folder was restored"
                )
            if live.placement.stale:
                return endings.stale(live.placement.stale)
            if refused := await self._refusal():
                return refused
            attachment.start()
        live.show(connected=True, reason=None)
        return await self._follow(attachment, link)

    def _attach(self, link: RunnerLink) -> Attachment:
        self._reusable = False
        return Attachment(self._context, link, self.input, self._feeder)

    async def _follow(self, attachment: Attachment, link: RunnerLink) -> Ending:
        began, total = time.monotonic(), self._live.recorder.total
        try:
            ending = await attachment.follow()
        finally:
            progressed = self._live.recorder.total > total or time.monotonic() - began > STEADY_SECONDS
            if attachment.status and progressed:
                self._failures = 0
        self._unheard = False
        if status := attachment.status:
            self._reusable = not status.left_processes
            if status.survivors:
                as_root = RunnerProcesses(self._context, link.ready, as_root=True)
                ending = endings.with_survivors(
                    ending, await stop_as_root(self._context, as_root, status.survivors)
                )
        return ending

    async def _run_directly(self, why: str) -> Ending:
        async def commit(mode: Mode, lacking: list[Guarantee]) -> Ending | None:
            inspection = await self._context.inspect()
            return await self._commit(mode, lacking, inspection.incarnation if inspection else None)

        self._live.show(no_runner=why)
        self._unheard = False
        return await DirectRun(self._context, self.input, self._stopper, why).run(commit)

    async def _refusal(self) -> Ending | None:
        """Returns an ending if the command must not start after all."""
        denial = None
        try:
            await self._check_allowed()
        except NotAllowed as error:
            denial = Ending(Status.DENIED, error.message)
        if (placement := self._live.placement).stop_cause:
            return Ending(Status.CANCELLED, f"{placement.stop_reason}, before it started")
        return denial

    async def _commit(
        self, mode: Mode, lacking: list[Guarantee], incarnation: str | None, runner: str | None = None
    ) -> Ending | None:
        """Stores how to find the command again, which has to come before any order to start it."""
        live = self._live
        if refused := await self._refusal():
            return refused
        live.lacks(*lacking, *([Guarantee.SEPARATE_STREAMS, Guarantee.EXACT_BYTES] if live.spec.tty else []))
        live.show(connected=True, reason=None)
        if runner:
            self._context.pool.reserved.add(runner)
        try:
            await live.place(mode=mode, incarnation=incarnation, runner=runner)
        except StorageFailed as error:
            return endings.not_started(error, live.spec)
        return None

    async def _outlast_runner(self) -> Ending:
        context, live = self._context, self._live
        cause = endings.RUNNER_KILLED if live.status is Status.RUNNING else endings.RUNNER_GONE
        ending = await self._outlast(RunnerProcesses(context), RunnerProcesses(context, as_root=True), cause)
        if folder := context.held_folder:
            with suppress(*LINK_ERRORS):  # the sandbox then lasts until its maximum age
                async with context.pool.borrow(context.exec_target) as link:
                    link.send(protocol.frame(Kind.REMOVE, protocol.strings([folder])))
        return ending

    async def _outlast(self, processes: Processes, as_root: Processes | None, cause: str) -> Ending:
        """The command can no longer be heard, but it stays running, and can be stopped, until it is gone."""
        live, context, stopper = self._live, self._context, self._stopper
        stopper.output_is_heard, self._unheard = False, True
        stopper.use(processes, as_root)
        while not (ending := context.target_changed(await context.inspect())):
            if stopper.has_stopped or not await processes.command_alive():
                return await stopper.ending() or Ending(Status.LOST, cause)
            self._failures = 0
            await live.started()
            live.show(connected=True, reason=cause)
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await live.until(lambda: stopper.has_stopped)
        return ending
