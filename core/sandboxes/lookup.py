"""From what a user typed to a sandbox, or to any target, with what became of a sandbox that is gone."""

from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.access import Caller, record
from runwatch.core.access.scope import WorkspaceScope
from runwatch.core.hosts import lookup
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.lookup import HostScope
from runwatch.core.hosts.messages import list_names, one_line
from runwatch.core.model.errors import (
    Conflict,
    HostFailed,
    HostUnreachable,
    InvalidInput,
    NotAllowed,
    NotFound,
    RunwatchError,
)
from runwatch.core.model.hosts import Target, TargetState
from runwatch.core.model.sandboxes import SANDBOX_ID, SANDBOX_NAME, Sandbox, SandboxState, target_name
from runwatch.core.sandboxes import deadline
from runwatch.core.sandboxes.lifecycle import TIME_UP, look, read_deadline, state_of
from runwatch.core.sandboxes.live import LiveSandbox
from runwatch.core.sandboxes.manager import SandboxManager
from runwatch.core.store import sandboxes

PAST = {
    SandboxState.EXPIRED: "has expired",
    SandboxState.REMOVED: "is gone",
    SandboxState.FAILED: "could not be created",
}


class FoundSandbox(NamedTuple):
    sandbox: Sandbox
    host: Host
    target_id: str | None
    kept: LiveSandbox | None  # None for another machine's

    def running(self) -> str:
        """Its id as a target."""
        if self.kept:
            _require_usable(self.kept)
        assert self.target_id
        return self.target_id


def reach_of(manager: SandboxManager, caller: Caller) -> HostScope:
    if not caller.membership:
        return HostScope(manager.hosts, caller.ambient)
    return WorkspaceScope(
        manager.hosts, caller.membership.resolved, lambda id: _kept(manager, caller, id) is not None
    )


async def find_target(
    manager: SandboxManager, caller: Caller, text: str, service: str | None
) -> tuple[Host, Target]:
    if service is None and (kept := await _own_by_id(manager, caller, text)):
        _require_usable(kept)
        if not (target := await kept.host.find(kept.internals.target_id or "")):
            await look(kept)
            raise gone(kept.sandbox, kept.internals.end_state or SandboxState.REMOVED)
        await _require_alive(kept, target)
        return kept.host, target
    try:
        host, target = await lookup.find_target(reach_of(manager, caller), text, service)
    except NotFound:
        # Only now, so that no sandbox can take the place of a container that has its name.
        if caller.workspace and service is None and (kept := await _own_by_name(manager, caller, text)):
            return await find_target(manager, caller, kept.id, None)
        await _explain_absence(manager, caller, text)
        raise
    if kept := manager.live.get(target.sandbox or ""):
        await _require_alive(kept, target)
    return host, target


async def find_sandbox(manager: SandboxManager, caller: Caller, text: str) -> FoundSandbox:
    if not (kept := await _own_by_id(manager, caller, text) or await _own_by_name(manager, caller, text)):
        try:
            host, target = await lookup.find_target(reach_of(manager, caller), text, None)
        except NotFound:
            await _explain_absence(manager, caller, text)
            raise NotFound(f"there is no sandbox '{one_line(text)}'; see `runwatch sandbox ls`") from None
        if not (kept := manager.live.get(target.sandbox or "")):
            if not (sandbox := await recalled(host, target)):
                raise InvalidInput(
                    f"{target.target} is not a sandbox that runwatch created; see `runwatch sandbox ls`"
                )
            return FoundSandbox(sandbox, host, target.id, None)
    return FoundSandbox(kept.sandbox, kept.host, kept.internals.target_id, kept)


async def recalled(host: Host, target: Target) -> Sandbox | None:
    """Another machine's sandbox, under this machine's name for its host."""
    if not (target.sandbox and (sandbox := await host.sandboxes.read_record(target.id))):
        return None
    state = state_of(target.state)
    return replace(sandbox, id=target.sandbox, host=host.name, target=target.target, state=state)


def gone(sandbox: Sandbox, fate: SandboxState) -> NotFound:
    why = "" if sandbox.reason == TIME_UP else f" ({sandbox.reason})"
    return NotFound(
        f"the sandbox {sandbox.target} {PAST[fate]}{why}; create another with `runwatch sandbox create`",
        state=fate.value,
    )


async def _require_alive(kept: LiveSandbox, target: Target) -> None:
    """One that is stopped may be past its deadline, or have ended for good."""
    if target.state is TargetState.STOPPED:
        await look(kept)
    _require_usable(kept)


