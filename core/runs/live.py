"""An unfinished run, as the supervisor holds it. Its record changes here and nowhere else."""

import asyncio
import logging
import os
import sqlite3
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runwatch.core.access import Caller
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Guarantee, Run, RunSpec, Status
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.output import OutputRecorder, Passthrough
from runwatch.core.store import audit, runs
from runwatch.core.store.database import Database
from runwatch.core.store.runs import RunState, StopCause

CLOCK_STEP = timedelta(milliseconds=10)

logger = logging.getLogger(__name__)


class LiveRun:
    def __init__(
        self,
        run: Run,
        spec: RunSpec,
        placement: RunState,
        secrets: Mapping[str, str],
        *,
        database: Database,
        log: LogWriter,
        log_limit: int,
        on_change: Callable[["LiveRun"], None],
    ) -> None:
        self.id = run.id
        self.principal, self.workspace, self.sandbox = run.principal, run.workspace, run.sandbox
        self.spec = spec
        self.placement = placement
        self.secrets = secrets
        self.blocked = False  # it is waiting for a slot
        self.abandoned: str | None = None
        self.revision = 0  # counts the changes that are not just output
        self.spill = Passthrough(placement.attached, self.client_may_return, self.notify)
        self.recorder = OutputRecorder(log, spec, log_limit, self.spill, self.notify)
        self._run = run
        self._database = database
        self._on_change = on_change
        self._changed = asyncio.Event()

    @property
    def status(self) -> Status:
        return self._run.status

    @property
    def missing_guarantees(self) -> tuple[Guarantee, ...]:
        return self._run.missing_guarantees

    @property
    def run(self) -> Run:
        state = self.recorder.state
        return replace(
            self._run,
            stdout_bytes=state.tracks[Stream.STDOUT].offset,
            stderr_bytes=state.tracks[Stream.STDERR].offset,
            stdout_masks=state.stdout_masks,
            missing_bytes=state.missing,
            unknown_gap=state.unknown_gap,
            truncated=state.truncated,
            last_seq=self.recorder.log.count - 1,
            last_output_at=self.recorder.last_output_at or self._run.last_output_at,
        )

    @property
    def target_id(self) -> str:
        """The id of the run's target. It is empty until a sandbox that is made for the run exists."""
        return self.placement.target_id

    @property
    def endpoint(self) -> Endpoint:
        return self.placement.endpoint

    @property
    def owns_sandbox(self) -> bool:
        """Whether its sandbox is made for this run alone, and removed after it."""
        return self.placement.staged

    @property
    def dispatched(self) -> bool:
        """Whether the command may have started."""
        return self.placement.mode is not None

    @property
    def command_ended(self) -> bool:
        """Whether the command's ending is stored, while the run still waits for its sandbox."""
        return self.placement.outcome is not None

    @property
    def stop_cause(self) -> StopCause | None:
        return self.placement.stop_cause

    def set_target(self, target_id: str) -> None:
        """Name the sandbox that was made for the run. That is stored when the command is dispatched."""
        self.placement = replace(self.placement, target_id=target_id)

    def client_may_return(self) -> bool:
        return not self.placement.stop_cause and is_process_alive(self.placement.client)

    def notify(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        self._on_change(self)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    def show(self, **changes: Any) -> None:
        """For what a later supervisor would find out again."""
        if (run := replace(self._run, **changes)) != self._run and not self.status.finished:
            self._run = run
            self.revision += 1
            self.notify()

    def lacks(self, *guarantees: Guarantee) -> None:
        self.show(missing_guarantees=tuple(dict.fromkeys([*self._run.missing_guarantees, *guarantees])))

    async def place(self, **changes: Any) -> None:
        self.placement = replace(self.placement, **changes)
        run, placement = self.run, self.placement
        await self._database.write(lambda connection: runs.update(connection, run, placement))

    async def commit(self, event: audit.AuditEvent, **changes: Any) -> None:
        """For what must not happen unless it is stored, with its audit entry."""
        run, placement = replace(self.run, **changes), self.placement

        def write(connection: sqlite3.Connection) -> None:
            runs.update(connection, run, placement)
            audit.append(connection, event)

        await self._database.write(write)
        self.show(**changes)

    async def save(
        self, event: audit.AuditEvent | None = None, *, durable: bool = True, **changes: Any
    ) -> None:
        """For what has happened already, and so must not fail for want of a disk."""
        self.placement = replace(self.placement, attached=self.spill.wanted)
        run, placement = replace(self.run, **changes), self.placement

        def write(connection: sqlite3.Connection) -> None:
            runs.update(connection, run, placement)
            if event:
                audit.append(connection, event)

        try:
            await self._database.write(write, durable=durable, urgent=True)
        except StorageFailed as error:
            logger.warning("run %s: %s", self.id, error)
        self.show(**changes)

    async def started(self, time: datetime | None = None, **placed: Any) -> None:
        if self.status is not Status.RUNNING:
            self.placement = replace(self.placement, **placed)
            await self.save(
                durable=False, status=Status.RUNNING, started_at=time or datetime.now(UTC), reason=None
            )

    async def request_stop(
        self, cause: StopCause, reason: str, event: audit.AuditEvent | None = None
    ) -> None:
        if not self.placement.stop_cause:
            self.placement = replace(self.placement, stop_cause=cause, stop_reason=reason)
        await self.save(event, stopping=True)
        self.notify()

    async def finish(self, ending: Ending) -> None:
        """Returns once the ending is on the disk, however long that takes."""
        await self.recorder.finish()
        now = datetime.now(UTC)
        started_at = None if ending.status in (Status.NOT_STARTED, Status.DENIED) else self._run.started_at
        finished_at = max(ending.time or now, started_at or self._run.created_at)
        if started_at and ending.elapsed is not None:
            # These are the times at which the news arrived. Where one came late, the target's clock shows it.
            late = finished_at - started_at - ending.elapsed
            if late > CLOCK_STEP:
                finished_at -= late
            elif late < -CLOCK_STEP:
                started_at = max(started_at + late, self._run.created_at)
        run = replace(
            self.run,
            status=ending.status,
            reason=ending.reason and ending.reason.encode(errors="replace").decode(),
            exit_code=ending.exit_code,
            started_at=started_at,
            finished_at=finished_at,
            duration_ms=round((finished_at - started_at).total_seconds() * 1000) if started_at else None,
            connected=True,
            stopping=False,
        )
        self.secrets = {}
        while not await self._commit_ending(run):
            self._publish(run)
            await asyncio.sleep(1)
        self._publish(run)
        self.recorder.forget_state()

    def _publish(self, run: Run) -> None:
        self._run = run
        self.revision += 1
        self.notify()

    async def _commit_ending(self, run: Run) -> bool:
        def write(connection: sqlite3.Connection) -> None:
            if runs.update(connection, run, self.placement, self.recorder.size):
                audit.append(connection, Caller.run_end_event(run))

        try:
            await self._database.write(write, urgent=True)
        except StorageFailed as error:
            logger.warning("run %s: %s", self.id, error)
            return False
        return True


def process_identity(pid: int) -> str | None:
    """None once it has ended. Its start time, where there is a /proc, rules out a reused id."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        if pid <= 0 or Path("/proc/self").exists():
            return None
    else:
        return None if state == b"Z" else f"{pid}:{int(fields[18])}"
    try:
        os.kill(pid, 0)
    except OSError:
        return None
    return f"{pid}:"


def is_process_alive(identity: str | None) -> bool:
    return identity is not None and process_identity(int(identity.partition(":")[0])) == identity
