"""A sandbox that this supervisor answers for. Its record changes here and nowhere else."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.model.errors import RunwatchError, StorageFailed
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import PullProgress, Sandbox, SandboxState
from runwatch.core.runs.live import LiveRun
from runwatch.core.store import audit, sandboxes
from runwatch.core.store.database import Database
from runwatch.core.store.runs import StopCause
from runwatch.core.store.sandboxes import SandboxInternals

logger = logging.getLogger(__name__)


class LiveSandbox:
    def __init__(
        self,
        sandbox: Sandbox,
        plan: SandboxInternals,
        host: Host,
        secrets: Mapping[str, str] | None,
        database: Database,
        on_change: Callable[[], None],
    ) -> None:
        self.id = sandbox.id
        self.sandbox, self.internals, self.host = sandbox, plan, host
        self.secrets = secrets  # None if they were deleted from the state folder
        self.creators_variables: dict[str, str] = {}  # all of them, for a credential helper; never stored
        self.pull: PullProgress | None = None
        self.wanted = not plan.for_run  # whether its time to be made has come
        self.incarnation: str | None = None  # as last seen
        self.turn = asyncio.Lock()  # for starting it again, and for moving its deadline
        self.judged: set[str] = set()  # the runs that had ended when its time was last looked at
        self.work_note: str | None = None  # what became of the work of the runs that outlived it
        self.failure: RunwatchError | None = None  # why it could not be made
        self.obstacle: RunwatchError | None = None  # why it is not removed yet
        self.stirred = asyncio.Event()  # it should be looked at now
        self._database, self._on_change = database, on_change
        self._changed = asyncio.Event()

    @property
    def state(self) -> SandboxState:
        return self.sandbox.state

    @property
    def progress(self) -> object:
        """Changes with each step of its creation."""
        return self.state, self.pull, self.sandbox.reason

    @property
    def restarted(self) -> bool:
        """Says whether it has a new first process, which has not yet been given the deadline."""
        return (
            self.internals.incarnation not in (None, self.incarnation) and self.state is SandboxState.RUNNING
        )

    @property
    def settled(self) -> bool:
        """It is neither being made, nor at the first try of its removal."""
        return self.state not in (SandboxState.CREATING, SandboxState.REMOVING) or bool(self.obstacle)

    def notify(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        self._on_change()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    def show(self, **changes: Any) -> None:
        """For what a later supervisor would find out again."""
        if (sandbox := replace(self.sandbox, **changes)) != self.sandbox and not self.internals.end_state:
            self.sandbox = sandbox
            self.notify()

    async def announce(self, **changes: Any) -> None:
        """Saved before it is shown, so that whoever is told finds it so after a crash."""
        sandbox = self.sandbox if self.internals.end_state else replace(self.sandbox, **changes)
        await self._write(sandbox, self.internals, None, durable=False)
        self.show(**changes)

    def show_pull(self, progress: PullProgress | None) -> None:
        if progress != self.pull:
            self.pull = progress
            self.notify()

    async def adopt_times(self, sandbox: Sandbox) -> None:
        before = self.sandbox
        self.show(expires_at=sandbox.expires_at, max_expires_at=sandbox.max_expires_at)
        if self.sandbox.expires_at > max(before.expires_at, datetime.now(UTC)):
            self.internals = replace(self.internals, overdue_runs=())
        if self.sandbox != before:
            await self.save()

    async def expect_incarnation(self, incarnation: str | None) -> None:
        """Any other first process is given the record's deadline before it is believed."""
        if incarnation != self.internals.incarnation:
            self.internals = replace(self.internals, incarnation=incarnation)
            await self.announce()

    async def note_overdue(self, run_ids: Iterable[str]) -> None:
        if new := [run_id for run_id in run_ids if run_id not in self.internals.overdue_runs]:
            self.internals = replace(self.internals, overdue_runs=(*self.internals.overdue_runs, *new))
            await self.save()

    async def doom(self, fate: SandboxState, reason: str, event: audit.AuditEvent | None = None) -> None:
        """The first fate stands."""
        if not self.internals.end_state:
            self.sandbox = replace(self.sandbox, state=SandboxState.REMOVING, reason=reason)
            self.internals = replace(self.internals, end_state=fate)
        self.obstacle = None
        self.stirred.set()
        await self.save(event)
        self.notify()

    async def bury(self, event: audit.AuditEvent) -> None:
        sandbox = replace(self.sandbox, state=self.internals.end_state)
        await self._write(
            sandbox,
            replace(self.internals, env={}, proxies={}, ambient=CallerEnvironment()),
            event,
            durable=True,
        )
        self.sandbox, self.secrets = sandbox, {}
        self.notify()

    async def save(self, event: audit.AuditEvent | None = None) -> None:
        await self._write(self.sandbox, self.internals, event, durable=True)

    async def _write(
        self, sandbox: Sandbox, plan: SandboxInternals, event: audit.AuditEvent | None, *, durable: bool
    ) -> None:
        """For what has happened already, and so must not fail for want of a disk."""

        def write(connection: sqlite3.Connection) -> None:
            sandboxes.update(connection, sandbox, plan)
            if event:
                audit.append(connection, event)

        try:
            await self._database.write(write, durable=durable, urgent=True)
        except StorageFailed as error:
            logger.warning("sandbox %s: %s", self.id, error)


STOP_SECONDS = 10  # beyond the runs' own grace
LONGEST_GRACE_SECONDS = 20


class RunIndex:
    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._runs: dict[str, set[LiveRun]] = {}

    def notice(self, live: LiveRun) -> None:
        if not (sandbox := live.sandbox) or (live in self._runs.get(sandbox, ())) != live.status.finished:
            return
        self._runs[sandbox] = self._runs.get(sandbox, set()) ^ {live}
        if not self._runs[sandbox]:
            del self._runs[sandbox]
        self._on_change(sandbox)

    def count(self, sandbox_id: str) -> int:
        return len(self._runs.get(sandbox_id, ()))

    def keeps(self, sandbox_id: str) -> bool:
        """Says whether a run still needs it. One that it was made for does until it has its snapshot."""
        return any(live.owns_sandbox or not live.command_ended for live in self.runs(sandbox_id))

    def runs(self, sandbox_id: str) -> list[LiveRun]:
        return list(self._runs.get(sandbox_id, ()))

    async def clear(self, sandbox_id: str, reason: str) -> None:
        await self.cancel(sandbox_id, reason)
        await self.await_endings(sandbox_id)

    async def cancel(self, sandbox_id: str, reason: str) -> None:
        runs = self.under_way(sandbox_id)
        await asyncio.gather(*(live.request_stop(StopCause.CANCEL, reason) for live in runs))

    async def await_endings(self, sandbox_id: str) -> None:
        """So that each ends with all its output. One that won't stop goes with the sandbox."""
        runs = self.under_way(sandbox_id)
        grace = min(max((live.spec.grace_ms for live in runs), default=0) / 1000, LONGEST_GRACE_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(grace + STOP_SECONDS):
                for live in runs:
                    await _ended(live)

    def under_way(self, sandbox_id: str) -> list[LiveRun]:
        """Those whose ending is not known yet."""
        return [live for live in self._runs.get(sandbox_id, ()) if not live.command_ended]


async def _ended(live: LiveRun) -> None:
    await live.until(lambda: live.status.finished or live.command_ended)
