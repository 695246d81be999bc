"""Holds the unfinished runs, each with the task that carries it out."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol
from weakref import WeakValueDictionary

from msgspec.structs import astuple, replace

from runwatch.core.access.scope import BROKEN_SETTINGS
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.log.format import LogFiles
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.errors import InvalidSettings, NotAllowed, StorageFailed
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.runs import Run, RunSpec, Status
from runwatch.core.model.settings import Limits
from runwatch.core.paths import Paths
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runs import endings
from runwatch.core.runs.approval import Approval
from runwatch.core.runs.context import RunContext
from runwatch.core.runs.driver import RunDriver
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.live import LiveRun
from runwatch.core.runs.secrets import SecretStore
from runwatch.core.store import runs
from runwatch.core.store.database import Database
from runwatch.core.store.runs import Outcome, RunState, Staleness
from runwatch.core.tasks import background_tasks


class Slots:
    def __init__(self, limit: Callable[[], int]) -> None:
        self.claims = 0  # runs that have a slot or will ask for one
        self._limit = limit
        self._taken = 0
        self._queue: deque[asyncio.Future[None]] = deque()

    @property
    def full(self) -> bool:
        return bool(self._queue) or self._taken >= self._limit()

    @asynccontextmanager
    async def slot(self, *, regardless: bool) -> AsyncIterator[None]:
        """`regardless` is for a run that is under way already."""
        if self.full and not regardless:
            turn = asyncio.get_running_loop().create_future()
            self._queue.append(turn)
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self._taken -= 1
                self._admit()
                raise
        else:
            self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1
            self._admit()

    def _admit(self) -> None:
        while self._queue and (self._queue[0].cancelled() or self._taken < self._limit()):
            if not (turn := self._queue.popleft()).cancelled():
                self._taken += 1
                turn.set_result(None)


logger = logging.getLogger(__name__)


@dataclass
class ActiveRun:
    live: LiveRun
    driver: RunDriver
    gate: Approval
    task: asyncio.Task[None]


class Stage(Protocol):
    """Makes a run's target before it starts, and clears that away before it counts as ended."""

    async def set_up(self, live: LiveRun) -> Ending | None:
        """Returns an ending if the command must not start."""

    def ends_target(self, live: LiveRun) -> bool:
        """Says whether the run's target may go when the run ends, so that `take_down` is needed."""

    async def take_down(self, live: LiveRun, ending: Ending) -> Ending: ...


