"""The state of a sandbox that this supervisor is responsible for, and of the runs in it."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.model.errors import HostFailed, RunwatchError, StorageFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import PullProgress, Sandbox, SandboxState
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runs.live import LiveRun
from runwatch.core.sandboxes.deadline import Deadline, query_deadline
from runwatch.core.store import audit, sandboxes
from runwatch.core.store.audit import AuditEvent
from runwatch.core.store.database import Database
from runwatch.core.store.run_state import StopCause
from runwatch.core.store.sandboxes import SandboxInternals

TIME_UP = "its time was up"
STOP_SECONDS = 10  # how long a removal waits for cancelled runs, beyond their own grace
LONGEST_GRACE_SECONDS = 20

_STARTED = {TargetState.RUNNING: SandboxState.RUNNING, TargetState.PAUSED: SandboxState.PAUSED}

logger = logging.getLogger(__name__)


def state_of(state: TargetState) -> SandboxState:
    """Return the state of a sandbox whose container is in this one."""
    return _STARTED.get(state, SandboxState.STOPPED)


class LiveSandbox:
    """A sandbox that is not gone yet. It holds and stores the record, and lets others wait for changes."""

    def __init__(
        self,
        sandbox: Sandbox,
        internals: SandboxInternals,
        host: Host,
        secrets: Mapping[str, str] | None,
        database: Database,
        pool: RunnerPool,
        on_change: Callable[[], None],
    ) -> None:
        self.id = sandbox.id
        self.sandbox, self.internals, self.host = sandbox, internals, host
        self.secrets = secrets  # None if someone deleted them from the state folder
        self.may_create = not internals.for_run  # a snapshot run's sandbox waits for that run's turn
        self.pull: PullProgress | None = None
        self.lock = asyncio.Lock()  # held while it is started again, and while its deadline is moved
        self.checked_runs: set[str] = set()  # the runs that had ended before its deadline was last checked
        self.rescue_note: str | None = None  # what became of the work of the runs that outlived it
        self.failure: RunwatchError | None = None  # why it could not be created
        self.removal_error: RunwatchError | None = None  # why it is not removed yet
        self._database, self._pool, self._on_change = database, pool, on_change
        self._seen_incarnation: str | None = None
        self._changed = asyncio.Event()
        self._woken = asyncio.Event()

    @property
    def state(self) -> SandboxState:
        return self.sandbox.state

    @property
    def end_state(self) -> SandboxState | None:
        """The state that it will have once it is removed, or None while its removal has not begun."""
        return self.internals.end_state

    @property
    def target_id(self) -> str:
        """Its container's id, which is empty until it has started."""
        return self.internals.target_id or ""

    @property
    def progress(self) -> object:
        """A value that changes with each step of its creation."""
        return self.state, self.pull, self.sandbox.reason

    @property
    def restarted(self) -> bool:
        """Whether it has a new first process, which has not been given the deadline yet."""
        trusted = self.internals.incarnation in (None, self._seen_incarnation)
        return not trusted and self.state is SandboxState.RUNNING

    @property
    def settled(self) -> bool:
        """Whether waiting is over: it is neither being created, nor at the first try of its removal."""
        return self.state not in (SandboxState.CREATING, SandboxState.REMOVING) or bool(self.removal_error)

    # Waiting

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait until a condition holds. It is tested again at each `notify`."""
        while not condition():
            await self._changed.wait()

    def notify(self) -> None:
        """Wake whoever waits in `until`, and tell the manager's watchers."""
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        self._on_change()

    async def sleep(self, seconds: float) -> None:
        """Pause its lifecycle for that long, or until `wake` is called."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
        self._woken.clear()

    def wake(self) -> None:
        """Have its lifecycle check it now."""
        self._woken.set()

    # Asking its host

    async def refresh(self) -> None:
        """Bring its state up to date with its container's, and begin its removal if that is gone for good."""
        if not self.target_id or self.end_state:
            return
        try:
            inspection = await self.host.inspect(self.target_id)
            stopped = not inspection or inspection.state not in _STARTED
            if inspection and stopped:
                await self._recover_extension()
        except HostFailed as error:
            self.show(state=SandboxState.UNREACHABLE, reason=error.message)
            return
        if stopped and self.sandbox.expires_at <= datetime.now(UTC):
            await self.begin_removal(SandboxState.EXPIRED, TIME_UP)
        elif stopped and (reason := self.host.end_reason(self.target_id)):
            await self.begin_removal(SandboxState.REMOVED, reason)
        elif not inspection:
            await self.begin_removal(SandboxState.REMOVED, "it was removed from elsewhere")
        elif stopped:
            self.show(
                state=SandboxState.STOPPED, reason="it keeps its files, and starts again at its next use"
            )
            await self.distrust_deadline()
        else:
            self._seen_incarnation = inspection.incarnation
            self.show(state=_STARTED[inspection.state], reason=None)
            if self.internals.incarnation is None:
                await self._trust_incarnation(inspection.incarnation)
            elif self.restarted:
                self.wake()

    async def query_deadline(self, *, more_ms: int = 0, hold_ms: int = 0) -> Deadline:
        """Read or move the deadline that its first process holds. A restarted one first gets the record's."""
        async with self.lock:
            seen, restarted = self._seen_incarnation, self.restarted
            if restarted:
                await self._recover_extension()
            deadline = await query_deadline(
                self._pool,
                self.host,
                self.target_id,
                more_ms=more_ms,
                hold_ms=hold_ms,
                restore=self.sandbox if restarted else None,
            )
            if restarted:
                await self._trust_incarnation(seen)
            return deadline

    async def _recover_extension(self) -> None:
        """Take over an extension that another machine made. A first process forgets that when it stops."""
        stored = await self.host.sandboxes.read_record(self.target_id)
        if stored and stored.expires_at > self.sandbox.expires_at:
            await self.update_deadline(replace(self.sandbox, expires_at=stored.expires_at))

    # Changing its record. Once its removal has begun, its state and reason stay as they are.

    def show(self, **changes: Any) -> None:
        """Change its record without storing that, which will do for what a later supervisor can find out."""
        if (sandbox := replace(self.sandbox, **changes)) != self.sandbox and not self.end_state:
            self.sandbox = sandbox
            self.notify()

    def show_pull(self, progress: PullProgress | None) -> None:
        if progress != self.pull:
            self.pull = progress
            self.notify()

    async def save(self, event: AuditEvent | None = None) -> None:
        """Store its record, with an audit entry if one is given."""
        await self._write(self.sandbox, self.internals, event, durable=True)

    async def save_then_show(self, **changes: Any) -> None:
        """Store a change before anyone sees it, so that what a client was told still holds after a crash."""
        sandbox = self.sandbox if self.end_state else replace(self.sandbox, **changes)
        await self._write(sandbox, self.internals, None, durable=False)
        self.show(**changes)

    async def update_deadline(self, times: Sandbox) -> None:
        """Take over the deadline and the maximum age of `times`. After an extension, no run is overdue."""
        before = self.sandbox
        self.show(expires_at=times.expires_at, max_expires_at=times.max_expires_at)
        if self.sandbox.expires_at > max(before.expires_at, datetime.now(UTC)):
            self.internals = replace(self.internals, overdue_runs=())
        if self.sandbox != before:
            await self.save()

    async def distrust_deadline(self) -> None:
        """Have its first process be given the record's deadline before it is next believed."""
        await self._trust_incarnation("")

    async def _trust_incarnation(self, incarnation: str | None) -> None:
        if incarnation != self.internals.incarnation:
            self.internals = replace(self.internals, incarnation=incarnation)
            await self.save_then_show()

    async def add_overdue_runs(self, run_ids: Iterable[str]) -> None:
        """Note runs that outlived the deadline, so that their work is saved before the removal."""
        if new := [run_id for run_id in run_ids if run_id not in self.internals.overdue_runs]:
            self.internals = replace(self.internals, overdue_runs=(*self.internals.overdue_runs, *new))
            await self.save()

    async def begin_removal(
        self, end_state: SandboxState, reason: str, event: AuditEvent | None = None
    ) -> None:
        """Commit to removing it, which its lifecycle then does. A repeat only prompts another try."""
        if not self.end_state:
            self.sandbox = replace(self.sandbox, state=SandboxState.REMOVING, reason=reason)
            self.internals = replace(self.internals, end_state=end_state)
        self.removal_error = None
        self.wake()
        await self.save(event)
        self.notify()

    async def mark_gone(self, event: AuditEvent) -> None:
        """Store its end state, and drop its variables and secrets."""
        sandbox = replace(self.sandbox, state=self.end_state)
        internals = replace(self.internals, env={}, proxies={}, caller_env=CallerEnvironment())
        await self._write(sandbox, internals, event, durable=True)
        self.sandbox, self.secrets = sandbox, {}
        self.notify()

    async def _write(
        self, sandbox: Sandbox, internals: SandboxInternals, event: AuditEvent | None, *, durable: bool
    ) -> None:
        """Store what has happened already. A failure is only logged, since that can't be undone."""

        def write(connection: sqlite3.Connection) -> None:
            sandboxes.update(connection, sandbox, internals)
            if event:
                audit.append(connection, event)

        try:
            await self._database.write(write, durable=durable, urgent=True)
        except StorageFailed as error:
            logger.warning("sandbox %s: %s", self.id, error)


