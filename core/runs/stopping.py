"""Carries out a stop through a shell of its own, trying until the target can be reached."""

import asyncio
import logging
import time
from datetime import UTC, datetime, timedelta

from runwatch.core.model.hosts import Capability
from runwatch.core.model.runs import Status
from runwatch.core.runs.context import LINK_ERRORS, RunContext, backoff
from runwatch.core.runs.link.shell import Place
from runwatch.core.store.runs import Mode, StopCause

HALT_SECONDS = 45  # beyond the grace period

logger = logging.getLogger(__name__)


class Stopper:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._live, self._notes = context.live, context.notes
        self._taking_over = False
        self._halting = asyncio.Lock()
        self._sent = False
        self._result: str | None = None  # the survivors, once a halt has found something to stop

    @property
    def has_stopped(self) -> bool:
        return self._result is not None

    def take_over(self) -> None:
        """Finishes a stop that the target began by itself."""
        self._taking_over = True
        self._live.notify()

    async def serve(self) -> None:
        live, notes = self._live, self._notes
        await live.until(
            lambda: (
                self._taking_over
                or (live.placement.stop_cause and live.status is Status.RUNNING and not notes.stop)
            )
        )
        for delay in backoff():
            if notes.over and not self._sent:
                return
            try:
                async with self._halting:
                    signalled, survivors = await self._halt(self._context.place, journal=True)
                    self._result = survivors if signalled else None
                live.notify()
                if signalled or live.placement.mode is Mode.JOURNAL:
                    return
                # With no journal to say otherwise, it may be that the command was only just starting.
                await asyncio.sleep(delay)
            except (*LINK_ERRORS, TimeoutError) as error:
                logger.info("run %s can't be stopped yet: %s", live.id, error)
                await asyncio.sleep(delay)

    async def keep_time(self) -> None:
        """For a run on a terminal, which has no runner beside it to do that."""
        live, spec = self._live, self._live.spec
        if not spec.tty or not (spec.timeout_ms or spec.idle_timeout_ms):
            return
        await live.until(lambda: live.status is Status.RUNNING)
        while (run := live.run).started_at:
            limits = (
                (StopCause.TIMEOUT, run.started_at, spec.timeout_ms),
                (StopCause.IDLE, run.last_output_at or run.started_at, spec.idle_timeout_ms),
            )
            due, cause = min((since + timedelta(milliseconds=ms), cause) for cause, since, ms in limits if ms)
            if (left := (due - datetime.now(UTC)).total_seconds()) <= 0:
                await live.request_stop(cause, "it reached a limit")
                return
            await asyncio.sleep(left)

    async def conclude(self) -> bool:
        """Completes the notes with what a stop did that they could not show. True if the run was stopped."""
        notes = self._notes
        async with self._halting:
            if self._result is not None and not notes.stopped:
                notes.stop = notes.stop or self._live.placement.stop_cause or StopCause.CANCEL
                notes.stopped, notes.survivors, notes.ended_at = True, self._result, datetime.now(UTC)
        if notes.survivors and Capability.USER in self._context.host.capabilities:
            await self._halt_as_root()
        return notes.stopped

    async def _halt_as_root(self) -> None:
        """The run's own user can't signal a process that has become another's."""
        deadline = time.monotonic() + HALT_SECONDS
        for delay in backoff():
            try:
                _, self._notes.survivors = await self._halt(
                    self._context.place._replace(user="0"), journal=False
                )
                return
            except (*LINK_ERRORS, TimeoutError) as error:
                if time.monotonic() > deadline:
                    logger.warning("run %s: can't stop its processes as root: %s", self._live.id, error)
                    return
                await asyncio.sleep(delay)

    async def _halt(self, place: Place, *, journal: bool) -> tuple[bool, str]:
        cause = self._live.placement.stop_cause or StopCause.CANCEL
        async with self._context.pool.borrow(place) as shell:
            if journal and self._notes.over and not self._sent:
                return False, ""
            self._sent = True
            await shell.order(self._context.order(f"halt {cause}", journal=journal))
            async with asyncio.timeout(self._live.spec.grace_ms / 1000 + HALT_SECONDS):
                _, signalled, survivors = (await shell.line()).split(" ", 2)
        return signalled == "1", survivors
