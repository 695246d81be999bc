"""Keeps the limits and carries out a stop, for a run that has no runner of its own to do that."""

import asyncio
import logging
import time
from datetime import UTC, datetime, timedelta

from runwatch.core.model.hosts import Capability
from runwatch.core.model.runs import Status
from runwatch.core.runs import endings
from runwatch.core.runs.context import LINK_ERRORS, RunContext, backoff
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.processes import Processes
from runwatch.core.store.runs import StopCause

AS_ROOT_SECONDS = 45

logger = logging.getLogger(__name__)


class Watchdog:
    def __init__(self, context: RunContext) -> None:
        self._context, self._live = context, context.live
        self._processes: Processes | None = None
        self._as_root: Processes | None = None
        self._stopping = asyncio.Lock()
        self._survivors: str | None = None  # set once a stop has found something to stop
        self.output_is_heard = True

    @property
    def has_stopped(self) -> bool:
        return self._survivors is not None

    def use(self, processes: Processes, as_root: Processes | None = None) -> None:
        """Until this is called it does nothing."""
        self._processes, self._as_root = processes, as_root
        self._live.notify()

    async def serve(self) -> None:
        """Waits for a stop to be asked for, and tries it for as long as the run goes on."""
        live = self._live
        await live.until(
            lambda: self._processes and live.placement.stop_cause and live.status is Status.RUNNING
        )
        for delay in backoff():
            assert self._processes
            try:
                async with self._stopping:
                    self._survivors = await self._processes.stop()
            except LINK_ERRORS as error:
                logger.info("run %s can't be stopped yet: %s", live.id, error)
            if self.has_stopped:
                live.notify()
                return
            await asyncio.sleep(delay)

    async def keep_time(self) -> None:
        live, spec = self._live, self._live.spec
        if not (spec.timeout_ms or spec.idle_timeout_ms):
            return
        await live.until(lambda: self._processes and live.status is Status.RUNNING)
        listening_since = datetime.now(UTC)
        while (run := live.run).started_at:
            # Output that could not arrive, or that a reader is holding back, is no sign of a quiet command.
            if not self.output_is_heard or not run.connected or live.spill.offered:
                listening_since = datetime.now(UTC)
            limits = (
                (StopCause.TIMEOUT, run.started_at, spec.timeout_ms),
                (
                    StopCause.IDLE,
                    max(run.last_output_at or run.started_at, listening_since),
                    spec.idle_timeout_ms,
                ),
            )
            due, cause = min((since + timedelta(milliseconds=ms), cause) for cause, since, ms in limits if ms)
            if (left := (due - datetime.now(UTC)).total_seconds()) <= 0:
                await live.request_stop(cause, "it reached a limit")
                return
            began = time.monotonic()
            await asyncio.sleep(min(left, 1))
            if time.monotonic() - began > min(left, 1) + 1:  # the supervisor itself was not running
                listening_since = datetime.now(UTC)

    async def ending(self, exit_code: int | None = None) -> Ending | None:
        """Waits for a stop that is under way, and returns how it ended the run, if it did."""
        async with self._stopping:
            if (survivors := self._survivors) is None:
                return None
        if survivors and self._as_root:
            survivors = await stop_as_root(self._context, self._as_root, survivors)
        live = self._live
        cause = live.placement.stop_cause or StopCause.CANCEL
        return endings.with_survivors(endings.stopped(cause, live.spec, live.placement, exit_code), survivors)


async def stop_as_root(context: RunContext, processes: Processes, survivors: str) -> str:
    """Stops what has become another user's, which the run's own can't signal. Returns who still survives."""
    deadline, delays = time.monotonic() + AS_ROOT_SECONDS, backoff()
    while Capability.USER in context.host.capabilities:
        try:
            return await processes.stop() or ""
        except LINK_ERRORS as error:
            if time.monotonic() > deadline:
                logger.warning("run %s: can't stop its processes as root: %s", context.live.id, error)
                break
            await asyncio.sleep(next(delays))
    return survivors
