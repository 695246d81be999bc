"""Creates, lists, inspects, extends and removes sandboxes, and takes, lists and removes their snapshots."""

import asyncio
import hashlib
import sqlite3
from collections.abc import AsyncGenerator
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from runwatch.core.access import record, refusals_recorded
from runwatch.core.access.grants import own_names
from runwatch.core.hosts.endpoints import same_address
from runwatch.core.model.errors import Conflict, HostFailed, InvalidInput, NotAllowed, TooMany, Unsupported
from runwatch.core.model.hosts import Capability, Target, TargetState
from runwatch.core.model.runs import Launch, Run
from runwatch.core.model.sandboxes import (
    CreateSandbox,
    CreationProgress,
    ExtendSandbox,
    GetSandbox,
    Health,
    ListSandboxes,
    ListSnapshots,
    RemoveSandbox,
    RemoveSnapshot,
    RunFromSnapshot,
    Sandbox,
    SandboxList,
    SandboxState,
    Snapshot,
    TakeSnapshot,
    WatchSandboxes,
)
from runwatch.core.model.units import format_duration
from runwatch.core.sandboxes.deadline import NoAnswer, query_deadline
from runwatch.core.sandboxes.draft import Drafter
from runwatch.core.sandboxes.listing import SandboxLister
from runwatch.core.sandboxes.live import LiveSandbox
from runwatch.core.sandboxes.lookup import (
    FoundSandbox,
    creation_error,
    find_refreshed,
    find_sandbox,
    gone_error,
    restart,
)
from runwatch.core.store import audit, sandboxes
from runwatch.core.store.audit import AuditEvent
from runwatch.core.store.sandboxes import SandboxInternals
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session
from runwatch.core.supervisor.submission import Submission

PROGRESS_SECONDS = 0.05  # between reports of a pull
LONGEST_AUDITED = 200  # characters of a name in an audit entry


@handles(CreateSandbox)
async def create_sandbox(session: Session, request: CreateSandbox) -> AsyncGenerator[CreationProgress, None]:
    """Create a sandbox, and yield its progress until it runs."""
    admission = asyncio.create_task(_admit(session, request))
    try:
        live = await asyncio.shield(admission)
    finally:  # once it is stored it must get its lifecycle, even if the caller has left
        await asyncio.gather(admission, return_exceptions=True)
    manager = session.services.sandboxes
    while live.state is SandboxState.CREATING:
        shown = live.progress
        yield CreationProgress(manager.current(live.sandbox), live.pull)
        await asyncio.sleep(PROGRESS_SECONDS if live.pull else 0)
        await live.until(lambda: live.progress != shown)  # noqa: B023
    await live.until(lambda: live.settled)
    if live.end_state:
        raise creation_error(live)
    yield CreationProgress(manager.current(live.sandbox))


async def _admit(session: Session, request: CreateSandbox) -> LiveSandbox:
    """Store a new sandbox and start its lifecycle, or return the one that the request's key made earlier."""
    services, spec, key = session.services, request.spec, session.caller.key(request.launch.key)
    fingerprint = hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()

    def find_earlier(connection: sqlite3.Connection) -> Sandbox | None:
        found = sandboxes.find_by_key(connection, session.caller.principal, key) if key else None
        if found and found[1] not in (None, fingerprint):
            raise Conflict(
                f"the key {request.launch.key!r} is {found[0].id}'s, a different request; use another key"
            )
        return found[0] if found else None

    named = "/".join(part[:70] for part in (spec.host, spec.name) if part) or None
    async with (
        services.sandboxes.lock_for_key(session.caller, request.launch.key),
        refusals_recorded(services.database, session.caller.event("sandbox.create", target=named)),
    ):
        if not (first := await services.database.read(find_earlier)):
            launch = session.with_secrets(request.launch, spec.secret_names)
            own_secrets = own_names(request.launch.secrets, launch.secrets)
            draft = await _drafter(session).standalone(spec, launch, own_secrets)
            async with services.sandboxes.reserve(session.caller, *draft) as live:
                first = await services.database.write(
                    lambda db: find_earlier(db) or _insert(db, session, live, key, fingerprint)
                )
                if first.id == live.id:
                    _start(session, live)
    if first.id not in services.sandboxes.live:
        raise gone_error(first, first.state if first.state.gone else SandboxState.REMOVED)
    return services.sandboxes.live[first.id]


