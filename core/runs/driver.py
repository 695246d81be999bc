"""Dispatches one run's command, and follows it to its ending through any number of breaks in the link."""

import asyncio
import logging
import posixpath
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from runwatch.core.hosts.base import NoDirectory, StartFailed
from runwatch.core.model.errors import HostFailed, HostUnreachable, NotAllowed, StorageFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.runs import Guarantee, Status
from runwatch.core.runner import protocol
from runwatch.core.runner.boot import NoRunner
from runwatch.core.runner.link import Channel, RunnerLink
from runwatch.core.runner.pool import RunnerGone
from runwatch.core.runner.protocol import Kind, LinkBroken
from runwatch.core.runs import endings
from runwatch.core.runs.attachment import Attachment
from runwatch.core.runs.context import LINK_ERRORS, PAUSED_REASON, RunContext, backoff
from runwatch.core.runs.direct import DirectRun
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.journal import JournalReader
from runwatch.core.runs.processes import Processes, ProcessGroup, RunnerProcesses, ShellProcesses
from runwatch.core.runs.stdin import RunInput, RunnerFeeder
from runwatch.core.runs.timeouts import Watchdog, stop_as_root
from runwatch.core.store.run_state import (
    Execution,
    JournalExecution,
    PlainExecution,
    ProcessGroupExecution,
    RunnerExecution,
    ShellExecution,
)
from runwatch.core.tasks import background_tasks

START_SECONDS = 30  # how long a host that fails between the request and the start is tried again
STEADY_SECONDS = 5  # an attempt that lasted this long starts the backoff afresh
POLL_SECONDS = 2  # between checks on a command that can no longer be followed
# So many attempts in a row may fail in a target that is there and well: about ten seconds' worth before the
# start, and two minutes' worth after it.
MAX_FAILED_STARTS, MAX_FAILED_RECONNECTS = 8, 36

logger = logging.getLogger(__name__)


