"""Holds the unfinished runs, each with the task that takes it from the queue to its stored ending.

`RunManager._supervise` is that task, and the outline of a run's life.
"""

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
from runwatch.core.runner.link import Channel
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
from runwatch.core.store.run_state import Outcome, RunState, Staleness
from runwatch.core.tasks import background_tasks

logger = logging.getLogger(__name__)


@dataclass
class ActiveRun:
    """An unfinished run, with the parts that carry it out."""

    live: LiveRun
    driver: RunDriver
    approval: Approval
    task: asyncio.Task[None]


class SandboxHooks(Protocol):
    """The steps that a run's sandbox needs before the command starts and after it ends."""

    async def set_up(self, live: LiveRun) -> Ending | None:
        """Create the sandbox of a run that has its own. Return an ending if the command must not start."""

    def ends_target(self, live: LiveRun) -> bool:
        """Return whether the run's sandbox may go when the run ends, so that `take_down` is needed."""

    async def take_down(self, live: LiveRun, ending: Ending) -> Ending:
        """Snapshot and remove the sandbox as need be, and return the ending with any problem added."""


class BridgeHooks(Protocol):
    """What a run needs of its tool bridge."""

    def accept(self, channel: Channel) -> None:
        """Start serving a client's new connection."""

    def serving(self) -> AbstractAsyncContextManager[None]:
        """Return a block within which clients are accepted, and at whose end they are dropped."""