@handles(RunFromSnapshot, changes=True)
async def run_from_snapshot(session: Session, request: RunFromSnapshot) -> Run:
    """Store a snapshot run together with its sandbox, which is created when the run's turn comes."""
    wanted, manager = request.sandbox, session.services.sandboxes
    spec, launch = replace(request.spec, target=wanted.host or "", service=None), request.launch
    # The request holds the values of the sandbox's secrets and of the run's together.
    own = {name: value for name, value in launch.secrets.items() if name in wanted.secret_names}
    values = {n: v for n, v in launch.secrets.items() if n in spec.secret_names or n not in own}
    submission = Submission(
        session,
        spec,
        replace(launch, secrets=values),
        fingerprint_extras=(wanted, request.fresh),
        other_secrets=own.values(),
    )
    async with manager.lock_for_key(session.caller, launch.key), submission.audited():
        if request.fresh and wanted.snapshot:
            raise InvalidInput(
                "a run can't start both afresh and from a snapshot; choose one", field="snapshot"
            )
        wanted = replace(wanted, snapshot=None) if wanted.snapshot == "latest" else wanted
        launch = session.with_secrets(Launch(secrets=own), wanted.secret_names)
        draft = await _drafter(session).for_run(
            wanted, launch, own_names(own, launch.secrets), fresh=request.fresh
        )
        sandbox, host = draft.sandbox, draft.host
        target = Target(
            target=sandbox.target,
            host=host.name,
            name=sandbox.target_name,
            id="",
            state=TargetState.STOPPED,
            isolated=sandbox.isolated,
            sandbox=sandbox.id,
        )
        async with manager.reserve(session.caller, *draft) as live:
            await submission.record([(host, target)], insert_sandbox=lambda db: _insert(db, session, live))
            if submission.runs[0].sandbox == live.id:
                _start(session, live)
    return submission.runs[0]


def _drafter(session: Session) -> Drafter:
    services = session.services
    return Drafter(services.sandboxes, services.access, session.caller, services.settings)


def _start(session: Session, live: LiveSandbox) -> None:
    # A registry's credential helper runs on the server, so it must get no variables from a workspace's user.
    creator_env = {} if session.caller.membership else session.environment.variables
    session.services.sandboxes.start(live, creator_env)


def _insert(
    connection: sqlite3.Connection,
    session: Session,
    live: LiveSandbox,
    key: str | None = None,
    fingerprint: str = "",
) -> Sandbox:
    sandboxes.insert(connection, live.sandbox, live.internals, key, fingerprint)
    audit.append(connection, _creation_event(session, live.sandbox, live.internals))
    return live.sandbox


def _creation_event(session: Session, sandbox: Sandbox, internals: SandboxInternals) -> AuditEvent:
    origin = "the latest snapshot" if internals.for_run and not internals.fresh else sandbox.image
    lifetime = format_duration(round((sandbox.expires_at - sandbox.created_at).total_seconds() * 1000))
    parts = [
        sandbox.id,
        f"from {sandbox.snapshot or origin}" if sandbox.snapshot or origin else None,
        f"for {lifetime}",
        f"network {sandbox.network_text}",
        *(f"volume {volume}" for volume in sandbox.volumes),
    ]
    detail = ", ".join(filter(None, parts))
    return session.caller.event("sandbox.create", "accepted", target=sandbox.target, detail=detail)


@handles(ListSandboxes, needs_settings=False)
async def list_sandboxes(session: Session, request: ListSandboxes) -> SandboxList:
    return await SandboxLister(session.services.sandboxes, session.caller).list_once(request.host)


