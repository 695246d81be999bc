"""Saves the work of the runs that outlived their sandbox's deadline, which nobody could fetch in time."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from runwatch.core.access import Caller, refusals_recorded
from runwatch.core.model.errors import HostFailed, HostUnreachable, InvalidInput, RunwatchError, Unsupported
from runwatch.core.model.hosts import Capability, TargetState
from runwatch.core.model.sandboxes import SandboxState, Snapshot
from runwatch.core.model.units import format_duration
from runwatch.core.runner.link import ExecTarget
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runs.context import backoff
from runwatch.core.sandboxes import deadline
from runwatch.core.sandboxes.deadline import Reading
from runwatch.core.sandboxes.live import LiveSandbox, RunIndex
from runwatch.core.sandboxes.snapshots import SnapshotManager
from runwatch.core.store import runs
from runwatch.core.store.database import Database
from runwatch.core.tasks import background_tasks

KEPT_FOR = timedelta(days=1)


class Rescue:
    def __init__(
        self, kept: LiveSandbox, occupancy: RunIndex, snapshots: SnapshotManager, database: Database
    ) -> None:
        self._kept, self._occupancy, self._snapshots, self._database = kept, occupancy, snapshots, database
        sandbox = kept.sandbox
        self._caller = Caller(principal=sandbox.principal, workspace=sandbox.workspace, via="supervisor")

    async def note_runs(self) -> None:
        """Counts the runs that have started, and are still unfinished, as having outlived the sandbox."""
        started = (live for live in self._occupancy.runs(self._kept.id) if live.dispatched)
        # One that the sandbox was made for may have its own snapshot by now.
        await self._kept.note_overdue(
            live.id for live in started if not (live.owns_sandbox and live.command_ended)
        )

    async def save_or_extend(self) -> bool:
        """Returns whether the sandbox may go. If no snapshot can be had, it stays to its maximum age."""
        kept = self._kept
        try:
            await self._save()
        except HostUnreachable:
            return False
        except RunwatchError as error:
            kept.work_note = f"it is kept to its maximum age, as it can't be saved: {error.message}"
            await kept.adopt_times(replace(kept.sandbox, expires_at=kept.sandbox.max_expires_at))
            await kept.expect_incarnation("")
            await kept.save(
                self._caller.event("sandbox.extend", target=kept.sandbox.target, detail=kept.work_note)
            )
            kept.stirred.set()
            return False
        return True

    async def save_before_removal(self) -> None:
        """Raises HostUnreachable, so that the removal waits too."""
        kept = self._kept
        try:
            await self._save()
        except HostUnreachable:
            raise
        except RunwatchError as error:
            kept.work_note = f"its files could not be saved: {error.message}"

    async def _save(self) -> None:
        kept = self._kept
        if not (run_ids := kept.internals.overdue_runs):
            return
        snapshot = await self._snapshot(run_ids[-1])
        await self._database.write(lambda db: runs.set_snapshot(db, run_ids, snapshot.id), urgent=True)
        for live in self._occupancy.runs(kept.id):
            if live.id in run_ids:
                live.show(snapshot=snapshot.id)
        kept.work_note = (
            f"its files are kept for a day, and `runwatch sandbox create --from {snapshot.id}` has them"
        )

    async def _snapshot(self, run_id: str) -> Snapshot:
        """Returns the snapshot that follows that run, which an earlier supervisor may have taken."""
        kept, sandbox = self._kept, self._kept.sandbox
        for snapshot, _ in await self._snapshots.of(sandbox.workspace):
            if snapshot.run_id == run_id:
                return snapshot
        if Capability.SNAPSHOTS not in kept.host.capabilities:
            raise Unsupported(f"'{kept.host.name}' has no snapshots")
        event = self._caller.event("snapshot.take", target=sandbox.target, run_id=run_id)
        async with refusals_recorded(self._database, event):
            return await self._snapshots.take(
                self._caller,
                kept.host,
                sandbox,
                kept.internals.target_id or "",
                run_id,
                expires_at=datetime.now(UTC) + KEPT_FOR,
            )


STRAGGLER_SECONDS = 3  # an engine may still be making a container whose request was cut off
RETRY_SECONDS = 15
FIREWALL_SECONDS = 10  # between looks at the server's addresses
SNAPSHOT_SECONDS = 300  # that a removal waits for one

logger = logging.getLogger(__name__)
_proven: deque[object] = deque(maxlen=64)  # kinds of sandbox that have worked


class _CalledOff(Exception):
    pass


class Lifecycle:
    def __init__(
        self,
        kept: LiveSandbox,
        pool: RunnerPool,
        occupancy: RunIndex,
        snapshots: SnapshotManager,
        database: Database,
        *,
        recovered: bool,
    ) -> None:
        self._snapshots, self._rescue = snapshots, Rescue(kept, occupancy, snapshots, database)
        self._kept, self._pool, self._occupancy, self._recovered = kept, pool, occupancy, recovered
        self._touched_host = recovered
        self._cut_off = recovered and not kept.internals.target_id

    async def lead(self) -> None:
        kept = self._kept
        try:
            if kept.state is SandboxState.CREATING:
                with suppress(_CalledOff):
                    await self._create()
            async with background_tasks(self._keep_firewall_current()):
                await keep_until_doomed(kept, self._pool, self._occupancy, self._rescue)
        except Exception as error:
            kept.failure = self._explained(error)
            await kept.doom(SandboxState.FAILED, kept.failure.message)
        if kept.internals.end_state is SandboxState.EXPIRED:
            await self._rescue.note_runs()
        if (
            self._lived or kept.internals.end_state is not SandboxState.FAILED
        ):  # a failure is for its run to report
            await self._occupancy.cancel(kept.id, f"its sandbox is gone: {kept.sandbox.reason}")
        if self._touched_host:
            await self._remove()
        if (
            kept.internals.end_state is SandboxState.EXPIRED
            and kept.internals.overdue_runs
            and kept.work_note
        ):
            kept.sandbox = replace(kept.sandbox, reason=f"{kept.sandbox.reason}; {kept.work_note}")
        sandbox = kept.sandbox
        caller = Caller(principal=sandbox.principal, workspace=sandbox.workspace, via="supervisor")
        detail = f"{kept.id}: {sandbox.reason}"
        await kept.bury(
            caller.event("sandbox.end", str(kept.internals.end_state), target=sandbox.target, detail=detail)
        )

    @property
    def _lived(self) -> bool:
        return self._kept.internals.target_id is not None

    def _explained(self, error: Exception) -> RunwatchError:
        if isinstance(error, RunwatchError):
            return error
        logger.error("sandbox %s", self._kept.id, exc_info=error)
        return RunwatchError(f"runwatch failed while keeping it ({error!r}); see supervisor.log")

    async def _keep_firewall_current(self) -> None:
        kept = self._kept
        while kept.sandbox.public_only:
            await kept.until(lambda: kept.state is SandboxState.RUNNING and not kept.internals.end_state)
            try:
                await kept.host.sandboxes.update_firewall(kept.sandbox)
            except RunwatchError as error:  # the filter that it has stays in force
                logger.warning("the firewall of sandbox %s was not updated: %s", kept.id, error)
            await asyncio.sleep(FIREWALL_SECONDS)

    async def _create(self) -> None:
        kept = self._kept
        ambient = replace(kept.internals.ambient, env=kept.creators_variables | kept.internals.ambient.env)
        kept.creators_variables = {}
        for delay in backoff():
            try:
                async with background_tasks(self._notice_doom()):
                    await kept.until(lambda: kept.wanted)
                    image = await kept.host.sandboxes.prepare(kept.sandbox, ambient, kept.show_pull)
                kept.show_pull(None)
                # Not to be cancelled: the host would go on with it, unseen.
                await self._start(image)
                return
            except HostUnreachable as error:
                self._cut_off |= self._touched_host
                # Whoever asked is told at once. After a restart nobody may be there, so it is tried again.
                if not self._recovered or datetime.now(UTC) > kept.sandbox.expires_at:
                    raise
                kept.show(reason=error.message)
                await asyncio.sleep(delay)

    async def _notice_doom(self) -> None:
        await self._kept.until(lambda: self._kept.internals.end_state)
        raise _CalledOff

    async def _start(self, image_id: str | None) -> None:
        """It counts as running once a command has answered, in it or in an earlier one just like it."""
        kept, sandbox = self._kept, self._kept.sandbox
        kind = (kept.internals.endpoint, image_id, sandbox.memory_bytes, sandbox.processes, sandbox.volumes)
        self._touched_host = True
        target_id = await kept.host.sandboxes.create(sandbox)
        async with background_tasks(self._notice_doom()):
            await kept.host.sandboxes.await_start(sandbox, target_id, lambda why: kept.show(reason=why))
        if kind in _proven and not self._recovered:
            await self._mark_running(target_id, datetime.now(UTC))
            await self._pool.warm(ExecTarget(kept.host, target_id))
            return
        reading = await self._first_answer(target_id)
        if image_id:
            _proven.append(kind)
        await self._mark_running(
            target_id, reading.max_expires_at - (sandbox.max_expires_at - sandbox.created_at)
        )

    async def _first_answer(self, target_id: str) -> deadline.Reading:
        kept = self._kept
        try:
            return await deadline.ask(self._pool, kept.host, target_id)
        except deadline.NoAnswer as error:
            inspection = await kept.host.inspect(target_id)
            running = inspection and inspection.state is TargetState.RUNNING
            if running and not isinstance(error, deadline.LacksTools):
                raise HostFailed(f"the sandbox started, but {error.message}; check its limits") from None
            if snapshot := kept.sandbox.snapshot:
                raise InvalidInput(
                    f"the sandbox stopped at once, as its snapshot has no working /bin/sh or sleep;"
                    f" remove it with `runwatch sandbox snapshots rm {snapshot}`",
                    field="snapshot",
                ) from None
            raise InvalidInput(
                f"the sandbox stopped at once; '{kept.sandbox.image}' must have /bin/sh and sleep,"
                " and be built for this host's architecture",
                field="image",
            ) from None

    async def _mark_running(self, target_id: str, born: datetime) -> None:
        """Its life counts from its start, however long the image took."""
        kept, sandbox = self._kept, self._kept.sandbox
        self._cut_off, delay = False, born - sandbox.created_at
        kept.internals = replace(kept.internals, target_id=target_id)
        await kept.announce(
            state=SandboxState.RUNNING,
            reason=None,
            created_at=born,
            expires_at=sandbox.expires_at + delay,
            max_expires_at=sandbox.max_expires_at + delay,
        )

    async def _remove(self) -> None:
        kept = self._kept
        for delay in backoff():
            try:
                await self._let_work_end()
                if kept.internals.end_state is SandboxState.EXPIRED:
                    await self._rescue.save_before_removal()
                await kept.host.sandboxes.remove(kept.sandbox, unused=not self._lived)
                if not self._cut_off:
                    return
                self._cut_off, delay = False, STRAGGLER_SECONDS
            except Exception as failure:
                error = self._explained(failure)
                if datetime.now(UTC) > kept.sandbox.max_expires_at:
                    reason = f"{kept.sandbox.reason}, but its removal was never confirmed: {error.message}"
                    kept.sandbox = replace(kept.sandbox, reason=reason)
                    return
                kept.obstacle = error
                kept.notify()
                delay *= RETRY_SECONDS / 4
            await pause(kept, delay)

    async def _let_work_end(self) -> None:
        """At each try, since what runs wrote during an outage can only be fetched after it."""
        kept = self._kept
        with suppress(TimeoutError):
            async with asyncio.timeout(SNAPSHOT_SECONDS):
                await self._snapshots.await_taken(kept.id)
        if kept.internals.target_id and self._occupancy.under_way(kept.id):
            inspection = await kept.host.inspect(kept.internals.target_id)
            if inspection and inspection.state is TargetState.RUNNING:
                await self._occupancy.await_endings(kept.id)


LOOK_SECONDS = 30
NEAR_SECONDS = 5  # before the deadline; also the time between looks past it
HOLD_MS = 20_000  # covers the runs that the first process can't see: queued, or with no runner
DOUBT_SECONDS = 10  # for a sandbox that can't say whether it was extended from elsewhere
STATES = {TargetState.RUNNING: SandboxState.RUNNING, TargetState.PAUSED: SandboxState.PAUSED}
TIME_UP = "its time was up"
STOPPED = "it keeps its files, and starts again at its next use"


def state_of(state: TargetState) -> SandboxState:
    return STATES.get(state, SandboxState.STOPPED)


async def keep_until_doomed(kept: LiveSandbox, pool: RunnerPool, occupancy: RunIndex, rescue: Rescue) -> None:
    while not kept.internals.end_state:
        ended = {live.id for live in occupancy.runs(kept.id) if live.command_ended}
        await look(kept)
        if (
            kept.restarted or _until(kept.sandbox.expires_at) <= NEAR_SECONDS
        ) and not kept.internals.end_state:
            await _judge(kept, pool, occupancy, rescue)
        if ended:
            kept.judged = ended
            kept.notify()
        left, most = _until(kept.sandbox.expires_at), _until(kept.sandbox.max_expires_at)
        if not kept.internals.end_state:
            next_look = left - NEAR_SECONDS if left > NEAR_SECONDS else left if left > 0 else NEAR_SECONDS
            await pause(kept, max(0.01, min(next_look, most, LOOK_SECONDS)))


async def look(kept: LiveSandbox) -> None:
    """Brings its state up to date."""
    if not kept.internals.target_id or kept.internals.end_state:
        return
    try:
        inspection = await kept.host.inspect(kept.internals.target_id)
        stopped = not inspection or inspection.state not in STATES
        if inspection and stopped:
            await _recall_extension(kept)
    except HostFailed as error:
        kept.show(state=SandboxState.UNREACHABLE, reason=error.message)
        return
    if stopped and _until(kept.sandbox.expires_at) <= 0:
        await kept.doom(SandboxState.EXPIRED, TIME_UP)
    elif stopped and (fate := kept.host.end_reason(kept.internals.target_id)):
        await kept.doom(SandboxState.REMOVED, fate)
    elif not inspection:
        await kept.doom(SandboxState.REMOVED, "it was removed from elsewhere")
    elif stopped:
        kept.show(state=SandboxState.STOPPED, reason=STOPPED)
        await kept.expect_incarnation("")
    else:
        kept.incarnation = inspection.incarnation
        kept.show(state=STATES[inspection.state], reason=None)
        if kept.internals.incarnation is None:
            await kept.expect_incarnation(inspection.incarnation)
        elif kept.restarted:
            kept.stirred.set()


async def read_deadline(
    kept: LiveSandbox, pool: RunnerPool, *, more_ms: int = 0, hold_ms: int = 0
) -> Reading:
    """Asks its first process, having given the deadline back to one that was restarted."""
    async with kept.turn:
        seen, restarted = kept.incarnation, kept.restarted
        if restarted:
            await _recall_extension(kept)
        reading = await deadline.ask(
            pool,
            kept.host,
            kept.internals.target_id or "",
            more_ms=more_ms,
            hold_ms=hold_ms,
            restore=kept.sandbox if restarted else None,
        )
        if restarted:
            await kept.expect_incarnation(seen)
        return reading


async def pause(kept: LiveSandbox, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await kept.stirred.wait()
    kept.stirred.clear()


async def _judge(kept: LiveSandbox, pool: RunnerPool, occupancy: RunIndex, rescue: Rescue) -> None:
    """Marks it for removal if its time is up and nothing keeps it."""
    in_use = kept.state is SandboxState.UNREACHABLE  # for all that is known
    if kept.state is SandboxState.RUNNING:
        try:
            reading = await read_deadline(kept, pool, hold_ms=HOLD_MS if occupancy.keeps(kept.id) else 0)
            await kept.adopt_times(reading.applied(kept.sandbox))
            in_use = reading.others_running
        except HostFailed:
            in_use = _until(kept.sandbox.expires_at) > -DOUBT_SECONDS
    sandbox = kept.sandbox
    if _until(sandbox.max_expires_at) <= 0:
        longest = round((sandbox.max_expires_at - sandbox.created_at).total_seconds(), 1)
        await kept.doom(
            SandboxState.EXPIRED, f"it reached its maximum age of {format_duration(int(longest * 1000))}"
        )
    elif _until(sandbox.expires_at) <= 0:
        await rescue.note_runs()
        if in_use or occupancy.keeps(kept.id) or not await rescue.save_or_extend():
            return
        if not occupancy.keeps(kept.id):  # a run may have come during the snapshot
            await kept.doom(SandboxState.EXPIRED, TIME_UP)


async def _recall_extension(kept: LiveSandbox) -> None:
    """Another machine may have extended it, which a first process forgets when it stops."""
    recalled = await kept.host.sandboxes.read_record(kept.internals.target_id or "")
    if recalled and recalled.expires_at > kept.sandbox.expires_at:
        await kept.adopt_times(replace(kept.sandbox, expires_at=recalled.expires_at))


def _until(moment: datetime) -> float:
    return (moment - datetime.now(UTC)).total_seconds()