class _EndedEarly(Exception):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class RunManager:
    def __init__(
        self,
        paths: Paths,
        database: Database,
        hosts: HostRegistry,
        pool: RunnerPool,
        *,
        limits: Callable[[], Limits],
        stage: Stage,
        bridge: Callable[[RunContext], AbstractAsyncContextManager[None]],
        denial_reason: Callable[[LiveRun], str | None],
        on_change: Callable[[LiveRun], None],
    ) -> None:
        self.stage, self.bridge, self.objection = stage, bridge, denial_reason
        self.active: dict[str, ActiveRun] = {}
        self.deleted_logs: set[str] = set()  # of runs whose stored records don't say so yet
        self.vault = SecretStore(paths.secrets_dir)
        self.limits = limits
        self.pool = pool
        self._paths, self._database, self._hosts = paths, database, hosts
        self._slots: dict[Endpoint, Slots] = {}
        self._batch_slots: WeakValueDictionary[str, Slots] = WeakValueDictionary()
        self._watchers: list[Callable[[LiveRun], None]] = [on_change]

    async def recover(self, stale: Staleness | None) -> None:
        """Take on the unfinished runs. With `stale`, none of those that are queued will start."""
        self._paths.logs_dir.mkdir(exist_ok=True)
        for run, spec, placement in await self._database.read(runs.unfinished):
            if stale and run.status is Status.QUEUED:
                placement = replace(placement, stale=stale)
            self.slots(placement.endpoint).claims += 1
            values = self.vault.load(run.id) if spec.secret_names or placement.secret_names else {}
            self.adopt(run, spec, placement, values, recovered=True)
        self.vault.delete_all_except(self.active)
        SecretStore(self._paths.approvals_dir).delete_all_except(self.active)

    def slots(self, endpoint: Endpoint) -> Slots:
        if endpoint not in self._slots:
            self._slots[endpoint] = Slots(lambda: self.limits().runs_per_host)
        return self._slots[endpoint]

    def adopt(
        self,
        run: Run,
        spec: RunSpec,
        placement: RunState,
        secrets: Mapping[str, str] | None,
        *,
        recovered: bool,
    ) -> LiveRun:
        """Takes on a run that is recorded, and has a claim on its host's slots."""
        limits = self.limits()
        log = LogWriter(LogFiles.of(self._paths.logs_dir, run.id))
        live = LiveRun(
            run,
            spec,
            placement,
            secrets or {},
            database=self._database,
            log=log,
            log_limit=limits.log_size,
            on_change=self._changed,
        )
        if secrets is None:
            live.abandoned = "its secrets were deleted from the state folder, so its output can't be masked"
        if recovered:
            try:
                live.recorder.recover()
            except (OSError, StorageFailed) as error:
                live.abandoned = f"its log can't be opened: {error}"
        host = self._hosts.at(placement.host, placement.endpoint).for_target(placement.target_id)
        context = RunContext(live, host, self.pool, limits.journal_size)
        driver = RunDriver(context, lambda: self._require_allowed(live, host))
        gate = Approval(live, self._paths.approvals_dir)
        self.active[run.id] = ActiveRun(
            live, driver, gate, asyncio.create_task(self._carry_out(context, driver, gate, recovered))
        )
        self._changed(live)
        return live

    def current(self, run: Run) -> Run:
        """A record from the store lacks the progress of a run that is going."""
        active = self.active.get(run.id)
        run = active.live.run if active and not run.status.finished else run
        return replace(run, pruned=True) if run.id in self.deleted_logs else run

    async def deny_waiting(self, reason_for: Callable[[LiveRun], str | None]) -> None:
        waiting = [one for one in self.active.values() if one.live.status is Status.WAITING]
        await asyncio.gather(*(one.gate.deny(why) for one in waiting if (why := reason_for(one.live))))

    @contextmanager
    def watching(self, on_change: Callable[[LiveRun], None]) -> Iterator[None]:
        self._watchers.append(on_change)
        try:
            yield
        finally:
            self._watchers.remove(on_change)

    async def close(self) -> None:
        """Lets go of the runs, which go on in their targets."""
        self.pool.dismisses_strays = False
        finishing = [active.task for active in self.active.values() if active.live.status.finished]
        if finishing:
            await asyncio.wait(finishing, timeout=1)
        leaving = list(self.active.values())
        for active in leaving:
            active.task.cancel()
        await asyncio.gather(*(active.task for active in leaving), return_exceptions=True)

    async def _require_allowed(self, live: LiveRun, host: Host) -> None:
        try:
            await self._hosts.require_writable(host)
        except InvalidSettings as error:
            raise NotAllowed(BROKEN_SETTINGS if live.workspace else error.message) from None
        if objection := self.objection(live):
            raise NotAllowed(objection)

    def _changed(self, live: LiveRun) -> None:
        for watcher in self._watchers:
            watcher(live)

    async def _carry_out(
        self, context: RunContext, driver: RunDriver, gate: Approval, recovered: bool
    ) -> None:
        live = context.live
        slots = self.slots(live.placement.endpoint)
        try:
            try:
                async with background_tasks(self._end_early(live)), AsyncExitStack() as held:
                    stale = live.placement.mode is None and live.placement.stale
                    ending = endings.stale(stale) if stale else await gate.wait()
                    if live.placement.staged and not ending:
                        ending = await self.stage.set_up(live)
                    if outcome := live.placement.outcome:
                        ending = Ending(*astuple(outcome))
                    if not ending:
                        queued = await self._take_slots(live, held)
                        if live.placement.input_sealed:
                            await held.enter_async_context(background_tasks(gate.feed(driver.input)))
                        if live.spec.bridge:
                            await held.enter_async_context(self.bridge(context))
                        ending = await driver.run_to_ending(patient=queued or recovered)
            except _EndedEarly as early:
                ending = early.ending
            except Exception as error:
                logger.exception("run %s", live.id)
                ending = Ending(
                    Status.LOST, f"runwatch failed while following it ({error!r}); see supervisor.log"
                )
            finally:
                slots.claims -= 1
            if self.stage.ends_target(live):
                ending = await self._take_down(live, ending)
            await live.finish(ending)
            gate.forget()
            if live.spec.secret_names or live.placement.secret_names:
                with suppress(OSError):  # the next supervisor tries again
                    self.vault.delete(live.id)
            await driver.release()
        finally:
            driver.close()
            live.recorder.log.close()
            del self.active[live.id]

    async def _take_down(self, live: LiveRun, ending: Ending) -> Ending:
        """The output and the ending go to the disk first, as the runner goes with the target."""
        await live.recorder.flush()
        ending = ending._replace(time=ending.time or datetime.now(UTC))
        live.placement = replace(live.placement, outcome=live.placement.outcome or Outcome(*ending))
        await live.save()
        live.notify()
        try:
            return await self.stage.take_down(live, ending)
        except Exception as error:
            logger.exception("run %s", live.id)
            return ending._replace(
                reason=f"runwatch failed while clearing up ({error!r}); see supervisor.log"
            )

    async def _take_slots(self, live: LiveRun, held: AsyncExitStack) -> bool:
        """Returns whether it had to queue."""
        placement, batch = live.placement, live.run.batch
        queues = [(placement.host, self.slots(placement.endpoint))]
        if batch and (parallel := placement.parallel):
            queues.insert(0, ("its batch", self._batch_slots.setdefault(batch, Slots(lambda: parallel))))
        under_way = placement.mode is not None
        for name, queue in queues:
            if queue.full and not under_way:
                live.blocked = True
                live.show(reason=f"{name} is at its limit of runs at once")
            await held.enter_async_context(queue.slot(regardless=under_way))
        queued, live.blocked = live.blocked, False
        return queued

    async def _end_early(self, live: LiveRun) -> None:
        await live.until(
            lambda: live.abandoned or (live.placement.stop_cause and live.placement.mode is None)
        )
        if live.abandoned:
            raise _EndedEarly(
                Ending(Status.LOST if live.placement.mode else Status.NOT_STARTED, live.abandoned)
            )
        raise _EndedEarly(Ending(Status.CANCELLED, f"{live.placement.stop_reason}, before it started"))
