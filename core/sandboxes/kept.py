"""A sandbox that this supervisor answers for. Its record changes here and nowhere else."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.model.errors import RunwatchError, StorageFailed
from runwatch.core.model.hosts import Ambient
from runwatch.core.model.sandboxes import PullProgress, Sandbox, SandboxState
from runwatch.core.store import audit, sandboxes
from runwatch.core.store.database import Database
from runwatch.core.store.sandboxes import Plan

logger = logging.getLogger(__name__)


class Kept:
    def __init__(
        self,
        sandbox: Sandbox,
        plan: Plan,
        host: Host,
        secrets: Mapping[str, str] | None,
        database: Database,
        on_change: Callable[[], None],
    ) -> None:
        self.id = sandbox.id
        self.sandbox, self.plan, self.host = sandbox, plan, host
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
        return self.plan.incarnation not in (None, self.incarnation) and self.state is SandboxState.RUNNING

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
        if (sandbox := replace(self.sandbox, **changes)) != self.sandbox and not self.plan.fate:
            self.sandbox = sandbox
            self.notify()

    async def announce(self, **changes: Any) -> None:
        """Saved before it is shown, so that whoever is told finds it so after a crash."""
        sandbox = self.sandbox if self.plan.fate else replace(self.sandbox, **changes)
        await self._write(sandbox, self.plan, None, durable=False)
        self.show(**changes)

    def show_pull(self, progress: PullProgress | None) -> None:
        if progress != self.pull:
            self.pull = progress
            self.notify()

    async def adopt_times(self, sandbox: Sandbox) -> None:
        before = self.sandbox
        self.show(expires_at=sandbox.expires_at, max_expires_at=sandbox.max_expires_at)
        if self.sandbox.expires_at > max(before.expires_at, datetime.now(UTC)):
            self.plan = replace(self.plan, overdue_runs=())
        if self.sandbox != before:
            await self.save()

    async def expect_incarnation(self, incarnation: str | None) -> None:
        """Any other first process is given the record's deadline before it is believed."""
        if incarnation != self.plan.incarnation:
            self.plan = replace(self.plan, incarnation=incarnation)
            await self.announce()

    async def note_overdue(self, run_ids: Iterable[str]) -> None:
        if new := [run_id for run_id in run_ids if run_id not in self.plan.overdue_runs]:
            self.plan = replace(self.plan, overdue_runs=(*self.plan.overdue_runs, *new))
            await self.save()

    async def doom(self, fate: SandboxState, reason: str, act: audit.Act | None = None) -> None:
        """The first fate stands."""
        if not self.plan.fate:
            self.sandbox = replace(self.sandbox, state=SandboxState.REMOVING, reason=reason)
            self.plan = replace(self.plan, fate=fate)
        self.obstacle = None
        self.stirred.set()
        await self.save(act)
        self.notify()

    async def bury(self, act: audit.Act) -> None:
        sandbox = replace(self.sandbox, state=self.plan.fate)
        await self._write(
            sandbox, replace(self.plan, env={}, proxies={}, ambient=Ambient()), act, durable=True
        )
        self.sandbox, self.secrets = sandbox, {}
        self.notify()

    async def save(self, act: audit.Act | None = None) -> None:
        await self._write(self.sandbox, self.plan, act, durable=True)

    async def _write(self, sandbox: Sandbox, plan: Plan, act: audit.Act | None, *, durable: bool) -> None:
        """For what has happened already, and so must not fail for want of a disk."""

        def write(connection: sqlite3.Connection) -> None:
            sandboxes.update(connection, sandbox, plan)
            if act:
                audit.append(connection, act)

        try:
            await self._database.write(write, durable=durable, urgent=True)
        except StorageFailed as error:
            logger.warning("sandbox %s: %s", self.id, error)
