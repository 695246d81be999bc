"""A sandbox's life: create it, watch its deadline, save the work of runs that outlived it, and remove it.

Every step can be done twice, so a later supervisor simply goes on from the stored record. While no supervisor
runs, the sandbox's first process stops it at its deadline.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping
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
from runwatch.core.sandboxes.deadline import Deadline, LacksTools, NoAnswer, query_deadline
from runwatch.core.sandboxes.live import TIME_UP, LiveSandbox, RunIndex
from runwatch.core.sandboxes.snapshots import SnapshotManager
from runwatch.core.store.database import Database
from runwatch.core.store.runs import set_snapshot
from runwatch.core.tasks import background_tasks

POLL_SECONDS = 30
NEAR_SECONDS = 5  # the deadline is checked this long before it is due, and this often afterwards
HOLD_MS = 20_000  # keeps it for the runs that its first process can't see: queued ones, or with no runner
DOUBT_SECONDS = 10  # the extra time for a sandbox that can't say whether it was extended from elsewhere
FIREWALL_SECONDS = 10  # between checks of the server's addresses
RESCUE_LIFETIME = timedelta(days=1)  # of the snapshot that saves the work of overdue runs
SNAPSHOT_WAIT_SECONDS = 300  # how long a removal waits for a snapshot that is being taken
STRAGGLER_SECONDS = 3  # an engine may go on creating a container after the request was cut off
RETRY_FACTOR = 3.75  # stretches the usual backoff, so that a failing removal is retried every 15 s in the end

logger = logging.getLogger(__name__)


class _RemovalBegun(Exception):
    """Interrupts the creation of a sandbox that is no longer wanted."""


class Lifecycle:
    """Takes one sandbox from its record to its removal, from wherever the last supervisor left it.

    `proven` holds the kinds of sandbox that have started well, and is shared by all lifecycles. `creator_env`
    is the creator's whole environment, for a registry's credential helper, and is never stored.
    """

    def __init__(
        self,
        live: LiveSandbox,
        runs: RunIndex,
        snapshots: SnapshotManager,
        database: Database,
        pool: RunnerPool,
        proven: deque[object],
        *,
        creator_env: Mapping[str, str],
        recovered: bool,
    ) -> None:
        self._live, self._runs, self._snapshots = live, runs, snapshots
        self._database, self._pool, self._proven = database, pool, proven
        self._creator_env, self._recovered = creator_env, recovered
        self._caller = Caller.on_behalf_of(live.sandbox)
        self._touched_host = recovered  # its host may hold something of it
        self._may_straggle = recovered and not live.target_id  # its host may still be creating it

    async def run(self) -> None:
        """Create the sandbox, watch it, and remove it. Return once it is gone."""
        live = self._live
        try:
            if live.state is SandboxState.CREATING:
                with suppress(_RemovalBegun):
                    await self._create()
            async with background_tasks(self._keep_firewall_current()):
                await self._watch()
        except Exception as error:
            live.failure = self._explain(error)
            await live.begin_removal(SandboxState.FAILED, live.failure.message)
        await self._end()

    # 1. Creating it

    async def _create(self) -> None:
        """Pull the image and start the sandbox."""
        live, stored = self._live, self._live.internals.caller_env
        environment = replace(stored, env={**self._creator_env, **stored.env})
        self._creator_env = {}
        for delay in backoff():
            try:
                async with background_tasks(self._raise_on_removal()):
                    await live.until(lambda: live.may_create)
                    image_id = await live.host.sandboxes.prepare(live.sandbox, environment, live.show_pull)
                live.show_pull(None)
                await self._start(image_id)
                return
            except HostUnreachable as error:
                self._may_straggle |= self._touched_host
                # Whoever asked is told at once. After a restart nobody may be there, so it is tried again.
                if not self._recovered or datetime.now(UTC) > live.sandbox.expires_at:
                    raise
                live.show(reason=error.message)
                await asyncio.sleep(delay)

    async def _start(self, image_id: str | None) -> None:
        """Create the container. It counts as running once a command has worked in one of its kind."""
        live, sandbox = self._live, self._live.sandbox
        kind = (live.internals.endpoint, image_id, sandbox.memory_bytes, sandbox.processes, sandbox.volumes)
        self._touched_host = True
        # A removal must not interrupt this request, because the host would go on with it unseen.
        target_id = await live.host.sandboxes.create(sandbox)
        async with background_tasks(self._raise_on_removal()):
            await live.host.sandboxes.await_start(sandbox, target_id, lambda why: live.show(reason=why))
        if kind in self._proven and not self._recovered:
            await self._mark_running(target_id, datetime.now(UTC))
            await self._pool.warm(ExecTarget(live.host, target_id))
            return
        deadline = await self._try_command(target_id)
        if image_id:
            self._proven.append(kind)
        max_age = sandbox.max_expires_at - sandbox.created_at
        await self._mark_running(target_id, deadline.max_expires_at - max_age)

    async def _try_command(self, target_id: str) -> Deadline:
        """Read the deadline of a new sandbox, and explain why if no command works there."""
        live = self._live
        try:
            return await query_deadline(self._pool, live.host, target_id)
        except NoAnswer as error:
            inspection = await live.host.inspect(target_id)
            running = inspection and inspection.state is TargetState.RUNNING
            if running and not isinstance(error, LacksTools):
                raise HostFailed(f"the sandbox started, but {error.message}; check its limits") from None
            if snapshot := live.sandbox.snapshot:
                raise InvalidInput(
                    f"the sandbox stopped at once, as its snapshot has no working /bin/sh or sleep;"
                    f" remove it with `runwatch sandbox snapshots rm {snapshot}`",
                    field="snapshot",
                ) from None
            raise InvalidInput(
                f"the sandbox stopped at once; '{live.sandbox.image}' must have /bin/sh and sleep,"
                " and be built for this host's architecture",
                field="image",
            ) from None

    async def _mark_running(self, target_id: str, started_at: datetime) -> None:
        """Store that it runs. Its lifetime counts from its start, however long the image took."""
        live, sandbox = self._live, self._live.sandbox
        self._may_straggle = False
        delay = started_at - sandbox.created_at
        live.internals = replace(live.internals, target_id=target_id)
        await live.save_then_show(
            state=SandboxState.RUNNING,
            reason=None,
            created_at=started_at,
            expires_at=sandbox.expires_at + delay,
            max_expires_at=sandbox.max_expires_at + delay,
        )

    async def _raise_on_removal(self) -> None:
        await self._live.until(lambda: self._live.end_state)
        raise _RemovalBegun

    # 2. Watching it

    async def _watch(self) -> None:
        """Follow its state until its removal begins, whether by its deadline or by a request."""
        live = self._live
        while not live.end_state:
            ended = {run.id for run in self._runs.unfinished(live.id) if run.command_ended}
            await live.refresh()
            is_near = _seconds_until(live.sandbox.expires_at) <= NEAR_SECONDS
            if (live.restarted or is_near) and not live.end_state:
                await self._check_deadline()
            if ended:  # they wait to learn whether their sandbox ends with them
                live.checked_runs = ended
                live.notify()
            if not live.end_state:
                await live.sleep(self._seconds_to_next_check())

    def _seconds_to_next_check(self) -> float:
        sandbox = self._live.sandbox
        left = _seconds_until(sandbox.expires_at)
        if left > NEAR_SECONDS:
            left -= NEAR_SECONDS
        elif left <= 0:
            left = NEAR_SECONDS
        return max(0.01, min(left, _seconds_until(sandbox.max_expires_at), POLL_SECONDS))

    async def _check_deadline(self) -> None:
        """Begin its removal if it has reached its maximum age, or its deadline with no run that needs it."""
        live = self._live
        used_elsewhere = live.state is SandboxState.UNREACHABLE  # for all that is known
        if live.state is SandboxState.RUNNING:
            try:
                deadline = await live.query_deadline(hold_ms=HOLD_MS if self._runs.is_needed(live.id) else 0)
                await live.update_deadline(deadline.apply_to(live.sandbox))
                used_elsewhere = deadline.others_running
            except HostFailed:
                used_elsewhere = _seconds_until(live.sandbox.expires_at) > -DOUBT_SECONDS
        sandbox = live.sandbox
        if _seconds_until(sandbox.max_expires_at) <= 0:
            seconds = round((sandbox.max_expires_at - sandbox.created_at).total_seconds(), 1)
            reason = f"it reached its maximum age of {format_duration(int(seconds * 1000))}"
            await live.begin_removal(SandboxState.EXPIRED, reason)
        elif _seconds_until(sandbox.expires_at) <= 0:
            await self._note_overdue_runs()
            if used_elsewhere or self._runs.is_needed(live.id) or not await self._rescue_or_extend():
                return
            if not self._runs.is_needed(live.id):  # a run may have come during the snapshot
                await live.begin_removal(SandboxState.EXPIRED, TIME_UP)

    async def _keep_firewall_current(self) -> None:
        """Keep a public network closed to the addresses that the server gains meanwhile."""
        live = self._live
        while live.sandbox.public_only:
            await live.until(lambda: live.state is SandboxState.RUNNING and not live.end_state)
            try:
                await live.host.sandboxes.update_firewall(live.sandbox)
            except RunwatchError as error:  # its present rules stay in force
                logger.warning("the firewall of sandbox %s was not updated: %s", live.id, error)
            await asyncio.sleep(FIREWALL_SECONDS)

    # 3. Rescuing the work of runs that outlived the deadline, since nobody could fetch it in time

    async def _note_overdue_runs(self) -> None:
        """Count the runs that have started, and are still unfinished, as having outlived the deadline."""
        started = (run for run in self._runs.unfinished(self._live.id) if run.dispatched)
        # A snapshot run whose command has ended may have its own snapshot by now.
        await self._live.add_overdue_runs(
            run.id for run in started if not (run.owns_sandbox and run.command_ended)
        )

    async def _rescue_or_extend(self) -> bool:
        """Return whether the sandbox may go. If its work can't be saved, keep it to its maximum age."""
        live = self._live
        try:
            await self._rescue()
        except HostUnreachable:
            return False
        except RunwatchError as error:
            note = live.rescue_note = f"it is kept to its maximum age, as it can't be saved: {error.message}"
            await live.update_deadline(replace(live.sandbox, expires_at=live.sandbox.max_expires_at))
            await live.distrust_deadline()
            await live.save(self._caller.event("sandbox.extend", target=live.sandbox.target, detail=note))
            live.wake()
            return False
        return True

    async def _rescue_before_removal(self) -> None:
        """Try a last time to save the work. Raise HostUnreachable, so that the removal waits too."""
        try:
            await self._rescue()
        except HostUnreachable:
            raise
        except RunwatchError as error:
            self._live.rescue_note = f"its files could not be saved: {error.message}"

    async def _rescue(self) -> None:
        """Take a snapshot if any run is overdue, and name it in those runs' records."""
        live = self._live
        if not (run_ids := live.internals.overdue_runs):
            return
        snapshot = await self._snapshot_after(run_ids[-1])
        await self._database.write(lambda db: set_snapshot(db, run_ids, snapshot.id), urgent=True)
        for run in self._runs.unfinished(live.id):
            if run.id in run_ids:
                run.show(snapshot=snapshot.id)
        live.rescue_note = (
            f"its files are kept for a day, and `runwatch sandbox create --from {snapshot.id}` has them"
        )

    async def _snapshot_after(self, run_id: str) -> Snapshot:
        """Take the snapshot that follows a run, unless an earlier try or supervisor has taken it."""
        live, sandbox = self._live, self._live.sandbox
        if snapshot := await self._snapshots.of_run(sandbox.workspace, run_id):
            return snapshot
        if Capability.SNAPSHOTS not in live.host.capabilities:
            raise Unsupported(f"'{live.host.name}' has no snapshots")
        event = self._caller.event("snapshot.take", target=sandbox.target, run_id=run_id)
        async with refusals_recorded(self._database, event):
            expires_at = datetime.now(UTC) + RESCUE_LIFETIME
            return await self._snapshots.take(
                self._caller, live.host, sandbox, live.target_id, run_id, expires_at=expires_at
            )

    # 4. Removing it

    async def _end(self) -> None:
        """Cancel its runs, remove it from its host, and store that it is gone."""
        live = self._live
        # Whoever began the removal may still be storing that, and this write queues behind theirs. If the
        # host were asked first, a crash could leave a half-removed sandbox that is listed as usable.
        await live.save_then_show()
        expired = live.end_state is SandboxState.EXPIRED
        if expired:
            await self._note_overdue_runs()
        # If it could not be created, the snapshot run that waits for it reports that itself.
        if live.target_id or live.end_state is not SandboxState.FAILED:
            await self._runs.cancel(live.id, f"its sandbox is gone: {live.sandbox.reason}")
        if self._touched_host:
            await self._remove()
        if expired and live.internals.overdue_runs and live.rescue_note:
            live.sandbox = replace(live.sandbox, reason=f"{live.sandbox.reason}; {live.rescue_note}")
        target, detail = live.sandbox.target, f"{live.id}: {live.sandbox.reason}"
        await live.mark_gone(
            self._caller.event("sandbox.end", str(live.end_state), target=target, detail=detail)
        )

    async def _remove(self) -> None:
        """Remove it from its host. Keep trying until its maximum age, when it has stopped by itself."""
        live = self._live
        for delay in backoff():
            try:
                await self._wait_for_work()
                if live.end_state is SandboxState.EXPIRED:
                    await self._rescue_before_removal()
                await live.host.sandboxes.remove(live.sandbox, unused=not live.target_id)
                if not self._may_straggle:
                    return
                self._may_straggle, delay = False, STRAGGLER_SECONDS
            except Exception as failure:
                error = self._explain(failure)
                if datetime.now(UTC) > live.sandbox.max_expires_at:
                    reason = f"{live.sandbox.reason}, but its removal was never confirmed: {error.message}"
                    live.sandbox = replace(live.sandbox, reason=reason)
                    return
                live.removal_error = error
                live.notify()
                delay *= RETRY_FACTOR
            await live.sleep(delay)

    async def _wait_for_work(self) -> None:
        """Wait for a snapshot that is being taken, and for the runs to end.

        This is repeated at each try, because what runs wrote during an outage can only be fetched after it.
        """
        live = self._live
        with suppress(TimeoutError):
            async with asyncio.timeout(SNAPSHOT_WAIT_SECONDS):
                await self._snapshots.wait_until_taken(live.id)
        if live.target_id and self._runs.in_progress(live.id):
            inspection = await live.host.inspect(live.target_id)
            if inspection and inspection.state is TargetState.RUNNING:
                await self._runs.wait_for_endings(live.id)

    def _explain(self, error: Exception) -> RunwatchError:
        """Return an error that a user can be shown. Log one that comes from a bug."""
        if isinstance(error, RunwatchError):
            return error
        logger.error("sandbox %s", self._live.id, exc_info=error)
        return RunwatchError(f"runwatch failed while keeping it ({error!r}); see supervisor.log")


def _seconds_until(moment: datetime) -> float:
    return (moment - datetime.now(UTC)).total_seconds()
