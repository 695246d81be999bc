"""What the driver shares with the parts that follow a run: its host, its environment and its output."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from runwatch.core.hosts.base import Host, Inspection
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.output import Stream
from runwatch.core.runner.boot import NoRunner
from runwatch.core.runner.link import ExecTarget
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runner.protocol import LinkBroken
from runwatch.core.runs import endings
from runwatch.core.runs.command import RUN_ID_VARIABLE, TERM
from runwatch.core.runs.live import LiveRun
from runwatch.core.runs.output import StreamCapture
from runwatch.core.runs.secrets import printed_forms

Result = TypeVar("Result")

LINK_ERRORS = (LinkBroken, HostFailed, NoRunner)  # these end an attempt, but not the run
QUIET_SECONDS = 5  # of silence, before the host is asked whether it is still there
PAUSED_REASON = "its container is paused"


class RunContext:
    """One run together with its host, and the questions about its target that every part asks."""

    def __init__(self, live: LiveRun, host: Host, pool: RunnerPool, spill_limit: int) -> None:
        self.live = live
        self.host = host
        self.pool = pool
        self.spill_limit = spill_limit  # how much output the runner may keep in a file during a break
        variables = live.state.variables
        private = {name: variables.env[name] for name in variables.masked_env}
        masked_texts = printed_forms({**private, **live.secrets}, tty=live.spec.tty)
        self.captures = [
            StreamCapture(stream, live.recorder, masked_texts) for stream in (Stream.STDOUT, Stream.STDERR)
        ]
        self.workdir_removed = False  # the target's default directory is gone, so each exec names another

    @property
    def exec_target(self) -> ExecTarget:
        """Where, and as whom, the execs for this run are started."""
        live = self.live
        return ExecTarget(self.host, live.target_id, live.spec.user, "/" if self.workdir_removed else None)

    @property
    def held_folder(self) -> str:
        """The folder that keeps the run's sandbox from expiring. It is empty outside a sandbox."""
        if not self.live.sandbox:
            return ""
        return f"{self.host.sandboxes.private_folder(self.live.target_id)}/{self.pool.prefix}{self.live.id}"

    def environment(self) -> dict[str, str]:
        """Return the variables that the run adds to the target's own."""
        live = self.live
        terminal = {"TERM": TERM} if live.spec.tty else {}
        from_sandbox = {**live.state.variables.proxies, **live.state.variables.env}
        return {**terminal, **from_sandbox, **live.spec.env, **live.secrets, RUN_ID_VARIABLE: live.id}

    async def inspect(self) -> Inspection | None:
        """Ask the host about the run's target. Return None if that no longer exists."""
        return await self.host.inspect(self.live.target_id)

    def ending_if_target_changed(self, inspection: Inspection | None) -> endings.Ending | None:
        """Return the run's ending if its target was removed, stopped or restarted."""
        return endings.target_changed(inspection, self.live.state, self.host.end_reason(self.live.target_id))

    async def monitored_read(self, read: Callable[[], Awaitable[Result]], *, has_heartbeat: bool) -> Result:
        """Wait for `read`, and meanwhile tell a quiet command from a dead link or a paused target.

        What is found shows in the run's record. If the other end `has_heartbeat`, as a runner does, silence
        that no pause explains raises LinkBroken. `read` must be safe to cancel.
        """
        silent_since, was_silent = time.monotonic(), False
        while True:
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    result = await read()
            except TimeoutError:
                was_silent = True
            else:
                if was_silent:
                    self.live.show(connected=True, reason=None)
                return result
            try:
                async with asyncio.timeout(QUIET_SECONDS + 1):
                    inspection = await self.inspect()
            except (TimeoutError, HostFailed):
                self.live.show(connected=False, reason=f"{self.host.name} does not answer")
                if has_heartbeat:
                    raise LinkBroken("the link went silent") from None
                continue
            paused = inspection is not None and inspection.state is TargetState.PAUSED
            self.live.show(connected=True, reason=PAUSED_REASON if paused else None)
            if paused:
                silent_since = time.monotonic()
            elif has_heartbeat and time.monotonic() - silent_since > 2 * QUIET_SECONDS:
                raise LinkBroken("the runner went silent")


def backoff() -> Iterator[float]:
    """Yield ever longer delays between attempts, in seconds, with jitter and up to about four."""
    delay = 0.05
    while True:
        yield delay * random.uniform(0.75, 1.25)
        delay = min(delay * 2, 4)
