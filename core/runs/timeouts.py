"""Enforces a run's timeout and idle timeout, and carries out a cancel, where no runner does.

A run usually has a runner, which keeps both deadlines in the target, so that they hold while the supervisor
is away. `Attachment.start` sends it the limits, and `step_running` in `runner/run.c` enforces them.

`Watchdog` takes over if the target can't have a runner, or the runner was killed. Its deadlines hold only
while the supervisor is running and can reach the target.
"""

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
from runwatch.core.store.run_state import StopCause

STOP_AS_ROOT_SECONDS = 45  # how long a stop as root is tried again while the link fails

logger = logging.getLogger(__name__)


class Watchdog:
    """Stops a run from the supervisor's side. It does nothing until `activate` is called."""

    def __init__(self, context: RunContext) -> None:
        self.receives_output = True  # once this is false, silence says nothing about the command
        self._context, self._live = context, context.live
        self._processes: Processes | None = None
        self._as_root: Processes | None = None
        self._stopping = asyncio.Lock()
        self._survivors: str | None = None  # None until a stop has found something to stop

    @property
    def has_stopped(self) -> bool:
        """Whether a stop has reached the run's processes."""
        return self._survivors is not None

    def activate(self, processes: Processes, as_root: Processes | None = None) -> None:
        """Take charge of the run, given a way to reach its processes, and perhaps one as root."""
        self._processes, self._as_root = processes, as_root
        self._live.notify()

    async def enforce_timeouts(self) -> None:
        """Request a stop when the run reaches its timeout or its idle timeout."""
        live, spec = self._live, self._live.spec
        if not (spec.timeout_ms or spec.idle_timeout_ms):
            return
        await live.until(lambda: self._processes and live.status is Status.RUNNING)
        listening_since = datetime.now(UTC)
        while (run := live.run).started_at:
            # Output that could not arrive, or that a reader is holding back, is no sign of a quiet command.
            if not self.receives_output or not run.connected or live.passthrough.offered:
                listening_since = datetime.now(UTC)
            quiet_since = max(run.last_output_at or run.started_at, listening_since)
            limits = (
                (StopCause.TIMEOUT, run.started_at, spec.timeout_ms),
                (StopCause.IDLE, quiet_since, spec.idle_timeout_ms),
            )
            due, cause = min((since + timedelta(milliseconds=ms), cause) for cause, since, ms in limits if ms)
            if (remaining := (due - datetime.now(UTC)).total_seconds()) <= 0:
                await live.request_stop(cause, "it reached a limit")
                return
            began, pause = time.monotonic(), min(remaining, 1)
            await asyncio.sleep(pause)
            if time.monotonic() - began > pause + 1:  # the supervisor itself was not running
                listening_since = datetime.now(UTC)

    async def stop_when_requested(self) -> None:
        """Wait for a request to stop the run, and then try until its processes are reached."""
        live = self._live
        await live.until(lambda: self._processes and live.state.stop and live.status is Status.RUNNING)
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

    async def ending(self, exit_code: int | None = None) -> Ending | None:
        """Wait for any stop that is under way, and return the run's ending if a stop is what ended it."""
        async with self._stopping:
            if (survivors := self._survivors) is None:
                return None
        if survivors and self._as_root:
            survivors = await stop_as_root(self._context, self._as_root, survivors)
        live = self._live
        ending = endings.stopped(live.stop_cause or StopCause.CANCEL, live.spec, live.state.stop, exit_code)
        return endings.with_survivors(ending, survivors)


async def stop_as_root(context: RunContext, processes: Processes, survivors: str) -> str:
    """Stop the processes that survived because they had become another user's. Return any that are left."""
    deadline, delays = time.monotonic() + STOP_AS_ROOT_SECONDS, backoff()
    while Capability.USER in context.host.capabilities:
        try:
            return await processes.stop() or ""
        except LINK_ERRORS as error:
            if time.monotonic() > deadline:
                logger.warning("run %s: can't stop its processes as root: %s", context.live.id, error)
                break
            await asyncio.sleep(next(delays))
    return survivors
