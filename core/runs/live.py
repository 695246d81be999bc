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
from runwatch.core.store.audit import AuditEvent
from runwatch.core.store.database import Database
from runwatch.core.store.run_state import Execution, RunState, StopCause, StopRequest

CLOCK_TOLERANCE = timedelta(milliseconds=10)

logger = logging.getLogger(__name__)


class LiveRun:
    """A run's record, recovery state and output, with a way to wait for any of them to change.

    The record can be changed in three ways. `show` changes it in memory only, `save` stores it if the disk
    allows, and `commit` changes nothing unless it is stored.
    """

    def __init__(
        self,
        run: Run,
        spec: RunSpec,
        state: RunState,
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
        self.state = state
        self.secrets = secrets
        self.blocked = False  # it is queued behind something slow: other runs, or the pull of an image
        self.abandoned: str | None = None  # why the supervisor is to stop following it
        self.revision = 0  # counts the changes to the record, apart from those that output makes
        self.passthrough = Passthrough(state.client.attached, self.client_may_return, self.notify)
        self.recorder = OutputRecorder(log, spec, log_limit, self.passthrough, self.notify)
        self._run = run
        self._database = database
        self._on_change = on_change
        self._changed = asyncio.Event()

    @property
    def run(self) -> Run:
        """The run's record as it is now, with the progress of its output."""
        output = self.recorder.state
        return replace(
            self._run,
            stdout_bytes=output.streams[Stream.STDOUT].offset,
            stderr_bytes=output.streams[Stream.STDERR].offset,
            stdout_masks=output.stdout_masks,
            missing_bytes=output.missing,
            unknown_gap=output.unknown_gap,
            truncated=output.truncated,
            last_seq=self.recorder.log.count - 1,
            last_output_at=self.recorder.last_output_at or self._run.last_output_at,
        )

    @property
    def status(self) -> Status:
        return self._run.status

    @property
    def missing_guarantees(self) -> tuple[Guarantee, ...]:
        return self._run.missing_guarantees

    @property
    def target_id(self) -> str:
        """The id of the run's target. It is empty until a sandbox that is made for the run exists."""
        return self.state.location.target_id

    @property
    def endpoint(self) -> Endpoint:
        return self.state.location.endpoint

    @property
    def owns_sandbox(self) -> bool:
        """Whether its sandbox is made for this run alone, and removed after it."""
        return self.state.location.owns_sandbox

    @property
    def dispatched(self) -> bool:
        """Whether the command may have started."""
        return self.state.execution is not None

    @property
    def command_ended(self) -> bool:
        """Whether the command's ending is known, while the run still waits for its sandbox."""
        return self.state.outcome is not None

    @property
    def stop_cause(self) -> StopCause | None:
        return self.state.stop.cause if self.state.stop else None

    @property
    def secret_names(self) -> tuple[str, ...]:
        """The names of its own secrets and its sandbox's."""
        return (*self.spec.secret_names, *self.state.variables.secret_names)

    def client_may_return(self) -> bool:
        """Return whether the process that started the run could still reconnect to read or write."""
        return not self.state.stop and is_process_alive(self.state.client.identity)

    # Waiting for changes

    def notify(self) -> None:
        """Wake whatever waits in `until`, and tell the manager's watchers."""
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        self._on_change(self)

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait until the condition is true. It is checked again after each `notify`."""
        while not condition():
            await self._changed.wait()

    # The steps of its life, in order

    def set_target(self, target_id: str) -> None:
        """Name the sandbox that was made for the run. That is stored when the command is dispatched."""
        self.update_state(location=replace(self.state.location, target_id=target_id))

    async def dispatch(self, execution: Execution) -> None:
        """Store how to find the command again. It must not be started unless this succeeds."""
        self.update_state(execution=execution)
        run, state = self.run, self.state
        await self._database.write(lambda connection: runs.update(connection, run, state))

    async def mark_running(
        self, time: datetime | None = None, *, leader: int | None = None, leader_birth: str | None = None
    ) -> None:
        """Note that the command has started, and as which process. Only the first call has an effect."""
        if self.status is Status.RUNNING:
            return
        if leader is not None and (execution := self.state.execution):
            self.update_state(execution=replace(execution, leader=leader, leader_birth=leader_birth))
        await self.save(
            durable=False, status=Status.RUNNING, started_at=time or datetime.now(UTC), reason=None
        )

    async def request_stop(self, cause: StopCause, reason: str, event: AuditEvent | None = None) -> None:
        """Ask for the command to be stopped. The run's own task carries that out."""
        if not self.state.stop:
            self.update_state(stop=StopRequest(cause, reason))
        await self.save(event, stopping=True)
        self.notify()

    def abandon(self, reason: str) -> None:
        """Make the run end without waiting for its command, which is left as it is."""
        self.abandoned = reason
        self.notify()

    async def finish(self, ending: Ending) -> None:
        """Give the run its final status, and return once that is on the disk, however long it takes."""
        await self.recorder.finish()
        started_at, finished_at = self._final_times(ending)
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
        while not await self._store_ending(run):
            self._publish(run)  # a full disk must not keep the ending from those who wait for it
            await asyncio.sleep(1)
        self._publish(run)
        self.recorder.delete_overflow_file()

    # Changing the record and the state

    def update_state(self, **changes: Any) -> None:
        """Change the recovery state in memory. The next write of the record stores it."""
        self.state = replace(self.state, **changes)

    def show(self, **changes: Any) -> None:
        """Change the record in memory only. This is for what a later supervisor would find out again."""
        if (run := replace(self._run, **changes)) != self._run and not self.status.finished:
            self._publish(run)

    def add_missing_guarantees(self, *guarantees: Guarantee) -> None:
        self.show(missing_guarantees=tuple(dict.fromkeys([*self._run.missing_guarantees, *guarantees])))

    async def save(self, event: AuditEvent | None = None, *, durable: bool = True, **changes: Any) -> None:
        """Change the record, and store it if possible. This is for what has happened already."""
        self.update_state(client=replace(self.state.client, attached=self.passthrough.wanted))
        write = self._prepare_write(event, changes)
        try:
            await self._database.write(write, durable=durable, urgent=True)
        except StorageFailed as error:
            logger.warning("run %s: %s", self.id, error)
        self.show(**changes)

    async def commit(self, event: AuditEvent, **changes: Any) -> None:
        """Change the record only if it can be stored with its audit entry, or else raise StorageFailed."""
        await self._database.write(self._prepare_write(event, changes))
        self.show(**changes)

    def _prepare_write(
        self, event: AuditEvent | None, changes: Mapping[str, Any]
    ) -> Callable[[sqlite3.Connection], None]:
        """Return a transaction that stores the run as it is now, with these changes."""
        run, state = replace(self.run, **changes), self.state

        def write(connection: sqlite3.Connection) -> None:
            runs.update(connection, run, state)
            if event:
                audit.append(connection, event)

        return write

    def _publish(self, run: Run) -> None:
        self._run = run
        self.revision += 1
        self.notify()

    def _final_times(self, ending: Ending) -> tuple[datetime | None, datetime]:
        """Return when the command started, if it did, and when it ended."""
        created_at = self._run.created_at
        started_at = None if ending.status in (Status.NOT_STARTED, Status.DENIED) else self._run.started_at
        finished_at = max(ending.time or datetime.now(UTC), started_at or created_at)
        if started_at and ending.elapsed is not None:
            # Both are times at which the news reached us. If one came late, the target's clock shows it.
            excess = finished_at - started_at - ending.elapsed
            if excess > CLOCK_TOLERANCE:
                finished_at -= excess
            elif excess < -CLOCK_TOLERANCE:
                started_at = max(started_at + excess, created_at)
        return started_at, finished_at

    async def _store_ending(self, run: Run) -> bool:
        """Store the final record with its audit entry, and return whether that worked."""

        def write(connection: sqlite3.Connection) -> None:
            if runs.update(connection, run, self.state, self.recorder.size):
                audit.append(connection, Caller.run_end_event(run))

        try:
            await self._database.write(write, urgent=True)
        except StorageFailed as error:
            logger.warning("run %s: %s", self.id, error)
            return False
        return True


def process_identity(pid: int) -> str | None:
    """Return a text that identifies a process of this machine, or None if it has ended.

    It is `PID:START-TIME`, which rules out a reused id. Where there is no /proc, the start time is left out.
    """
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
    """Return whether the process that `process_identity` described is still running."""
    return identity is not None and process_identity(int(identity.partition(":")[0])) == identity