@handles(WatchSandboxes, needs_settings=False)
def watch_sandboxes(session: Session, request: WatchSandboxes) -> AsyncGenerator[list[Sandbox], None]:
    return SandboxLister(session.services.sandboxes, session.caller).watch()


@handles(GetSandbox, needs_settings=False)
async def get_sandbox(session: Session, request: GetSandbox) -> Sandbox:
    """Return a sandbox with its health, which is found by running a command in it."""
    manager, found = (
        session.services.sandboxes,
        await find_refreshed(session.services.sandboxes, session.caller, request.sandbox),
    )
    sandbox = found.sandbox
    if found.live and found.live.end_state:
        if not found.live.removal_error:
            raise gone_error(sandbox, found.live.end_state)
        sandbox = replace(sandbox, reason=found.live.removal_error.message)
    elif sandbox.state is SandboxState.RUNNING:
        try:
            await session.services.hosts.require_writable(found.host)
            sandbox = replace(await _query_deadline(session, found), health=Health.HEALTHY)
        except NotAllowed:
            sandbox = replace(sandbox, reason="its host is read-only, so no command was tried")
        except HostFailed as error:
            sandbox = replace(sandbox, health=Health.UNHEALTHY, reason=error.message)
    elif sandbox.state in (SandboxState.PAUSED, SandboxState.STOPPED):
        sandbox = replace(sandbox, health=Health.UNHEALTHY, reason=sandbox.reason or f"it is {sandbox.state}")
    return manager.current(sandbox)


@handles(ExtendSandbox, changes=True)
async def extend_sandbox(session: Session, request: ExtendSandbox) -> Sandbox:
    """Move a sandbox's deadline, up to its maximum age. Start it first if it is stopped."""
    services = session.services
    event = session.caller.event("sandbox.extend", target=request.sandbox[:LONGEST_AUDITED])
    async with refusals_recorded(services.database, event):
        if request.by_ms is not None and request.by_ms <= 0:
            raise InvalidInput("an extension must be above zero; give one such as 30m", field="by_ms")
        found = await find_refreshed(services.sandboxes, session.caller, request.sandbox)
        session.caller.require_own(found.sandbox, found.sandbox.target)
        await services.hosts.require_writable(found.host)
        if found.sandbox.state is SandboxState.STOPPED:  # only its first process can move the deadline
            await restart(services.sandboxes, session.caller, found)
        elif found.sandbox.state is SandboxState.PAUSED:
            raise Conflict(f"{found.sandbox.target} is paused; unpause it, and then extend it")
        before = await _query_deadline(session, found)
        available_ms = round(
            (before.max_expires_at - max(before.expires_at, datetime.now(UTC))).total_seconds() * 1000
        )
        if available_ms < 1000:
            raise Conflict(
                f"{before.target} already lives to its maximum age; snapshot it, and create another"
            )
        if request.by_ms and request.by_ms > available_ms + 1000:
            raise InvalidInput(
                f"that would take {before.target} past its maximum age;"
                f" add {format_duration(available_ms)} at most",
                field="by_ms",
            )
        more = min(request.by_ms or services.settings.sandboxes.ttl, available_ms + 1000)
        event = replace(
            event, target=before.target, detail=f"{before.id}, by {format_duration(min(more, available_ms))}"
        )
        await record(services.database, event)  # first, so that no time is granted unaudited
        return services.sandboxes.current(await _query_deadline(session, found, more))