class RunDriver:
    """Makes attempts until one yields an ending. Each goes on from the run's stored state.

    So a broken link and a restarted supervisor are handled by the same code.
    """

    def __init__(
        self,
        context: RunContext,
        require_allowed: Callable[[], Awaitable[None]],
        on_bridge_client: Callable[[Channel], None] | None,
    ) -> None:
        """`require_allowed` is called just before the start, which may be long after the request.

        `on_bridge_client` is given each connection to the run's bridge, if it has one.
        """
        self.input = RunInput(context.live)
        self._context, self._live = context, context.live
        self._require_allowed, self._on_bridge_client = require_allowed, on_bridge_client
        self._watchdog = Watchdog(context)
        self._feeder = RunnerFeeder()
        self._journal: JournalReader | None = None
        self._link: RunnerLink | None = None
        self._runner_reusable = False  # the runner has no process left to look after
        self._failures = 0  # the attempts in a row that failed though the target was well
        self._may_lack_output = False  # there was a break, and the run has not been read to its end since
        if isinstance(execution := self._live.state.execution, RunnerExecution):
            context.pool.reserved.add(execution.address)

    async def run(self, *, wait_for_host: bool) -> Ending:
        """Start or resume the command, and return its ending.

        Unless `wait_for_host`, give up on a host that stays out of reach before the start.
        """
        watchdog = self._watchdog
        async with background_tasks(
            watchdog.stop_when_requested(), watchdog.enforce_timeouts(), self.input.watch_writer()
        ):
            ending = await self._attempt_until_ended(
                None if wait_for_host else time.monotonic() + START_SECONDS
            )
        for capture in self._context.captures:
            capture.end()
        if self._may_lack_output and self._live.status is Status.RUNNING:
            self._live.recorder.mark_unknown_gap("an unknown amount of output may be missing here")
        return ending

    async def release(self) -> None:
        """Let the target forget the run. Call this only once the ending is on the disk."""
        link, self._link, pool = self._link, None, self._context.pool
        if isinstance(execution := self._live.state.execution, RunnerExecution):
            pool.reserved.discard(execution.address)
        if link and self._runner_reusable and not self._live.owns_sandbox:
            link.send(protocol.frame(Kind.RELEASE))
            pool.release(link)
        elif link:
            pool.dismiss(link)
        elif self._journal:
            await self._journal.remove()

    def close(self) -> None:
        """Drop the link. The command goes on in its target."""
        if self._link:
            self._link.close()
            self._link = None

    async def _attempt_until_ended(self, start_deadline: float | None) -> Ending:
        live, delays = self._live, backoff()
        while True:
            began = time.monotonic()
            try:
                return await self._attempt(recheck_target=start_deadline is None)
            except LINK_ERRORS as error:
                logger.info("run %s: %s", live.id, error)
                self.close()
                self._may_lack_output = True
                if isinstance(error, NoDirectory) and self._can_retry_from_root_directory():
                    self._context.workdir_removed = True
                    continue
                late = start_deadline is not None and time.monotonic() > start_deadline
                if not live.dispatched and (late or isinstance(error, StartFailed)):
                    cause = error if isinstance(error, HostFailed) else HostFailed(str(error))
                    return endings.not_started(cause, live.spec)
                if ending := await self._diagnose(error):
                    return ending
            if time.monotonic() - began > STEADY_SECONDS:
                delays = backoff()
            await asyncio.sleep(next(delays))

    async def _attempt(self, *, recheck_target: bool) -> Ending:
        """Go on from the run's stored state. Raise one of LINK_ERRORS if the link breaks."""
        context = self._context
        match self._live.state.execution:
            case None:
                return await self._start(recheck_target)
            case RunnerExecution(address=address):
                return await self._reconnect(address)
            case ShellExecution():
                return await self._watch_by_shell(endings.DIRECT_LINK_BROKE)
            case ProcessGroupExecution():
                return await self._watch_until_gone(ProcessGroup(context), None, endings.DIRECT_LINK_BROKE)
            case PlainExecution():
                self._may_lack_output = True
                changed = context.ending_if_target_changed(await context.inspect())
                return changed or Ending(Status.LOST, endings.PLAIN_LINK_BROKE)
            case JournalExecution() as execution:
                self._journal = self._journal or JournalReader(context, execution)
                if ending := await self._journal.follow():
                    self._may_lack_output = False
                    return ending
                return await self._watch_by_shell("its journal has no exit status")

    # Starting the command

    async def _start(self, recheck_target: bool) -> Ending:
        """Start the command under a runner, or directly if the target can't have one."""
        context = self._context
        # After a wait the target may be paused, which an idle runner would not report but the engine does.
        if recheck_target and (found := await context.inspect()) and found.state is not TargetState.RUNNING:
            context.pool.dismiss_idle(context.host, self._live.target_id)
        try:
            link = self._link = await context.pool.acquire(context.exec_target)
        except NoRunner as error:
            return await self._start_directly(str(error))
        self._runner_reusable = True
        if refusal := await self._dispatch(RunnerExecution(link.incarnation, address=link.address), []):
            return refusal
        attachment = self._attach(link)
        attachment.start()
        return await self._follow(attachment, link)

    async def _start_directly(self, no_runner_reason: str) -> Ending:
        async def dispatch(execution: Execution, missing: list[Guarantee]) -> Ending | None:
            inspection = await self._context.inspect()
            incarnation = inspection.incarnation if inspection else None
            return await self._dispatch(replace(execution, incarnation=incarnation), missing)

        self._live.show(no_runner=no_runner_reason)
        self._may_lack_output = False
        return await DirectRun(self._context, self.input, self._watchdog, no_runner_reason, dispatch).run()

    async def _dispatch(self, execution: Execution, missing: list[Guarantee]) -> Ending | None:
        """Store how to find the command again, or return an ending if it must not start.

        This comes before any order to start it, so that no crash can leave a command that nobody knows of.
        """
        live = self._live
        if refusal := await self._refusal():
            return refusal
        on_terminal = [Guarantee.SEPARATE_STREAMS, Guarantee.EXACT_BYTES] if live.spec.tty else []
        live.add_missing_guarantees(*missing, *on_terminal)
        live.show(connected=True, reason=None)
        if isinstance(execution, RunnerExecution):
            self._context.pool.reserved.add(execution.address)
        try:
            await live.dispatch(execution)
        except StorageFailed as error:
            return endings.not_started(error, live.spec)
        return None

    async def _refusal(self) -> Ending | None:
        """Return an ending if the run has been cancelled, or is no longer allowed."""
        denial = None
        try:
            await self._require_allowed()
        except NotAllowed as error:
            denial = Ending(Status.DENIED, error.message)
        if stop := self._live.state.stop:  # checked last, as it may have come during that wait
            return endings.cancelled_before_start(stop)
        return denial

    # Following it under a runner

    def _attach(self, link: RunnerLink) -> Attachment:
        self._runner_reusable = False
        return Attachment(self._context, link, self.input, self._feeder, self._on_bridge_client)

    async def _follow(self, attachment: Attachment, link: RunnerLink) -> Ending:
        """Follow the run over one link, and then stop as root whatever survived the runner's own stop."""
        recorder = self._live.recorder
        began, bytes_before = time.monotonic(), recorder.total_bytes
        try:
            ending = await attachment.follow()
        finally:
            progressed = recorder.total_bytes > bytes_before or time.monotonic() - began > STEADY_SECONDS
            if attachment.status and progressed:
                self._failures = 0
        self._may_lack_output = False
        if status := attachment.status:
            self._runner_reusable = not status.left_processes
            if status.survivors:
                as_root = RunnerProcesses(self._context, link.ready, as_root=True)
                survivors = await stop_as_root(self._context, as_root, status.survivors)
                ending = endings.with_survivors(ending, survivors)
        return ending

    # After a break

    async def _diagnose(self, error: Exception) -> Ending | None:
        """Show why an attempt failed, and return an ending if there is no use in trying again."""
        live, context = self._live, self._context
        try:
            # The first look is brief, so that a break shows at once.
            async with asyncio.timeout(1 if live.run.connected else None):
                inspection = await context.inspect()
        except (HostFailed, TimeoutError) as failure:
            live.show(connected=False, reason=str(failure) or f"{context.host.name} does not answer")
            self._failures = 0
            return None
        if inspection and inspection.state is TargetState.PAUSED:
            live.show(connected=True, reason=PAUSED_REASON)
            return None
        # A shell journal outlasts a restart of its target, and may hold the last output and the exit.
        has_journal = self._journal and inspection and inspection.state is TargetState.RUNNING
        if live.dispatched and not has_journal and (ending := context.ending_if_target_changed(inspection)):
            return ending
        if not isinstance(error, LinkBroken):
            live.show(connected=False, reason=str(error))
        if not isinstance(error, HostUnreachable):
            self._failures += 1
        if live.status is Status.RUNNING and self._failures >= MAX_FAILED_RECONNECTS:
            reason = f"it can't be reached in its target ({error}); it may still be running"
            return Ending(Status.LOST, reason)
        if live.status is not Status.RUNNING and self._failures >= MAX_FAILED_STARTS:
            reason = f"the runner keeps failing in the target ({error})"
            if live.dispatched:
                return Ending(Status.LOST, f"{reason}, so whether it ran is not known")
            return Ending(Status.NOT_STARTED, f"{reason}; check its limits, and its `sh`")
        return None

    def _can_retry_from_root_directory(self) -> bool:
        """Return whether the run can do without the target's default directory, which has been removed."""
        live = self._live
        needs_none = live.status is Status.RUNNING or posixpath.isabs(live.spec.workdir or "")
        return needs_none and not self._context.workdir_removed

    async def _reconnect(self, address: str) -> Ending:
        """Find the run's runner again, and follow the run from where the log ends."""
        context, live = self._context, self._live
        try:
            link = self._link = await context.pool.reconnect(context.exec_target, address)
        except RunnerGone:
            return await self._watch_without_runner()
        if link.ready.version > protocol.VERSION:
            self.close()
            return Ending(Status.LOST, "it was started by a newer runwatch; it may still be running")
        attachment = self._attach(link)
        if not await attachment.resume():
            if live.status is Status.RUNNING:
                return Ending(Status.LOST, endings.RUNNER_FORGOT)
            # The break swallowed the order to start, so it is sent again if it is still wanted.
            if live.state.stale:
                return endings.stale(live.state.stale)
            if refusal := await self._refusal():
                return refusal
            attachment.start()
        live.show(connected=True, reason=None)
        return await self._follow(attachment, link)

    # When the command can no longer be followed

    async def _watch_without_runner(self) -> Ending:
        """See out a run whose runner is gone, and remove the folder by which that held its sandbox."""
        context = self._context
        reason = endings.RUNNER_KILLED if self._live.status is Status.RUNNING else endings.RUNNER_GONE
        as_root = RunnerProcesses(context, as_root=True)
        ending = await self._watch_until_gone(RunnerProcesses(context), as_root, reason)
        if folder := context.held_folder:
            with suppress(*LINK_ERRORS):  # the sandbox then lasts until its maximum age
                async with context.pool.borrow(context.exec_target) as link:
                    link.send(protocol.frame(Kind.REMOVE, protocol.strings([folder])))
        return ending

    async def _watch_by_shell(self, reason: str) -> Ending:
        as_root = ShellProcesses(self._context, as_root=True)
        return await self._watch_until_gone(ShellProcesses(self._context), as_root, reason)

    async def _watch_until_gone(self, processes: Processes, as_root: Processes | None, reason: str) -> Ending:
        """Wait for a command whose output and exit status are lost for this reason.

        Until its processes are gone it counts as running, can be cancelled, and keeps its timeout.
        """
        live, context, watchdog = self._live, self._context, self._watchdog
        watchdog.receives_output, self._may_lack_output = False, True
        watchdog.activate(processes, as_root)
        while not (ending := context.ending_if_target_changed(await context.inspect())):
            if watchdog.has_stopped or not await processes.command_alive():
                return await watchdog.ending() or Ending(Status.LOST, reason)
            self._failures = 0
            await live.mark_running()
            live.show(connected=True, reason=reason)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await live.until(lambda: watchdog.has_stopped)
        return ending
