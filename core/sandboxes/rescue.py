"""Saves the work of the runs that outlived their sandbox's deadline, which nobody could fetch in time."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from runwatch.core.access import Caller, refusals_recorded
from runwatch.core.model.errors import HostUnreachable, RunwatchError, Unsupported
from runwatch.core.model.hosts import Capability
from runwatch.core.model.sandboxes import Snapshot
from runwatch.core.sandboxes.kept import Kept
from runwatch.core.sandboxes.occupancy import Occupancy
from runwatch.core.sandboxes.snapshots import Snapshots
from runwatch.core.store import runs
from runwatch.core.store.database import Database

KEPT_FOR = timedelta(days=1)


class Rescue:
    def __init__(self, kept: Kept, occupancy: Occupancy, snapshots: Snapshots, database: Database) -> None:
        self._kept, self._occupancy, self._snapshots, self._database = kept, occupancy, snapshots, database
        sandbox = kept.sandbox
        self._caller = Caller(principal=sandbox.principal, workspace=sandbox.workspace, via="supervisor")

    async def note_runs(self) -> None:
        """Counts the runs that have started, and are still unfinished, as having outlived the sandbox."""
        started = (live for live in self._occupancy.runs(self._kept.id) if live.placement.mode)
        # One that the sandbox was made for may have its own snapshot by now.
        await self._kept.note_overdue(
            live.id for live in started if not (live.placement.staged and live.placement.outcome)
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
                self._caller.act("sandbox.extend", target=kept.sandbox.target, detail=kept.work_note)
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
        if not (run_ids := kept.plan.overdue_runs):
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
        act = self._caller.act("snapshot.take", target=sandbox.target, run_id=run_id)
        async with refusals_recorded(self._database, act):
            return await self._snapshots.take(
                self._caller,
                kept.host,
                sandbox,
                kept.plan.target_id or "",
                run_id,
                expires_at=datetime.now(UTC) + KEPT_FOR,
            )
