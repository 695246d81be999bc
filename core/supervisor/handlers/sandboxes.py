"""Lists, inspects, extends and removes sandboxes."""

from collections.abc import AsyncGenerator
from datetime import UTC, datetime

from msgspec.structs import replace

from runwatch.core.access import record, refusals_recorded
from runwatch.core.model.errors import Conflict, HostFailed, InvalidInput, NotAllowed
from runwatch.core.model.sandboxes import (
    ExtendSandbox,
    GetSandbox,
    Health,
    ListSandboxes,
    RemoveSandbox,
    Sandbox,
    SandboxList,
    SandboxState,
    WatchSandboxes,
)
from runwatch.core.model.units import format_duration
from runwatch.core.sandboxes import deadline
from runwatch.core.sandboxes.census import Census
from runwatch.core.sandboxes.expiry import look, read_deadline
from runwatch.core.sandboxes.finding import Found, find_sandbox, gone
from runwatch.core.sandboxes.restarting import restart
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session

LONGEST_AUDITED = 200


@handles(ListSandboxes, needs_settings=False)
async def list_sandboxes(session: Session, request: ListSandboxes) -> SandboxList:
    return await Census(session.services.sandboxes, session.caller).once(request.host)


@handles(WatchSandboxes, needs_settings=False)
def watch_sandboxes(session: Session, request: WatchSandboxes) -> AsyncGenerator[list[Sandbox], None]:
    return Census(session.services.sandboxes, session.caller).changes()


@handles(GetSandbox, needs_settings=False)
async def get_sandbox(session: Session, request: GetSandbox) -> Sandbox:
    manager, found = session.services.sandboxes, await find_current(session, request.sandbox)
    sandbox = found.sandbox
    if found.kept and found.kept.plan.fate:
        if not found.kept.obstacle:
            raise gone(sandbox, found.kept.plan.fate)
        sandbox = replace(sandbox, reason=found.kept.obstacle.message)
    elif sandbox.state is SandboxState.RUNNING:
        try:
            await session.services.hosts.require_writable(found.host)
            sandbox = replace(await _read_deadline(session, found), health=Health.HEALTHY)
        except NotAllowed:
            sandbox = replace(sandbox, reason="its host is read-only, so no command was tried")
        except HostFailed as error:
            sandbox = replace(sandbox, health=Health.UNHEALTHY, reason=error.message)
    elif sandbox.state in (SandboxState.PAUSED, SandboxState.STOPPED):
        sandbox = replace(sandbox, health=Health.UNHEALTHY, reason=sandbox.reason or f"it is {sandbox.state}")
    return manager.current(sandbox)


@handles(ExtendSandbox, changes=True)
async def extend_sandbox(session: Session, request: ExtendSandbox) -> Sandbox:
    services = session.services
    act = session.caller.act("sandbox.extend", target=request.sandbox[:LONGEST_AUDITED])
    async with refusals_recorded(services.database, act):
        if request.by_ms is not None and request.by_ms <= 0:
            raise InvalidInput("an extension must be above zero; give one such as 30m", field="by_ms")
        found = await find_current(session, request.sandbox)
        session.caller.require_own(found.sandbox, found.sandbox.target)
        await services.hosts.require_writable(found.host)
        if found.sandbox.state is SandboxState.STOPPED:  # its first process keeps the deadline
            await restart(services.sandboxes, session.caller, found)
        elif found.sandbox.state is SandboxState.PAUSED:
            raise Conflict(f"{found.sandbox.target} is paused; unpause it, and then extend it")
        before = await _read_deadline(session, found)
        room = round(
            (before.max_expires_at - max(before.expires_at, datetime.now(UTC))).total_seconds() * 1000
        )
        if room < 1000:
            raise Conflict(
                f"{before.target} already lives to its maximum age; snapshot it, and create another"
            )
        if request.by_ms and request.by_ms > room + 1000:
            raise InvalidInput(
                f"that would take {before.target} past its maximum age; add {format_duration(room)} at most",
                field="by_ms",
            )
        more = min(request.by_ms or services.settings.sandboxes.ttl, room + 1000)
        act = replace(act, target=before.target, detail=f"{before.id}, by {format_duration(min(more, room))}")
        await record(services.database, act)  # first, so that no time is granted without it
        return services.sandboxes.current(await _read_deadline(session, found, more))


@handles(RemoveSandbox, changes=True, needs_settings=False)
async def remove_sandbox(session: Session, request: RemoveSandbox) -> Sandbox:
    services, caller = session.services, session.caller
    act = caller.act("sandbox.remove", "accepted", target=request.sandbox[:LONGEST_AUDITED])
    reason = f"it was removed by {caller.principal}"
    async with refusals_recorded(services.database, act):
        sandbox, host, _, kept = await find_sandbox(services.sandboxes, caller, request.sandbox)
        caller.require_own(sandbox, sandbox.target)
        await services.hosts.require_writable(host)
        act = replace(act, target=sandbox.target, detail=sandbox.id)
        if not kept:
            await record(services.database, act, urgent=True)
            await services.sandboxes.occupancy.clear(sandbox.id, f"its sandbox is gone: {reason}")
            await host.sandboxes.remove(sandbox)
            ended = replace(act, action="sandbox.end", outcome="removed", detail=f"{sandbox.id}: {reason}")
            await record(services.database, ended, urgent=True)
            return services.sandboxes.current(replace(sandbox, state=SandboxState.REMOVED, reason=reason))
    await kept.doom(SandboxState.REMOVED, reason, act)
    await kept.until(lambda: kept.settled)
    if kept.obstacle and not kept.state.gone:
        raise type(kept.obstacle)(f"{sandbox.target} will be removed once it can be: {kept.obstacle.message}")
    return services.sandboxes.current(kept.sandbox)


async def find_current(session: Session, name: str) -> Found:
    found = await find_sandbox(session.services.sandboxes, session.caller, name)
    if found.kept:
        snapshots = session.services.sandboxes.snapshots
        while True:  # a snapshot's pause is waited out
            await snapshots.await_taken(found.kept.id)
            await look(found.kept)
            if found.kept.state is not SandboxState.PAUSED or not snapshots.is_taking(found.kept.id):
                break
        return found._replace(sandbox=found.kept.sandbox, target_id=found.kept.plan.target_id)
    return found


async def _read_deadline(session: Session, found: Found, more_ms: int = 0) -> Sandbox:
    pool, kept, target_id = session.services.runs.pool, found.kept, found.running()
    try:
        if kept:
            reading = await read_deadline(kept, pool, more_ms=more_ms)
        else:
            reading = await deadline.ask(pool, found.host, target_id, more_ms=more_ms)
    except deadline.NoAnswer as error:
        raise HostFailed(
            f"in {found.sandbox.target}, {error.message}; check its limits, or remove it"
        ) from None
    sandbox = reading.applied(kept.sandbox if kept else replace(found.sandbox, state=SandboxState.RUNNING))
    sandbox = replace(sandbox, expires_at=reading.expires_at) if more_ms else sandbox
    if kept:
        await kept.adopt_times(sandbox)
    if more_ms:
        await found.host.sandboxes.note_extension(sandbox, target_id)
    return sandbox