class RunIndex:
    """Tracks the unfinished runs in each sandbox, including the sandboxes of other machines."""

    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._runs: dict[str, set[LiveRun]] = {}

    def update(self, run: LiveRun) -> None:
        """Add a run that is new, or drop one that has finished. Every change of every run comes here."""
        if not (sandbox_id := run.sandbox):
            return
        known = run in self._runs.get(sandbox_id, ())
        if not known and not run.status.finished:
            self._runs.setdefault(sandbox_id, set()).add(run)
        elif known and run.status.finished:
            self._runs[sandbox_id].remove(run)
            if not self._runs[sandbox_id]:
                del self._runs[sandbox_id]
        else:
            return
        self._on_change(sandbox_id)

    def unfinished(self, sandbox_id: str) -> list[LiveRun]:
        return list(self._runs.get(sandbox_id, ()))

    def in_progress(self, sandbox_id: str) -> list[LiveRun]:
        """Return the runs whose command has not ended yet."""
        return [run for run in self.unfinished(sandbox_id) if not run.command_ended]

    def is_needed(self, sandbox_id: str) -> bool:
        """Return whether a run still needs the sandbox. A snapshot run does until it has its snapshot."""
        return any(run.owns_sandbox or not run.command_ended for run in self.unfinished(sandbox_id))

    async def cancel(self, sandbox_id: str, reason: str) -> None:
        runs = self.in_progress(sandbox_id)
        await asyncio.gather(*(run.request_stop(StopCause.CANCEL, reason) for run in runs))

    async def wait_for_endings(self, sandbox_id: str) -> None:
        """Give cancelled runs time to end with all their output. The removal kills any that won't."""
        runs = self.in_progress(sandbox_id)
        grace = min(max((run.spec.grace_ms for run in runs), default=0) / 1000, LONGEST_GRACE_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(grace + STOP_SECONDS):
                for run in runs:
                    await _wait_for_ending(run)


async def _wait_for_ending(run: LiveRun) -> None:
    await run.until(lambda: run.status.finished or run.command_ended)
