"""Finds the sandbox or target that a user names, says what became of one that is gone, and restarts it."""

from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.access import Caller, record
from runwatch.core.access.scope import WorkspaceScope
from runwatch.core.hosts import lookup
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.lookup import HostScope, OwnerScope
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
from runwatch.core.sandboxes.deadline import NoAnswer, query_deadline
from runwatch.core.sandboxes.live import TIME_UP, LiveSandbox, state_of
from runwatch.core.sandboxes.manager import SandboxManager
from runwatch.core.store import sandboxes

ENDINGS = {
    SandboxState.EXPIRED: "has expired",
    SandboxState.REMOVED: "is gone",
    SandboxState.FAILED: "could not be created",
}


class FoundSandbox(NamedTuple):
    """A sandbox of this machine's or of another's, and where it is."""

    sandbox: Sandbox
    host: Host
    target_id: str | None
    live: LiveSandbox | None  # None if another machine created it

    def require_target_id(self) -> str:
        """Return its container's id. Raise if it is still being created, or is being removed."""
        if self.live:
            _require_usable(self.live)
        assert self.target_id
        return self.target_id


def scope_for(manager: SandboxManager, caller: Caller) -> HostScope:
    """Return the hosts and targets that a caller can see."""
    if not caller.membership:
        return OwnerScope(manager.hosts, caller.caller_env)
    return WorkspaceScope(
        manager.hosts, caller.membership.resolved, lambda id: _visible(manager, caller, id) is not None
    )


async def find_target(
    manager: SandboxManager, caller: Caller, text: str, service: str | None
) -> tuple[Host, Target]:
    """Find any target by its name, or a sandbox by its id too.

    Raise if it is a sandbox that can't be used.
    """
    if service is None and (live := await _live_by_id(manager, caller, text)):
        _require_usable(live)
        if not (target := await live.host.find(live.target_id)):
            await live.refresh()
            raise gone_error(live.sandbox, live.end_state or SandboxState.REMOVED)
        await _require_alive(live, target)
        return live.host, target
    try:
        host, target = await lookup.find_target(scope_for(manager, caller), text, service)
    except NotFound:
        # A bare name is tried last, so that no sandbox can take the place of a container with that name.
        if caller.workspace and service is None and (live := await _live_by_name(manager, caller, text)):
            return await find_target(manager, caller, live.id, None)
        await _explain_absence(manager, caller, text)
        raise
    if live := manager.live.get(target.sandbox or ""):
        await _require_alive(live, target)
    return host, target


async def find_sandbox(manager: SandboxManager, caller: Caller, text: str) -> FoundSandbox:
    """Find a sandbox by its id or name, among this supervisor's and then on the hosts."""
    if not (live := await _live_by_id(manager, caller, text) or await _live_by_name(manager, caller, text)):
        try:
            host, target = await lookup.find_target(scope_for(manager, caller), text, None)
        except NotFound:
            await _explain_absence(manager, caller, text)
            raise NotFound(f"there is no sandbox '{one_line(text)}'; see `runwatch sandbox ls`") from None
        if not (live := manager.live.get(target.sandbox or "")):
            if not (sandbox := await read_foreign(host, target)):
                raise InvalidInput(
                    f"{target.target} is not a sandbox that runwatch created; see `runwatch sandbox ls`"
                )
            return FoundSandbox(sandbox, host, target.id, None)
    return FoundSandbox(live.sandbox, live.host, live.internals.target_id, live)


async def find_refreshed(manager: SandboxManager, caller: Caller, text: str) -> FoundSandbox:
    """Find a sandbox, with its state as its host has it now. Wait out any pause for a snapshot."""
    found = await find_sandbox(manager, caller, text)
    if not (live := found.live):
        return found
    while True:
        await manager.snapshots.wait_until_taken(live.id)
        await live.refresh()
        if live.state is not SandboxState.PAUSED or not manager.snapshots.is_taking(live.id):
            return found._replace(sandbox=live.sandbox, target_id=live.internals.target_id)


async def read_foreign(host: Host, target: Target) -> Sandbox | None:
    """Read the record of another machine's sandbox from its host, under this machine's name for that host."""
    if not (target.sandbox and (sandbox := await host.sandboxes.read_record(target.id))):
        return None
    state = state_of(target.state)
    return replace(sandbox, id=target.sandbox, host=host.name, target=target.target, state=state)


async def ready_for_use(manager: SandboxManager, caller: Caller, host: Host, target: Target) -> Target:
    """Return a target once any snapshot of it is taken. If it is a stopped sandbox, start it first."""
    if not target.sandbox:
        return target
    live = manager.live.get(target.sandbox)
    if target.state is TargetState.PAUSED or manager.snapshots.is_taking(target.sandbox):
        await manager.snapshots.wait_until_taken(target.sandbox)
        target = await host.find(target.id) or target
    if target.state not in (TargetState.STOPPED, TargetState.RESTARTING):
        return target
    try:
        await manager.hosts.require_writable(host)
    except NotAllowed:  # its files can still be read from outside
        return target
    if not (sandbox := live.sandbox if live else await read_foreign(host, target)):
        raise NotFound(f"there is no target '{target.target}' any more; see `runwatch ps`")
    await restart(manager, caller, FoundSandbox(sandbox, host, target.id, live))
    return replace(target, state=TargetState.RUNNING)


