"""What the parts that carry out one run have in common."""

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
from runwatch.core.runner.link import Channel, ExecTarget
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runner.protocol import LinkBroken
from runwatch.core.runs import endings
from runwatch.core.runs.command import RUN_ID_VARIABLE, TERM
from runwatch.core.runs.live import LiveRun
from runwatch.core.runs.output import StreamCapture
from runwatch.core.runs.secrets import printed_forms

Result = TypeVar("Result")

LINK_ERRORS = (LinkBroken, HostFailed, NoRunner)
QUIET_SECONDS = 5  # before the host is asked whether it is still there
PAUSED = "its container is paused"


def backoff() -> Iterator[float]:
    delay = 0.05
    while True:
        yield delay * random.uniform(0.75, 1.25)
        delay = min(delay * 2, 4)


class RunContext:
    def __init__(self, live: LiveRun, host: Host, pool: RunnerPool, spill_limit: int) -> None:
        self.live = live
        self.host = host
        self.pool = pool
        self.spill_limit = spill_limit
        self.on_bridge_client: Callable[[Channel], None] | None = None
        private = {name: live.placement.env[name] for name in live.placement.masked_env}
        hidden = printed_forms({**private, **live.secrets}, tty=live.spec.tty)
        self.captures = [
            StreamCapture(stream, live.recorder, hidden) for stream in (Stream.STDOUT, Stream.STDERR)
        ]
        self.workdir_removed = False  # the target's own, so that an exec has to name another

    @property
    def exec_target(self) -> ExecTarget:
        live = self.live
        return ExecTarget(
            self.host, live.placement.target_id, live.spec.user, "/" if self.workdir_removed else None
        )

    @property
    def held_folder(self) -> str:
        """Returns the folder that keeps the run's sandbox from expiring, or nothing outside a sandbox."""
        if not self.live.sandbox:
            return ""
        return f"{self.host.sandboxes.private_folder(self.live.target_id)}/{self.pool.prefix}{self.live.id}"

    def environment(self) -> dict[str, str]:
        """Returns what the run adds to the target's own."""
        live = self.live
        terminal = {"TERM": TERM} if live.spec.tty else {}
        of_sandbox = {**live.placement.proxies, **live.placement.env}
        return {**terminal, **of_sandbox, **live.spec.env, **live.secrets, RUN_ID_VARIABLE: live.id}

    async def inspect(self) -> Inspection | None:
        return await self.host.inspect(self.live.target_id)

    def target_changed(self, inspection: Inspection | None) -> endings.Ending | None:
        return endings.target_changed(
            inspection, self.live.placement, self.host.end_reason(self.live.target_id)
        )

    async def hear(self, read: Callable[[], Awaitable[Result]], *, answers_pings: bool) -> Result:
        """Waits for `read`, and meanwhile tells a quiet command from a silent link or a frozen target."""
        heard_at, doubted = time.monotonic(), False
        while True:
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    result = await read()
            except TimeoutError:
                doubted = True
            else:
                if doubted:
                    self.live.show(connected=True, reason=None)
                return result
            try:
                async with asyncio.timeout(QUIET_SECONDS + 1):
                    inspection = await self.inspect()
            except (TimeoutError, HostFailed):
                self.live.show(connected=False, reason=f"{self.host.name} does not answer")
                if answers_pings:
                    raise LinkBroken("the link went silent") from None
                continue
            paused = inspection is not None and inspection.state is TargetState.PAUSED
            self.live.show(connected=True, reason=PAUSED if paused else None)
            if paused:
                heard_at = time.monotonic()
            elif answers_pings and time.monotonic() - heard_at > 2 * QUIET_SECONDS:
                raise LinkBroken("the runner went silent")