class RunManager:
    """Supervises every unfinished run of this state folder."""

    def __init__(
        self,
        paths: Paths,
        database: Database,
        hosts: HostRegistry,
        pool: RunnerPool,
        *,
        limits: Callable[[], Limits],
        sandbox_hooks: SandboxHooks,
        make_bridge: Callable[[RunContext], BridgeHooks],
        denial_reason: Callable[[LiveRun], str | None],
        on_change: Callable[[LiveRun], None],
    ) -> None:
        """Take the manager's collaborators.

        `make_bridge` makes the tool bridge of a run that asks for one. `denial_reason` says why a run may no
        longer start, if its user's rights have changed. `on_change` is called after each change to any run.
        """
        self.active: dict[str, ActiveRun] = {}
        self.deleted_logs: set[str] = set()  # the ids of pruned runs whose stored records don't say so yet
        self.secrets = SecretStore(paths.secrets_dir)
        self.limits = limits
        self._paths, self._database, self._hosts, self._pool = paths, database, hosts, pool
        self._sandbox_hooks, self._make_bridge = sandbox_hooks, make_bridge
        self._denial_reason = denial_reason
        self._host_slots: dict[Endpoint, Slots] = {}
        self._batch_slots: WeakValueDictionary[str, Slots] = WeakValueDictionary()
        self._watchers = [on_change]

    async def recover(self, stale: Staleness | None) -> None:
        """Take on the runs that the last supervisor left unfinished. With `stale`, no queued one starts."""
        self._paths.logs_dir.mkdir(exist_ok=True)
        for run, spec, state in await self._database.read(runs.unfinished):
            if stale and run.status is Status.QUEUED:
                state = replace(state, stale=stale)
            self.slots(state.location.endpoint).claims += 1
            secrets = self.secrets.load(run.id) if spec.secret_names or state.variables.secret_names else {}
            self.add(run, spec, state, secrets, recovered=True)
        self.secrets.delete_all_except(self.active)
        SecretStore(self._paths.approvals_dir).delete_all_except(self.active)

    def add(
        self, run: Run, spec: RunSpec, state: RunState, secrets: Mapping[str, str] | None, *, recovered: bool
    ) -> None:
        """Start the task of a run that is stored, and is counted in the claims on its host's slots.

        `secrets` is None if the run has some but their values are lost.
        """
        limits, location = self.limits(), state.location
        live = LiveRun(
            run,
            spec,
            state,
            secrets or {},
            database=self._database,
            log=LogWriter(LogFiles.of(self._paths.logs_dir, run.id)),
            log_limit=limits.log_size,
            on_change=self._notify_watchers,
        )
        if secrets is None:
            live.abandoned = "its secrets were deleted from the state folder, so its output can't be masked"
        if recovered:
            try:
                live.recorder.recover()
            except (OSError, StorageFailed) as error:
                live.abandoned = f"its log can't be opened: {error}"
        host = self._hosts.at(location.host, location.endpoint).for_target(location.target_id)
        context = RunContext(live, host, self._pool, limits.journal_size)
        bridge = self._make_bridge(context) if spec.bridge else None
        driver = RunDriver(
            context, lambda: self._require_allowed(live, host), bridge.accept if bridge else None
        )
        approval = Approval(live, self._paths.approvals_dir)
        task = asyncio.create_task(self._supervise(live, driver, approval, bridge, recovered))
        self.active[run.id] = ActiveRun(live, driver, approval, task)
        self._notify_watchers(live)

    async def _supervise(
        self,
        live: LiveRun,
        driver: RunDriver,
        approval: Approval,
        bridge: BridgeHooks | None,
        recovered: bool,
    ) -> None:
        """Take one run through its whole life. If this is cancelled, the next supervisor goes on with it."""
        try:
            try:
                async with background_tasks(_watch_for_early_ending(live)), AsyncExitStack() as stack:
                    ending = await self._prepare(live, approval)
                    if not ending:
                        queued = await self._acquire_slots(live, stack)
                        if approval.holds_stdin:
                            await stack.enter_async_context(background_tasks(approval.feed(driver.input)))
                        if bridge:
                            await stack.enter_async_context(bridge.serving())
                        ending = await driver.run(wait_for_host=queued or recovered)
            except _EndedEarly as early:
                ending = early.ending
            except Exception as error:
                logger.exception("run %s", live.id)
                reason = f"runwatch failed while following it ({error!r}); see supervisor.log"
                ending = Ending(Status.LOST, reason)
            finally:
                self.slots(live.endpoint).claims -= 1

            if self._sandbox_hooks.ends_target(live):
                ending = await self._take_down_sandbox(live, ending)
            await live.finish(ending)

            # Only now that the ending is on the disk may anything that a recovery needs be let go.
            approval.delete_stdin()
            if live.secret_names:
                with suppress(OSError):  # the next supervisor tries again
                    self.secrets.delete(live.id)
            await driver.release()
        finally:
            driver.close()
            live.recorder.log.close()
            del self.active[live.id]

    async def _prepare(self, live: LiveRun, approval: Approval) -> Ending | None:
        """Wait for approval and for the run's own sandbox. Return an ending if there is nothing to run."""
        stale = not live.dispatched and live.state.stale
        ending = endings.stale(stale) if stale else await approval.wait()
        if live.owns_sandbox and not ending:
            ending = await self._sandbox_hooks.set_up(live)
        if outcome := live.state.outcome:  # the command ended under an earlier supervisor
            ending = Ending(*astuple(outcome))
        return ending

    async def _acquire_slots(self, live: LiveRun, stack: AsyncExitStack) -> bool:
        """Wait for a slot in the run's batch, and then on its host. Return whether it had to queue."""
        queues = [(live.state.location.host, self.slots(live.endpoint))]
        if (batch := live.run.batch) and (parallel := live.state.parallel):
            queues.insert(0, ("its batch", self._batch_slots.setdefault(batch, Slots(lambda: parallel))))
        for name, slots in queues:
            if slots.full and not live.dispatched:
                live.blocked = True
                live.show(reason=f"{name} is at its limit of runs at once")
            await stack.enter_async_context(slots.hold(skip_queue=live.dispatched))
        queued, live.blocked = live.blocked, False
        return queued

    async def _require_allowed(self, live: LiveRun, host: Host) -> None:
        """Raise NotAllowed if the host has become read-only, or the run's user has lost the right to it."""
        try:
            await self._hosts.require_writable(host)
        except InvalidSettings as error:
            raise NotAllowed(BROKEN_SETTINGS if live.workspace else error.message) from None
        if reason := self._denial_reason(live):
            raise NotAllowed(reason)

    async def _take_down_sandbox(self, live: LiveRun, ending: Ending) -> Ending:
        """Deal with the run's sandbox. The output and the ending are stored first, as the runner goes too."""
        await live.recorder.flush()
        ending = ending._replace(time=ending.time or datetime.now(UTC))
        live.update_state(outcome=live.state.outcome or Outcome(*ending))
        await live.save()
        live.notify()
        try:
            return await self._sandbox_hooks.take_down(live, ending)
        except Exception as error:
            logger.exception("run %s", live.id)
            reason = f"runwatch failed while clearing up ({error!r}); see supervisor.log"
            return ending._replace(reason=reason)

    def slots(self, endpoint: Endpoint) -> "Slots":
        """Return the slots of a host. Two names for one endpoint share them."""
        if endpoint not in self._host_slots:
            self._host_slots[endpoint] = Slots(lambda: self.limits().runs_per_host)
        return self._host_slots[endpoint]

    def current(self, run: Run) -> Run:
        """Bring a stored record up to date. The store lacks the progress of a run that is going."""
        active = self.active.get(run.id)
        run = active.live.run if active and not run.status.finished else run
        return replace(run, pruned=True) if run.id in self.deleted_logs else run

    async def deny_waiting(self, reason_for: Callable[[LiveRun], str | None]) -> None:
        """Deny each run that waits for approval and for which the function gives a reason."""
        waiting = [active for active in self.active.values() if active.live.status is Status.WAITING]
        await asyncio.gather(
            *(active.approval.deny(reason) for active in waiting if (reason := reason_for(active.live)))
        )

    @contextmanager
    def watching(self, on_change: Callable[[LiveRun], None]) -> Iterator[None]:
        """Call `on_change` after each change to any run, for the length of the block."""
        self._watchers.append(on_change)
        try:
            yield
        finally:
            self._watchers.remove(on_change)

    def _notify_watchers(self, live: LiveRun) -> None:
        for watcher in self._watchers:
            watcher(live)

    async def close(self) -> None:
        """Stop following the runs. Their commands go on in their targets."""
        self._pool.dismisses_strays = False  # from now on, any runner may hold a run that we don't follow
        if finishing := [active.task for active in self.active.values() if active.live.status.finished]:
            await asyncio.wait(finishing, timeout=1)
        tasks = [active.task for active in self.active.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _EndedEarly(Exception):
    """Interrupts whatever a run's task is waiting for, and gives the run this ending."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


async def _watch_for_early_ending(live: LiveRun) -> None:
    """Raise `_EndedEarly` if the run is abandoned, or is stopped before its command is dispatched."""
    await live.until(lambda: live.abandoned or (live.state.stop and not live.dispatched))
    if live.abandoned:
        raise _EndedEarly(Ending(Status.LOST if live.dispatched else Status.NOT_STARTED, live.abandoned))
    assert live.state.stop
    raise _EndedEarly(endings.cancelled_before_start(live.state.stop))


class Slots:
    """Limits how many runs a host or a batch has at once. The rest queue, first come first served."""

    def __init__(self, limit: Callable[[], int]) -> None:
        self.claims = 0  # the runs that have a slot or will ask for one
        self._limit = limit  # a function, because the setting may change
        self._taken = 0
        self._queue: deque[asyncio.Future[None]] = deque()

    @property
    def full(self) -> bool:
        """Whether a run that asked now would have to queue."""
        return bool(self._queue) or self._taken >= self._limit()

    @asynccontextmanager
    async def hold(self, *, skip_queue: bool) -> AsyncIterator[None]:
        """Hold a slot for the block. A recovered run is going already, so it skips the queue."""
        if self.full and not skip_queue:
            turn = asyncio.get_running_loop().create_future()
            self._queue.append(turn)
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():  # the slot was granted just before the cancel
                    self._taken -= 1
                self._admit_next()
                raise
        else:
            self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1
            self._admit_next()

    def _admit_next(self) -> None:
        while self._queue and (self._queue[0].cancelled() or self._taken < self._limit()):
            if not (turn := self._queue.popleft()).cancelled():
                self._taken += 1
                turn.set_result(None)
