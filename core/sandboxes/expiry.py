"""Watches a sandbox until its time is up. With no supervisor, its first process stops it then."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.sandboxes import SandboxState
from runwatch.core.model.units import format_duration
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.sandboxes import deadline
from runwatch.core.sandboxes.deadline import Reading
from runwatch.core.sandboxes.kept import Kept
from runwatch.core.sandboxes.occupancy import Occupancy
from runwatch.core.sandboxes.rescue import Rescue

LOOK_SECONDS = 30
NEAR_SECONDS = 5  # before the deadline; also the time between looks past it
HOLD_MS = 20_000  # covers the runs that the first process can't see: queued, or with no runner
DOUBT_SECONDS = 10  # for a sandbox that can't say whether it was extended from elsewhere
STATES = {TargetState.RUNNING: SandboxState.RUNNING, TargetState.PAUSED: SandboxState.PAUSED}
TIME_UP = "its time was up"
STOPPED = "it keeps its files, and starts again at its next use"


def state_of(state: TargetState) -> SandboxState:
    return STATES.get(state, SandboxState.STOPPED)


async def keep_until_doomed(kept: Kept, pool: RunnerPool, occupancy: Occupancy, rescue: Rescue) -> None:
    while not kept.plan.fate:
        ended = {live.id for live in occupancy.runs(kept.id) if live.placement.outcome}
        await look(kept)
        if (kept.restarted or _until(kept.sandbox.expires_at) <= NEAR_SECONDS) and not kept.plan.fate:
            await _judge(kept, pool, occupancy, rescue)
        if ended:
            kept.judged = ended
            kept.notify()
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
        stopped = not inspection or inspection.state not in STATES
        if inspection and stopped:
            await _recall_extension(kept)
    except HostFailed as error:
        kept.show(state=SandboxState.UNREACHABLE, reason=error.message)
        return
    if stopped and _until(kept.sandbox.expires_at) <= 0:
        await kept.doom(SandboxState.EXPIRED, TIME_UP)
    elif stopped and (fate := kept.host.fate(kept.plan.target_id)):
        await kept.doom(SandboxState.REMOVED, fate)
    elif not inspection:
        await kept.doom(SandboxState.REMOVED, "it was removed from elsewhere")
    elif stopped:
        kept.show(state=SandboxState.STOPPED, reason=STOPPED)
        await kept.expect_incarnation("")
    else:
        kept.incarnation = inspection.incarnation
        kept.show(state=STATES[inspection.state], reason=None)
        if kept.plan.incarnation is None:
            await kept.expect_incarnation(inspection.incarnation)
        elif kept.restarted:
            kept.stirred.set()


async def read_deadline(kept: Kept, pool: RunnerPool, *, more_ms: int = 0, hold_ms: int = 0) -> Reading:
    """Asks its first process, having given the deadline back to one that was restarted."""
    async with kept.turn:
        seen, restarted = kept.incarnation, kept.restarted
        if restarted:
            await _recall_extension(kept)
        reading = await deadline.ask(
            pool,
            kept.host,
            kept.plan.target_id or "",
            more_ms=more_ms,
            hold_ms=hold_ms,
            restore=kept.sandbox if restarted else None,
        )
        if restarted:
            await kept.expect_incarnation(seen)
        return reading


async def pause(kept: Kept, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await kept.stirred.wait()
    kept.stirred.clear()


async def _judge(kept: Kept, pool: RunnerPool, occupancy: Occupancy, rescue: Rescue) -> None:
    """Marks it for removal if its time is up and nothing keeps it."""
    in_use = kept.state is SandboxState.UNREACHABLE  # for all that is known
    if kept.state is SandboxState.RUNNING:
        try:
            reading = await read_deadline(kept, pool, hold_ms=HOLD_MS if occupancy.keeps(kept.id) else 0)
            await kept.adopt_times(reading.applied(kept.sandbox))
            in_use = reading.others_running
        except HostFailed:
            in_use = _until(kept.sandbox.expires_at) > -DOUBT_SECONDS
    sandbox = kept.sandbox
    if _until(sandbox.max_expires_at) <= 0:
        longest = round((sandbox.max_expires_at - sandbox.created_at).total_seconds(), 1)
        await kept.doom(
            SandboxState.EXPIRED, f"it reached its maximum age of {format_duration(int(longest * 1000))}"
        )
    elif _until(sandbox.expires_at) <= 0:
        await rescue.note_runs()
        if in_use or occupancy.keeps(kept.id) or not await rescue.save_or_extend():
            return
        if not occupancy.keeps(kept.id):  # a run may have come during the snapshot
            await kept.doom(SandboxState.EXPIRED, TIME_UP)


async def _recall_extension(kept: Kept) -> None:
    """Another machine may have extended it, which a first process forgets when it stops."""
    recalled = await kept.host.sandboxes.recall(kept.plan.target_id or "")
    if recalled and recalled.expires_at > kept.sandbox.expires_at:
        await kept.adopt_times(replace(kept.sandbox, expires_at=recalled.expires_at))


def _until(moment: datetime) -> float:
    return (moment - datetime.now(UTC)).total_seconds()