def _require_usable(kept: LiveSandbox) -> None:
    if kept.internals.end_state:
        raise gone(kept.sandbox, kept.internals.end_state)
    if kept.state is SandboxState.CREATING:
        raise Conflict(f"the sandbox {kept.sandbox.target} is still being created; try again in a moment")


def _kept(manager: SandboxManager, caller: Caller, sandbox_id: str) -> LiveSandbox | None:
    kept = manager.live.get(sandbox_id)
    return kept if kept and caller.sees(kept.sandbox) else None


def _in_full(caller: Caller, name: str) -> str:
    return (
        target_name(name, caller.workspace)
        if SANDBOX_NAME.fullmatch(name) and not SANDBOX_ID.fullmatch(name)
        else name
    )


async def _own_by_id(manager: SandboxManager, caller: Caller, text: str) -> LiveSandbox | None:
    """Its record says where it is, so no other host is asked."""
    if not SANDBOX_ID.fullmatch(text):
        return None
    if not _kept(manager, caller, text):
        past = await manager.database.read(lambda db: sandboxes.latest(db, text, None, caller.workspace))
        if past and past.state.gone and "never confirmed" not in str(past.reason):
            raise gone(past, past.state)
    if (kept := _kept(manager, caller, text)) and caller.membership:
        await reach_of(manager, caller).get(kept.sandbox.host)  # which the owner may have removed
    return kept


async def _own_by_name(manager: SandboxManager, caller: Caller, text: str) -> LiveSandbox | None:
    host_name, slash, name = text.partition("/") if "/" in text else ("", "", text)
    reach, name = reach_of(manager, caller), _in_full(caller, name)
    if slash:
        kept = manager.named(await reach.get(host_name), name)
        return kept and _kept(manager, caller, kept.id)
    named = [
        kept
        for kept in manager.live.values()
        if kept.sandbox.target_name == name and caller.sees(kept.sandbox)
    ]
    if len(named) > 1:
        choices = list_names(f"{kept.sandbox.target} ({kept.id})" for kept in named)
        raise InvalidInput(f"'{name}' could be any of {choices}; write one of those")
    return named[0] if named else None


async def _explain_absence(manager: SandboxManager, caller: Caller, text: str) -> None:
    host_name, _, name = text.rpartition("/")
    past = await manager.database.read(
        lambda db: sandboxes.latest(db, _in_full(caller, name), host_name or None, caller.workspace)
    )
    if kept := manager.live.get(past.id if past else ""):
        await look(kept)
        _require_usable(kept)
    elif past and past.state.gone:
        raise gone(past, past.state)


def failure_of(kept: LiveSandbox) -> RunwatchError:
    return kept.failure or gone(kept.sandbox, kept.internals.end_state or SandboxState.FAILED)


async def ready_for_use(manager: SandboxManager, caller: Caller, host: Host, target: Target) -> Target:
    """Returns the target as it is once any snapshot of it is taken, and it is started if it was stopped."""
    if not target.sandbox:
        return target
    kept = manager.live.get(target.sandbox)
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
    await restart(manager, caller, FoundSandbox(sandbox, host, target.id, kept))
    return replace(target, state=TargetState.RUNNING)


async def restart(manager: SandboxManager, caller: Caller, found: FoundSandbox) -> None:
    if found.kept:
        await _restart_own(manager, caller, found.kept)
    elif found.sandbox.expires_at <= datetime.now(UTC):
        raise gone(replace(found.sandbox, reason=TIME_UP), SandboxState.EXPIRED)
    else:
        await _start(manager, caller, found.host, found.sandbox, found.running())
        await deadline.ask(manager.pool, found.host, found.running(), restore=found.sandbox)


async def _restart_own(manager: SandboxManager, caller: Caller, kept: LiveSandbox) -> None:
    async with kept.turn:
        await look(kept)
        try:
            if kept.state is SandboxState.STOPPED:
                await _start(manager, caller, kept.host, kept.sandbox, kept.internals.target_id or "")
        finally:
            await look(kept)
            if kept.internals.end_state:
                raise gone(kept.sandbox, kept.internals.end_state)
    try:
        if kept.restarted or kept.state is not SandboxState.RUNNING:
            await read_deadline(kept, manager.pool)
    except deadline.NoAnswer as error:
        raise _cannot_start(kept.sandbox, error) from None


async def _start(
    manager: SandboxManager, caller: Caller, host: Host, sandbox: Sandbox, target_id: str
) -> None:
    event = caller.event("sandbox.start", target=sandbox.target, detail=f"{sandbox.id} was stopped")
    await record(manager.database, replace(event, workspace=sandbox.workspace))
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
