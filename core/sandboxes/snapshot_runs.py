"""The steps around a run whose sandbox ends with it: one from the latest snapshot, or past its deadline."""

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
from runwatch.core.sandboxes.lookup import failure_of
from runwatch.core.sandboxes.manager import SandboxManager
from runwatch.core.sandboxes.network import with_network
from runwatch.core.store.runs import StopCause

WORTH_KEEPING = (Status.SUCCEEDED, Status.FAILED, Status.TIMED_OUT)


class SnapshotRuns:
    """Runs of one workspace on one host take turns, so that each starts from what the one before left."""

    def __init__(self, manager: SandboxManager, settings: Callable[[], Settings]) -> None:
        self._manager, self._settings = manager, settings
        self._waiting: dict[LiveRun, asyncio.Event] = {}  # in the order they came; set once it is their turn

    async def set_up(self, live: LiveRun) -> Ending | None:
        turn = self._waiting[live] = asyncio.Event()
        if (ahead := self._first_in_line(live)) is not live:
            live.blocked = True
            live.show(reason=f"it waits for the snapshot of run {ahead.id}")
            await turn.wait()
            live.blocked = False
        if live.target_id or live.command_ended:
            return None
        if not (kept := self._manager.live.get(live.sandbox or "")):
            return Ending(Status.NOT_STARTED, "its sandbox was removed before it started")
        live.show(reason=None)
        if kept.state is SandboxState.CREATING:
            await self._choose_origin(kept)
        kept.wanted = True
        kept.notify()
        await kept.until(lambda: kept.state is not SandboxState.CREATING or kept.pull)
        if kept.pull:
            live.blocked = True
            live.show(reason=f"{kept.pull.image} is being pulled")
        await kept.until(lambda: kept.state is not SandboxState.CREATING)
        live.blocked = False
        if kept.internals.end_state:
            return Ending(Status.NOT_STARTED, f"its sandbox could not be created: {failure_of(kept).message}")
        live.set_target(kept.internals.target_id or "")
        return None

    def ends_target(self, live: LiveRun) -> bool:
        kept = self._manager.live.get(live.sandbox or "")
        overdue = kept and live.dispatched and kept.sandbox.expires_at <= datetime.now(UTC)
        return live.owns_sandbox or bool(overdue)

    async def take_down(self, live: LiveRun, ending: Ending) -> Ending:
        kept = self._manager.live.get(live.sandbox or "")
        if live.owns_sandbox:
            ending = await self._carry_on(live, kept, ending)
        elif kept:
            kept.stirred.set()
            await kept.until(lambda: kept.settled if kept.internals.end_state else live.id in kept.judged)
        if kept and kept.work_note and (live.id in kept.internals.overdue_runs or live.id in kept.judged):
            note = f"its sandbox's time was up; {kept.work_note}"
            note = kept.work_note if live.stop_cause is StopCause.CANCEL else note
            return ending._replace(reason="; ".join(filter(None, [ending.reason, note])))
        return ending

    async def _carry_on(self, live: LiveRun, kept: LiveSandbox | None, ending: Ending) -> Ending:
        """Takes the next snapshot, and removes the sandbox unless that holds the only copy of the work."""
        taken, problems = None, []
        try:
            if ending.status in WORTH_KEEPING:
                try:
                    taken = await self._snapshot(live, kept)
                    live.show(snapshot=taken.id)
                except RunwatchError as error:
                    fate = "are lost"
                    if kept and not kept.internals.end_state:
                        fate = f"are only in {kept.sandbox.target}, until that expires"
                        if kept.sandbox.expires_at <= datetime.now(UTC):
                            await kept.note_overdue([live.id])
                        kept = None
                    problems.append(f"its snapshot failed, so its changes {fate}: {error.message}")
                    ending = (
                        ending._replace(status=Status.FAILED) if ending.status is Status.SUCCEEDED else ending
                    )
        finally:
            self._leave_line(live)
        if kept:
            if live.status is Status.RUNNING:  # on a queued one, it would read as what it waits for
                live.show(connected=True, reason="its sandbox is being removed")
            await kept.doom(SandboxState.REMOVED, f"its run, {live.id}, had ended")
            await kept.until(lambda: kept.settled)
            if kept.obstacle and not kept.state.gone:
                problems.append(f"its sandbox is not removed yet: {kept.obstacle.message}")
        if taken:  # only now, since its sandbox was using the one before
            with suppress(RunwatchError):  # it is tried again after the next run
                await self._manager.snapshots.thin_out(
                    _caller(live), taken, live.endpoint, self._settings().sandboxes.keep_snapshots
                )
        return ending._replace(reason="; ".join(filter(None, [ending.reason, *problems])) or None)

    async def _choose_origin(self, kept: LiveSandbox) -> None:
        sandbox, plan = kept.sandbox, kept.internals
        if not (plan.fresh or sandbox.snapshot):
            image = None if plan.any_image else sandbox.image
            if latest := await self._manager.snapshots.latest(sandbox.workspace, plan.endpoint, image):
                if not plan.network_chosen:
                    network = sandbox.network_mode.narrowed_to(latest.network_mode)
                    kept.sandbox = with_network(kept.sandbox, network, self._settings())
                kept.show(snapshot=latest.id, image=latest.image)  # before any wait, so no removal slips in
                await kept.save()

    async def _snapshot(self, live: LiveRun, kept: LiveSandbox | None) -> Snapshot:
        run, snapshots, caller = live.run, self._manager.snapshots, _caller(live)
        delays, stopped_before = backoff(), live.stop_cause
        taken = next((one for one, _ in await snapshots.of(run.workspace) if one.run_id == run.id), None)
        async with refusals_recorded(
            self._manager.database, caller.run_event(run, "snapshot.take", "", None)
        ):
            while not taken:
                if not kept or kept.internals.end_state:
                    raise RunwatchError("its sandbox was gone by then")
                live.show(reason="its snapshot is being taken")
                try:
                    taken = await snapshots.take(caller, kept.host, kept.sandbox, live.target_id, run.id)
                except HostUnreachable as error:
                    if live.abandoned or live.stop_cause != stopped_before:
                        raise
                    live.show(connected=False, reason=error.message)
                    await asyncio.sleep(next(delays))
        return taken

    def _first_in_line(self, live: LiveRun) -> LiveRun:
        return next((other for other in self._waiting if _same_line(other, live)), live)

    def _leave_line(self, live: LiveRun) -> None:
        self._waiting.pop(live, None)
        if turn := self._waiting.get(self._first_in_line(live)):
            turn.set()


def _caller(live: LiveRun) -> Caller:
    return Caller(principal=live.run.principal, workspace=live.run.workspace, via="supervisor")


def _same_line(one: LiveRun, other: LiveRun) -> bool:
    return one.run.workspace == other.run.workspace and same_address(one.endpoint, other.endpoint)
