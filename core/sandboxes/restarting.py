"""Starts a stopped sandbox again at its next use, with the deadline that it had."""

from datetime import UTC, datetime

from msgspec.structs import replace

from runwatch.core.access import Caller, record
from runwatch.core.hosts.base import Host
from runwatch.core.model.errors import HostFailed, HostUnreachable, NotAllowed, NotFound
from runwatch.core.model.hosts import Target, TargetState
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.core.sandboxes import deadline
from runwatch.core.sandboxes.expiry import TIME_UP, look, read_deadline
from runwatch.core.sandboxes.finding import Found, gone, recalled
from runwatch.core.sandboxes.kept import Kept
from runwatch.core.sandboxes.manager import SandboxManager


async def ready_for_use(manager: SandboxManager, caller: Caller, host: Host, target: Target) -> Target:
    """Returns the target as it is once any snapshot of it is taken, and it is started if it was stopped."""
    if not target.sandbox:
        return target
    kept = manager.kept.get(target.sandbox)
    if target.state is TargetState.PAUSED or manager.snapshots.is_taking(target.sandbox):
        await manager.snapshots.await_taken(target.sandbox)
        target = await host.find(target.id) or target
    if target.state not in (TargetState.STOPPED, TargetState.RESTARTING):
        return target
    try:
        await manager.hosts.require_writable(host)
    except NotAllowed:  # its files can still be read from outside
        return target
    if not (sandbox := kept.sandbox if kept else await recalled(host, target)):
        raise NotFound(f"there is no target '{target.target}' any more; see `runwatch ps`")
    await restart(manager, caller, Found(sandbox, host, target.id, kept))
    return replace(target, state=TargetState.RUNNING)


async def restart(manager: SandboxManager, caller: Caller, found: Found) -> None:
    if found.kept:
        await _restart_own(manager, caller, found.kept)
    elif found.sandbox.expires_at <= datetime.now(UTC):
        raise gone(replace(found.sandbox, reason=TIME_UP), SandboxState.EXPIRED)
    else:
        await _start(manager, caller, found.host, found.sandbox, found.running())
        await deadline.ask(manager.pool, found.host, found.running(), restore=found.sandbox)


async def _restart_own(manager: SandboxManager, caller: Caller, kept: Kept) -> None:
    async with kept.turn:
        await look(kept)
        try:
            if kept.state is SandboxState.STOPPED:
                await _start(manager, caller, kept.host, kept.sandbox, kept.plan.target_id or "")
        finally:
            await look(kept)
            if kept.plan.fate:
                raise gone(kept.sandbox, kept.plan.fate)
    try:
        if kept.restarted or kept.state is not SandboxState.RUNNING:
            await read_deadline(kept, manager.pool)
    except deadline.NoAnswer as error:
        raise _cannot_start(kept.sandbox, error) from None


async def _start(
    manager: SandboxManager, caller: Caller, host: Host, sandbox: Sandbox, target_id: str
) -> None:
    act = caller.act("sandbox.start", target=sandbox.target, detail=f"{sandbox.id} was stopped")
    await record(manager.database, replace(act, workspace=sandbox.workspace))
    try:
        await host.sandboxes.start(sandbox, target_id)
    except HostUnreachable:
        raise
    except HostFailed as error:
        raise _cannot_start(sandbox, error) from None


def _cannot_start(sandbox: Sandbox, error: HostFailed) -> HostFailed:
    return HostFailed(
        f"{sandbox.target} was stopped, and can't start again ({error.message});"
        " `runwatch sandbox snapshot` can still save its files"
    )