async def restart(manager: SandboxManager, caller: Caller, found: FoundSandbox) -> None:
    """Start a stopped sandbox again, and give it back the deadline that it had."""
    if found.live:
        await _restart_live(manager, caller, found.live)
    elif found.sandbox.expires_at <= datetime.now(UTC):
        raise gone_error(replace(found.sandbox, reason=TIME_UP), SandboxState.EXPIRED)
    else:
        await _start(manager, caller, found.host, found.sandbox, found.require_target_id())
        await query_deadline(manager.pool, found.host, found.require_target_id(), restore=found.sandbox)


async def _restart_live(manager: SandboxManager, caller: Caller, live: LiveSandbox) -> None:
    async with live.lock:
        await live.refresh()
        try:
            if live.state is SandboxState.STOPPED:
                await _start(manager, caller, live.host, live.sandbox, live.target_id)
        finally:
            await live.refresh()
            if live.end_state:
                raise gone_error(live.sandbox, live.end_state)
    try:
        if live.restarted or live.state is not SandboxState.RUNNING:
            await live.query_deadline()
    except NoAnswer as error:
        raise _cannot_start(live.sandbox, error) from None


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


def gone_error(sandbox: Sandbox, end_state: SandboxState) -> NotFound:
    """Return the error that says what became of a sandbox."""
    why = "" if sandbox.reason == TIME_UP else f" ({sandbox.reason})"
    return NotFound(
        f"the sandbox {sandbox.target} {ENDINGS[end_state]}{why};"
        " create another with `runwatch sandbox create`",
        state=end_state.value,
    )


def creation_error(live: LiveSandbox) -> RunwatchError:
    """Return why a sandbox never came to run."""
    return live.failure or gone_error(live.sandbox, live.end_state or SandboxState.FAILED)


async def _require_alive(live: LiveSandbox, target: Target) -> None:
    """Require a usable sandbox. One that is stopped may be past its deadline, or have ended for good."""
    if target.state is TargetState.STOPPED:
        await live.refresh()
    _require_usable(live)


def _require_usable(live: LiveSandbox) -> None:
    if live.end_state:
        raise gone_error(live.sandbox, live.end_state)
    if live.state is SandboxState.CREATING:
        raise Conflict(f"the sandbox {live.sandbox.target} is still being created; try again in a moment")


def _visible(manager: SandboxManager, caller: Caller, sandbox_id: str) -> LiveSandbox | None:
    """Return the live sandbox with this id, if the caller may see it."""
    live = manager.live.get(sandbox_id)
    return live if live and caller.sees(live.sandbox) else None


def _target_name(caller: Caller, name: str) -> str:
    """Return the name that a sandbox of the caller's has as a target. Leave any other text as it is."""
    return (
        target_name(name, caller.workspace)
        if SANDBOX_NAME.fullmatch(name) and not SANDBOX_ID.fullmatch(name)
        else name
    )


async def _live_by_id(manager: SandboxManager, caller: Caller, text: str) -> LiveSandbox | None:
    """Return the live sandbox with this id, asking no host. Raise if the id is of one that is gone."""
    if not SANDBOX_ID.fullmatch(text):
        return None
    if not _visible(manager, caller, text):
        past = await manager.database.read(lambda db: sandboxes.latest(db, text, None, caller.workspace))
        if past and past.state.gone and "never confirmed" not in str(past.reason):
            raise gone_error(past, past.state)
    if (live := _visible(manager, caller, text)) and caller.membership:
        # This raises if the owner has taken that host away.
        await scope_for(manager, caller).get(live.sandbox.host)
    return live


async def _live_by_name(manager: SandboxManager, caller: Caller, text: str) -> LiveSandbox | None:
    host_name, slash, name = text.partition("/") if "/" in text else ("", "", text)
    scope, name = scope_for(manager, caller), _target_name(caller, name)
    if slash:
        live = manager.find_by_name(await scope.get(host_name), name)
        return live and _visible(manager, caller, live.id)
    named = [
        live
        for live in manager.live.values()
        if live.sandbox.target_name == name and caller.sees(live.sandbox)
    ]
    if len(named) > 1:
        choices = list_names(f"{live.sandbox.target} ({live.id})" for live in named)
        raise InvalidInput(f"'{name}' could be any of {choices}; write one of those")
    return named[0] if named else None


async def _explain_absence(manager: SandboxManager, caller: Caller, text: str) -> None:
    """Raise what became of the last sandbox with this name, if that explains why it was not found."""
    host_name, _, name = text.rpartition("/")
    past = await manager.database.read(
        lambda db: sandboxes.latest(db, _target_name(caller, name), host_name or None, caller.workspace)
    )
    if live := manager.live.get(past.id if past else ""):
        await live.refresh()
        _require_usable(live)
    elif past and past.state.gone:
        raise gone_error(past, past.state)
