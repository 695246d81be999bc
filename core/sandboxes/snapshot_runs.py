"""The steps before and after a run whose sandbox ends with it.

A snapshot run, as `runwatch sandbox run` starts, gets a new sandbox from the latest snapshot and leaves the
next snapshot behind. An ordinary run that outlives its sandbox's deadline waits to report what became of its
files.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from runwatch.core.access import Caller, refusals_recorded
from runwatch.core.hosts.endpoints import same_address
from runwatch.core.model.errors import HostUnreachable, RunwatchError
from runwatch.core.model.runs import Status
from runwatch.core.model.sandboxes import SandboxState, Snapshot
from runwatch.core.model.settings import Settings
from runwatch.core.runs.context import backoff
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.live import LiveRun
from runwatch.core.sandboxes.live import LiveSandbox
from runwatch.core.sandboxes.lookup import creation_error
from runwatch.core.sandboxes.manager import SandboxManager
from runwatch.core.sandboxes.network import with_network
from runwatch.core.store.run_state import StopCause

SNAPSHOT_AFTER = (Status.SUCCEEDED, Status.FAILED, Status.TIMED_OUT)


class SnapshotRuns:
    """Prepares a run's sandbox before it starts, and saves and removes that afterwards.

    Snapshot runs of one workspace on one host take turns, so that each starts from what the last one left.
    """

    def __init__(self, manager: SandboxManager, settings: Callable[[], Settings]) -> None:
        self._manager, self._settings = manager, settings
        self._waiting: dict[LiveRun, asyncio.Event] = {}  # in order of arrival; set when its turn comes

    async def set_up(self, run: LiveRun) -> Ending | None:
        """Wait for the run's turn, and have its sandbox created. Return an ending if the run can't start."""
        turn = self._waiting[run] = asyncio.Event()
        if (ahead := self._first_in_queue(run)) is not run:
            run.blocked = True
            run.show(reason=f"it waits for the snapshot of run {ahead.id}")
            await turn.wait()
            run.blocked = False
        if run.target_id or run.command_ended:
            return None
        if not (live := self._manager.live.get(run.sandbox or "")):
            return Ending(Status.NOT_STARTED, "its sandbox was removed before it started")
        run.show(reason=None)
        if live.state is SandboxState.CREATING:
            await self._use_latest_snapshot(live)
        live.may_create = True
        live.notify()
        await live.until(lambda: live.state is not SandboxState.CREATING or live.pull)
        if live.pull:
            run.blocked = True
            run.show(reason=f"{live.pull.image} is being pulled")
        await live.until(lambda: live.state is not SandboxState.CREATING)
        run.blocked = False
        if live.end_state:
            return Ending(
                Status.NOT_STARTED, f"its sandbox could not be created: {creation_error(live).message}"
            )
        run.set_target(live.target_id)
        return None

    def ends_target(self, run: LiveRun) -> bool:
        """Return whether the run's sandbox may end with it, so that `take_down` has work to do."""
        live = self._manager.live.get(run.sandbox or "")
        overdue = live and run.dispatched and live.sandbox.expires_at <= datetime.now(UTC)
        return run.owns_sandbox or bool(overdue)

    async def take_down(self, run: LiveRun, ending: Ending) -> Ending:
        """Save the run's work and wait for its sandbox's removal.

        Return the ending, with what came of that.
        """
        live = self._manager.live.get(run.sandbox or "")
        if run.owns_sandbox:
            ending = await self._snapshot_and_remove(run, live, ending)
        elif live:
            live.wake()
            await live.until(lambda: live.settled if live.end_state else run.id in live.checked_runs)
        if (
            live
            and live.rescue_note
            and (run.id in live.internals.overdue_runs or run.id in live.checked_runs)
        ):
            note = f"its sandbox's time was up; {live.rescue_note}"
            note = live.rescue_note if run.stop_cause is StopCause.CANCEL else note
            return ending._replace(reason="; ".join(filter(None, [ending.reason, note])))
        return ending

    async def _snapshot_and_remove(self, run: LiveRun, live: LiveSandbox | None, ending: Ending) -> Ending:
        """Take the next snapshot, and remove the sandbox unless that holds the only copy of the work."""
        taken, problems = None, []
        try:
            if ending.status in SNAPSHOT_AFTER:
                try:
                    taken = await self._take_snapshot(run, live)
                    run.show(snapshot=taken.id)
                except RunwatchError as error:
                    outcome = "are lost"
                    if live and not live.end_state:
                        outcome = f"are only in {live.sandbox.target}, until that expires"
                        if live.sandbox.expires_at <= datetime.now(UTC):
                            await live.add_overdue_runs([run.id])
                        live = None  # so that it is not removed
                    problems.append(f"its snapshot failed, so its changes {outcome}: {error.message}")
                    if ending.status is Status.SUCCEEDED:
                        ending = ending._replace(status=Status.FAILED)
        finally:
            self._leave_queue(run)
        if live:
            if run.status is Status.RUNNING:  # a queued run would show this as what it waits for
                run.show(connected=True, reason="its sandbox is being removed")
            await live.begin_removal(SandboxState.REMOVED, f"its run, {run.id}, had ended")
            await live.until(lambda: live.settled)
            if live.removal_error and not live.state.gone:
                problems.append(f"its sandbox is not removed yet: {live.removal_error.message}")
        if taken:  # only now, because its sandbox was using the previous snapshot
            with suppress(RunwatchError):  # it is tried again after the next run
                await self._manager.snapshots.remove_old(
                    Caller.on_behalf_of(run.run),
                    taken,
                    run.endpoint,
                    self._settings().sandboxes.keep_snapshots,
                )
        return ending._replace(reason="; ".join(filter(None, [ending.reason, *problems])) or None)

    async def _use_latest_snapshot(self, live: LiveSandbox) -> None:
        """Make the sandbox start from the latest snapshot, with no wider a network than that one had."""
        sandbox, internals = live.sandbox, live.internals
        if not (internals.fresh or sandbox.snapshot):
            image = None if internals.any_image else sandbox.image
            if latest := await self._manager.snapshots.latest(sandbox.workspace, internals.endpoint, image):
                if not internals.network_chosen:
                    network = sandbox.network_mode.narrowed_to(latest.network_mode)
                    live.sandbox = with_network(live.sandbox, network, self._settings())
                live.show(snapshot=latest.id, image=latest.image)  # before any await, so it can't be removed
                await live.save()

    async def _take_snapshot(self, run: LiveRun, live: LiveSandbox | None) -> Snapshot:
        """Take the run's snapshot unless it exists. Wait out an outage, until the run is told to stop."""
        snapshots, caller = self._manager.snapshots, Caller.on_behalf_of(run.run)
        delays, stopped_before = backoff(), run.stop_cause
        taken = await snapshots.of_run(run.workspace, run.id)
        async with refusals_recorded(
            self._manager.database, caller.run_event(run.run, "snapshot.take", "", None)
        ):
            while not taken:
                if not live or live.end_state:
                    raise RunwatchError("its sandbox was gone by then")
                run.show(reason="its snapshot is being taken")
                try:
                    taken = await snapshots.take(caller, live.host, live.sandbox, run.target_id, run.id)
                except HostUnreachable as error:
                    if run.abandoned or run.stop_cause != stopped_before:
                        raise
                    run.show(connected=False, reason=error.message)
                    await asyncio.sleep(next(delays))
        return taken

    def _first_in_queue(self, run: LiveRun) -> LiveRun:
        return next((other for other in self._waiting if _same_queue(other, run)), run)

    def _leave_queue(self, run: LiveRun) -> None:
        self._waiting.pop(run, None)
        if turn := self._waiting.get(self._first_in_queue(run)):
            turn.set()


def _same_queue(one: LiveRun, other: LiveRun) -> bool:
    return one.workspace == other.workspace and same_address(one.endpoint, other.endpoint)
