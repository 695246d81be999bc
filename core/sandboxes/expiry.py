"""Watches a running sandbox until its time is up. With no supervisor, its first process does the same."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.sandboxes import SandboxState
from runwatch.core.model.units import format_duration
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.sandboxes import deadline
from runwatch.core.sandboxes.kept import Kept
from runwatch.core.sandboxes.occupancy import Occupancy

LOOK_SECONDS = 30
NEAR_SECONDS = 5  # before the deadline; also the time between looks past it
HOLD_MS = 20_000  # covers the runs that the first process can't see: queued, or with no runner
DOUBT_SECONDS = 10  # for a sandbox that can't say whether it was extended from elsewhere
STATES = {TargetState.RUNNING: SandboxState.RUNNING, TargetState.PAUSED: SandboxState.PAUSED}
TIME_UP = "its time was up"


async def keep_until_doomed(kept: Kept, pool: RunnerPool, occupancy: Occupancy) -> None:
    while not kept.plan.fate:
        await look(kept)
        if (kept.restarted or _until(kept.sandbox.expires_at) <= NEAR_SECONDS) and not kept.plan.fate:
            await _judge(kept, pool, occupancy)
        left, most = _until(kept.sandbox.expires_at), _until(kept.sandbox.max_expires_at)
        if not kept.plan.fate:
            next_look = left - NEAR_SECONDS if left > NEAR_SECONDS else left if left > 0 else NEAR_SECONDS
            await pause(kept, max(0.01, min(next_look, most, LOOK_SECONDS)))


async def look(kept: Kept) -> None:
    """Brings its state up to date."""
    if not kept.plan.target_id or kept.plan.fate:
        return
    try:
        inspection = await kept.host.inspect(kept.plan.target_id)
    except HostFailed as error:
        kept.show(state=SandboxState.UNREACHABLE, reason=error.message)
        return
    stopped = not inspection or inspection.state is TargetState.STOPPED
    if stopped and _until(kept.sandbox.expires_at) <= 0:
        await kept.doom(SandboxState.EXPIRED, TIME_UP)
    elif stopped and (fate := kept.host.fate(kept.plan.target_id)):
        await kept.doom(SandboxState.REMOVED, fate)
    elif not inspection:
        await kept.doom(
            SandboxState.REMOVED, "it was stopped or removed from elsewhere, or its first process was killed"
        )
    else:
        kept.show(state=STATES.get(inspection.state, SandboxState.STOPPED), reason=None)
        if stopped:  # its host is most likely removing it
            asyncio.get_running_loop().call_later(1, kept.stirred.set)
        elif kept.incarnation not in (None, inspection.incarnation):
            kept.restarted = True
            kept.stirred.set()
        kept.incarnation = inspection.incarnation


async def pause(kept: Kept, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await kept.stirred.wait()
    kept.stirred.clear()


async def _judge(kept: Kept, pool: RunnerPool, occupancy: Occupancy) -> None:
    in_use = kept.state is SandboxState.UNREACHABLE  # for all that is known
    if kept.state is SandboxState.RUNNING and kept.plan.target_id:
        try:
            hold_ms = HOLD_MS if occupancy.count(kept.id) else 0
            reading = await deadline.ask(pool, kept.host, kept.plan.target_id, hold_ms=hold_ms)
            await kept.adopt_times(reading.applied(kept.sandbox))
            in_use, kept.restarted = reading.others_running, False
        except HostFailed:
            in_use = _until(kept.sandbox.expires_at) > -DOUBT_SECONDS
    sandbox = kept.sandbox
    if _until(sandbox.max_expires_at) <= 0:
        longest = round((sandbox.max_expires_at - sandbox.created_at).total_seconds(), 1)
        await kept.doom(
            SandboxState.EXPIRED, f"it reached its maximum age of {format_duration(int(longest * 1000))}"
        )
    elif _until(sandbox.expires_at) <= 0 and not in_use and not occupancy.count(kept.id):
        await kept.doom(SandboxState.EXPIRED, TIME_UP)


def _until(moment: datetime) -> float:
    return (moment - datetime.now(UTC)).total_seconds()
