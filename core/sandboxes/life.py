"""Takes one sandbox from its record to its removal, from wherever the last supervisor left it."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from runwatch.core.access import Caller
from runwatch.core.model.errors import HostFailed, HostUnreachable, InvalidInput, RunwatchError
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.sandboxes import SandboxState
from runwatch.core.runner.link import ExecTarget
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runs.context import backoff
from runwatch.core.sandboxes import deadline
from runwatch.core.sandboxes.expiry import keep_until_doomed, pause
from runwatch.core.sandboxes.kept import Kept
from runwatch.core.sandboxes.occupancy import Occupancy
from runwatch.core.sandboxes.rescue import Rescue
from runwatch.core.sandboxes.snapshots import Snapshots
from runwatch.core.store.database import Database
from runwatch.core.tasks import background_tasks

STRAGGLER_SECONDS = 3  # an engine may still be making a container whose request was cut off
RETRY_SECONDS = 15
FIREWALL_SECONDS = 10  # between looks at the server's addresses
SNAPSHOT_SECONDS = 300  # that a removal waits for one

logger = logging.getLogger(__name__)
_proven: deque[object] = deque(maxlen=64)  # kinds of sandbox that have worked


class _CalledOff(Exception):
    pass


class Life:
    def __init__(
        self,
        kept: Kept,
        pool: RunnerPool,
        occupancy: Occupancy,
        snapshots: Snapshots,
        database: Database,
        *,
        recovered: bool,
    ) -> None:
        self._snapshots, self._rescue = snapshots, Rescue(kept, occupancy, snapshots, database)
        self._kept, self._pool, self._occupancy, self._recovered = kept, pool, occupancy, recovered
        self._touched_host = recovered
        self._cut_off = recovered and not kept.plan.target_id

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
        if kept.plan.fate is SandboxState.EXPIRED:
            await self._rescue.note_runs()
        if self._lived or kept.plan.fate is not SandboxState.FAILED:  # a failure is for its run to report
            await self._occupancy.cancel(kept.id, f"its sandbox is gone: {kept.sandbox.reason}")
        if self._touched_host:
            await self._remove()
        if kept.plan.fate is SandboxState.EXPIRED and kept.plan.overdue_runs and kept.work_note:
            kept.sandbox = replace(kept.sandbox, reason=f"{kept.sandbox.reason}; {kept.work_note}")
        sandbox = kept.sandbox
        caller = Caller(principal=sandbox.principal, workspace=sandbox.workspace, via="supervisor")
        detail = f"{kept.id}: {sandbox.reason}"
        await kept.bury(caller.act("sandbox.end", str(kept.plan.fate), target=sandbox.target, detail=detail))

    @property
    def _lived(self) -> bool:
        return self._kept.plan.target_id is not None

    def _explained(self, error: Exception) -> RunwatchError:
        if isinstance(error, RunwatchError):
            return error
        logger.error("sandbox %s", self._kept.id, exc_info=error)
        return RunwatchError(f"runwatch failed while keeping it ({error!r}); see supervisor.log")

    async def _keep_firewall_current(self) -> None:
        kept = self._kept
        while kept.sandbox.public_only:
            await kept.until(lambda: kept.state is SandboxState.RUNNING and not kept.plan.fate)
            try:
                await kept.host.sandboxes.update_firewall(kept.sandbox)
            except RunwatchError as error:  # the filter that it has stays in force
                logger.warning("the firewall of sandbox %s was not updated: %s", kept.id, error)
            await asyncio.sleep(FIREWALL_SECONDS)

    async def _create(self) -> None:
        kept = self._kept
        ambient = replace(kept.plan.ambient, env=kept.creators_variables | kept.plan.ambient.env)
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
        await self._kept.until(lambda: self._kept.plan.fate)
        raise _CalledOff

    async def _start(self, image_id: str | None) -> None:
        """It counts as running once a command has answered, in it or in an earlier one just like it."""
        kept, sandbox = self._kept, self._kept.sandbox
        kind = (kept.plan.endpoint, image_id, sandbox.memory_bytes, sandbox.processes, sandbox.volumes)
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
        kept.plan = replace(kept.plan, target_id=target_id)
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
                if kept.plan.fate is SandboxState.EXPIRED:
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
        if kept.plan.target_id and self._occupancy.under_way(kept.id):
            inspection = await kept.host.inspect(kept.plan.target_id)
            if inspection and inspection.state is TargetState.RUNNING:
                await self._occupancy.await_endings(kept.id)