@handles(RemoveSandbox, changes=True, needs_settings=False)
async def remove_sandbox(session: Session, request: RemoveSandbox) -> Sandbox:
    """Remove a sandbox and cancel its runs. If its host can't be reached, the removal is retried later."""
    services, caller = session.services, session.caller
    event = caller.event("sandbox.remove", "accepted", target=request.sandbox[:LONGEST_AUDITED])
    reason = f"it was removed by {caller.principal}"
    async with refusals_recorded(services.database, event):
        sandbox, host, _, live = await find_sandbox(services.sandboxes, caller, request.sandbox)
        caller.require_own(sandbox, sandbox.target)
        await services.hosts.require_writable(host)
        event = replace(event, target=sandbox.target, detail=sandbox.id)
        if not live:  # another machine's, which has no lifecycle here
            await record(services.database, event, urgent=True)
            await services.sandboxes.runs.cancel(sandbox.id, f"its sandbox is gone: {reason}")
            await services.sandboxes.runs.wait_for_endings(sandbox.id)
            await host.sandboxes.remove(sandbox)
            ended = replace(event, action="sandbox.end", outcome="removed", detail=f"{sandbox.id}: {reason}")
            await record(services.database, ended, urgent=True)
            return services.sandboxes.current(replace(sandbox, state=SandboxState.REMOVED, reason=reason))
    await live.begin_removal(SandboxState.REMOVED, reason, event)
    await live.until(lambda: live.settled)
    if live.removal_error and not live.state.gone:
        raise type(live.removal_error)(
            f"{sandbox.target} will be removed once it can be: {live.removal_error.message}"
        )
    return services.sandboxes.current(live.sandbox)


async def _query_deadline(session: Session, found: FoundSandbox, more_ms: int = 0) -> Sandbox:
    """Return a sandbox's record with the deadline that it holds itself, after adding `more_ms` to that."""
    pool, live, target_id = session.services.pool, found.live, found.require_target_id()
    try:
        if live:
            deadline = await live.query_deadline(more_ms=more_ms)
        else:
            deadline = await query_deadline(pool, found.host, target_id, more_ms=more_ms)
    except NoAnswer as error:
        raise HostFailed(
            f"in {found.sandbox.target}, {error.message}; check its limits, or remove it"
        ) from None
    sandbox = deadline.apply_to(live.sandbox if live else replace(found.sandbox, state=SandboxState.RUNNING))
    sandbox = replace(sandbox, expires_at=deadline.expires_at) if more_ms else sandbox
    if live:
        await live.update_deadline(sandbox)
    if more_ms:
        await found.host.sandboxes.store_deadline(sandbox, target_id)
    return sandbox


@handles(TakeSnapshot, changes=True)
async def take_snapshot(session: Session, request: TakeSnapshot) -> Snapshot:
    services, caller = session.services, session.caller
    event = caller.event("snapshot.take", target=request.sandbox[:LONGEST_AUDITED])
    async with refusals_recorded(services.database, event):
        found = await find_refreshed(services.sandboxes, session.caller, request.sandbox)
        await services.hosts.require_writable(found.host)
        if Capability.SNAPSHOTS not in found.host.capabilities:
            raise Unsupported(f"'{found.host.name}' can't take snapshots; copy files out with `runwatch cp`")
        if caller.membership:
            most = caller.membership.resolved.workspace.max_snapshots
            if await services.sandboxes.snapshots.count_manual(caller.workspace) >= most:
                raise TooMany(f"'{caller.workspace}' has its limit of {most} snapshots; remove one")
        return await services.sandboxes.snapshots.take(
            caller, found.host, found.sandbox, found.require_target_id()
        )


@handles(ListSnapshots, needs_settings=False)
async def list_snapshots(session: Session, request: ListSnapshots) -> list[Snapshot]:
    services, caller = session.services, session.caller
    host = None if request.host is None else await session.scope.get(request.host)
    stored = await services.sandboxes.snapshots.visible_to(caller)
    return [snapshot for snapshot, endpoint in stored if not host or same_address(endpoint, host.endpoint)]


@handles(RemoveSnapshot, changes=True, needs_settings=False)
async def remove_snapshot(session: Session, request: RemoveSnapshot) -> Snapshot:
    services, caller = session.services, session.caller
    event = caller.event("snapshot.remove", target=request.snapshot[:LONGEST_AUDITED])
    async with refusals_recorded(services.database, event):
        snapshot, endpoint = stored = await services.sandboxes.snapshots.find(caller, request.snapshot)
        caller.require_own(snapshot, snapshot.id)
        await services.hosts.require_writable(services.hosts.at(snapshot.host, endpoint))
        await services.sandboxes.snapshots.remove(caller, stored)
    return snapshot
