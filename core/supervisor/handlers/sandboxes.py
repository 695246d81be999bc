"""Creates a sandbox, by itself or for one run from the latest snapshot."""

import asyncio
import hashlib
import sqlite3
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from runwatch.core.access import Caller, record, refusals_recorded
from runwatch.core.access.grants import own_names
from runwatch.core.access.scope import workspace_settings
from runwatch.core.hosts.base import Host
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
    Network,
    RemoveSandbox,
    RemoveSnapshot,
    RunFromSnapshot,
    Sandbox,
    SandboxList,
    SandboxSpec,
    SandboxState,
    Snapshot,
    TakeSnapshot,
    WatchSandboxes,
)
from runwatch.core.model.units import format_duration
from runwatch.core.sandboxes import deadline, draft, validation
from runwatch.core.sandboxes.lifecycle import look, read_deadline
from runwatch.core.sandboxes.listing import SandboxLister
from runwatch.core.sandboxes.live import LiveSandbox
from runwatch.core.sandboxes.lookup import FoundSandbox, failure_of, find_sandbox, gone, restart
from runwatch.core.sandboxes.network import (
    choose_network,
    choose_proxies,
    require_enforced,
    with_network,
    with_proxies,
)
from runwatch.core.store import audit, sandboxes
from runwatch.core.store.audit import AuditEvent
from runwatch.core.store.sandboxes import SandboxInternals
from runwatch.core.store.workspaces import ResolvedWorkspace
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Services, Session
from runwatch.core.supervisor.submission import Submission

PROGRESS_SECONDS = 0.05
LEARNING_SECONDS = 2


@handles(CreateSandbox)
async def create_sandbox(session: Session, request: CreateSandbox) -> AsyncGenerator[CreationProgress, None]:
    admission = asyncio.create_task(_admit(session, request))
    try:
        kept = await asyncio.shield(admission)
    finally:  # once it is recorded it must have its task, though the caller has left
        await asyncio.gather(admission, return_exceptions=True)
    manager = session.services.sandboxes
    while kept.state is SandboxState.CREATING:
        shown = kept.progress
        yield CreationProgress(manager.current(kept.sandbox), kept.pull)
        await asyncio.sleep(PROGRESS_SECONDS if kept.pull else 0)
        await kept.until(lambda: kept.progress != shown)  # noqa: B023
    await kept.until(lambda: kept.settled)
    if kept.internals.end_state:
        raise failure_of(kept)
    yield CreationProgress(manager.current(kept.sandbox))


@handles(RunFromSnapshot, changes=True)
async def run_from_snapshot(session: Session, request: RunFromSnapshot) -> Run:
    wanted, manager = request.sandbox, session.services.sandboxes
    spec, launch = replace(request.spec, target=wanted.host or "", service=None), request.launch
    own = {name: value for name, value in launch.secrets.items() if name in wanted.secret_names}
    values = {n: v for n, v in launch.secrets.items() if n in spec.secret_names or n not in own}
    recording = Submission(
        session,
        spec,
        replace(launch, secrets=values),
        also_asked=(wanted, request.fresh),
        also_hidden=own.values(),
    )
    async with manager.turn_of(session.caller, launch.key), recording.audited():
        if request.fresh and wanted.snapshot:
            raise InvalidInput(
                "a run can't start both afresh and from a snapshot; choose one", field="snapshot"
            )
        wanted = replace(wanted, snapshot=None) if wanted.snapshot == "latest" else wanted
        launch = session.with_secrets(Launch(secrets=own), wanted.secret_names)
        host, sandbox, plan = await _draft(session, wanted, launch, ask_host=False)
        if Capability.SNAPSHOTS not in host.capabilities:
            raise Unsupported(f"'{host.name}' can't take snapshots; use another host", field="host")
        plan = replace(
            plan,
            own_secrets=own_names(own, launch.secrets),
            for_run=True,
            fresh=request.fresh,
            any_image=wanted.image is None and await _may_use_latest(session, host),
        )
        plan, secrets = await _with_proxies(session, host, sandbox, plan)
        target = Target(
            target=sandbox.target,
            host=host.name,
            name=sandbox.target_name,
            id="",
            state=TargetState.STOPPED,
            isolated=sandbox.isolated,
            sandbox=sandbox.id,
        )
        async with manager.admitting(sandbox, plan, host, launch.secrets | secrets) as kept:
            validation.check_count(manager, session.caller)
            await recording.record([(host, target)], first=lambda db: _insert(db, session, kept))
            if recording.runs[0].sandbox == kept.id:
                _begin(session, kept)
    return recording.runs[0]


async def _admit(session: Session, request: CreateSandbox) -> LiveSandbox:
    services, spec, key = session.services, request.spec, session.caller.key(request.launch.key)
    fingerprint = hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()

    def earlier(connection: sqlite3.Connection) -> Sandbox | None:
        found = sandboxes.find_by_key(connection, session.caller.principal, key) if key else None
        if found and found[1] not in (None, fingerprint):
            raise Conflict(
                f"the key {request.launch.key!r} is {found[0].id}'s, a different request; use another key"
            )
        return found[0] if found else None

    named = "/".join(part[:70] for part in (spec.host, spec.name) if part) or None
    async with (
        services.sandboxes.turn_of(session.caller, request.launch.key),
        refusals_recorded(services.database, session.caller.event("sandbox.create", target=named)),
    ):
        if not (first := await services.database.read(earlier)):
            launch = session.with_secrets(request.launch, spec.secret_names)
            host, sandbox, plan = await _draft(session, spec, launch, ask_host=True)
            plan = replace(plan, own_secrets=own_names(request.launch.secrets, launch.secrets))
            plan, secrets = await _with_proxies(session, host, sandbox, plan)
            async with services.sandboxes.admitting(sandbox, plan, host, launch.secrets | secrets) as kept:
                validation.check_count(services.sandboxes, session.caller)
                first = await services.database.write(
                    lambda db: earlier(db) or _insert(db, session, kept, key, fingerprint)
                )
                if first.id == kept.id:
                    _begin(session, kept)
    if first.id not in services.sandboxes.live:
        raise gone(first, first.state if first.state.gone else SandboxState.REMOVED)
    return services.sandboxes.live[first.id]


def _begin(session: Session, kept: LiveSandbox) -> None:
    if not session.caller.membership:  # a helper runs on the server, so it gets no variable of a workspace's
        kept.creators_variables = session.environment.variables
    session.services.sandboxes.begin(kept)


async def _draft(
    session: Session, spec: SandboxSpec, launch: Launch, *, ask_host: bool
) -> tuple[Host, Sandbox, SandboxInternals]:
    services, caller = session.services, session.caller
    manager, settings = services.sandboxes, services.settings
    if resolved := caller.membership and caller.membership.resolved:
        settings = workspace_settings(settings, resolved)
        validation.check_request(spec, resolved)
    validation.check_spec(spec, launch, settings)
    host, snapshot = await draft.choose_origin(spec, caller, settings, manager)
    if problem := host.describe().problem:
        raise Unsupported(problem, field="host")
    await services.hosts.require_writable(host)
    if ask_host:
        await host.learn_capabilities()
    else:  # a host that is down is for the run to report
        with suppress(HostFailed, TimeoutError):
            async with asyncio.timeout(LEARNING_SECONDS):
                await host.learn_capabilities()
    validation.check_host(host, spec)
    if resolved and resolved.network_untried:
        resolved = await _settle_network(services, resolved, host)
    workspace = resolved.workspace if resolved else None
    network = choose_network(spec.network, workspace, snapshot)
    require_enforced(network, host, services.hosts, workspace)
    name = await draft.choose_name(spec.name, manager, host, caller, ask_host=ask_host)
    sandbox, plan = draft._new_record(spec, name, host, snapshot, caller, settings)
    sandbox = with_network(sandbox, network, settings)
    if resolved:
        sandbox = validation.confined(sandbox, resolved)
    if spec.name:
        await draft.free_name(manager, host, sandbox)
    return host, sandbox, plan


async def _with_proxies(
    session: Session, host: Host, sandbox: Sandbox, plan: SandboxInternals
) -> tuple[SandboxInternals, dict[str, str]]:
    """Return a plan with the proxies of its creator's Docker configuration, and the secrets among them."""
    services, network = session.services, sandbox.network_mode
    if not host.sandboxes.takes_proxies or network is Network.NONE:
        return plan, {}
    if not (configured := await services.hosts.docker_config.proxies(host.endpoint, plan.ambient)):
        return plan, {}
    if plan.for_run and not (plan.fresh or sandbox.snapshot or plan.network_chosen):
        image = None if plan.any_image else sandbox.image
        if latest := await services.sandboxes.snapshots.latest(sandbox.workspace, host.endpoint, image):
            network = network.narrowed_to(latest.network_mode)  # as it will be when its turn comes
    exempt = services.settings.sandboxes.exempt
    choice = await choose_proxies(configured, network, exempt, owners=sandbox.workspace is None)
    return with_proxies(sandbox, plan, choice.given)


async def _settle_network(services: Services, resolved: ResolvedWorkspace, host: Host) -> ResolvedWorkspace:
    """Gives a workspace from before public networks its open one back, if its host can't enforce that."""
    public_only, detail = True, "its network is public"
    try:
        require_enforced(Network.PUBLIC, host, services.hosts, resolved.workspace)
        await host.sandboxes.check_public_network()
    except Unsupported as error:
        public_only, detail = False, f"its network stays open: {error.message.partition(';')[0]}"
    async with services.access.changing:
        now = services.access.workspace(resolved.workspace.name)
        if now.network_untried:
            now = replace(
                now, workspace=replace(now.workspace, public_only=public_only), network_untried=False
            )
            event = Caller(via="supervisor").event("workspace.edit", target=now.workspace.name, detail=detail)
            await services.access.put_workspace(now, event)
    return now


async def _may_use_latest(session: Session, host: Host) -> bool:
    """Its image may have been taken off the workspace's list. Then the default image's line goes on."""
    if not (membership := session.caller.membership):
        return True
    latest = await session.services.sandboxes.snapshots.latest(session.caller.workspace, host.endpoint)
    return not latest or validation.is_listed(latest.image or "", membership.resolved)


def _insert(
    connection: sqlite3.Connection,
    session: Session,
    kept: LiveSandbox,
    key: str | None = None,
    fingerprint: str = "",
) -> Sandbox:
    sandboxes.insert(connection, kept.sandbox, kept.internals, key, fingerprint)
    audit.append(connection, _creation(session, kept.sandbox, kept.internals))
    return kept.sandbox


def _creation(session: Session, sandbox: Sandbox, plan: SandboxInternals) -> AuditEvent:
    origin = "the latest snapshot" if plan.for_run and not plan.fresh else sandbox.image
    lifetime = format_duration(round((sandbox.expires_at - sandbox.created_at).total_seconds() * 1000))
    facts = [
        sandbox.id,
        f"from {sandbox.snapshot or origin}" if sandbox.snapshot or origin else None,
        f"for {lifetime}",
        f"network {sandbox.network_text}",
        *(f"volume {volume}" for volume in sandbox.volumes),
    ]
    detail = ", ".join(filter(None, facts))
    return session.caller.event("sandbox.create", "accepted", target=sandbox.target, detail=detail)


LONGEST_AUDITED = 200


@handles(ListSandboxes, needs_settings=False)
async def list_sandboxes(session: Session, request: ListSandboxes) -> SandboxList:
    return await SandboxLister(session.services.sandboxes, session.caller).once(request.host)


@handles(WatchSandboxes, needs_settings=False)
def watch_sandboxes(session: Session, request: WatchSandboxes) -> AsyncGenerator[list[Sandbox], None]:
    return SandboxLister(session.services.sandboxes, session.caller).changes()


@handles(GetSandbox, needs_settings=False)
async def get_sandbox(session: Session, request: GetSandbox) -> Sandbox:
    manager, found = session.services.sandboxes, await find_current(session, request.sandbox)
    sandbox = found.sandbox
    if found.kept and found.kept.internals.end_state:
        if not found.kept.obstacle:
            raise gone(sandbox, found.kept.internals.end_state)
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
    event = session.caller.event("sandbox.extend", target=request.sandbox[:LONGEST_AUDITED])
    async with refusals_recorded(services.database, event):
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
        event = replace(
            event, target=before.target, detail=f"{before.id}, by {format_duration(min(more, room))}"
        )
        await record(services.database, event)  # first, so that no time is granted without it
        return services.sandboxes.current(await _read_deadline(session, found, more))


@handles(RemoveSandbox, changes=True, needs_settings=False)
async def remove_sandbox(session: Session, request: RemoveSandbox) -> Sandbox:
    services, caller = session.services, session.caller
    event = caller.event("sandbox.remove", "accepted", target=request.sandbox[:LONGEST_AUDITED])
    reason = f"it was removed by {caller.principal}"
    async with refusals_recorded(services.database, event):
        sandbox, host, _, kept = await find_sandbox(services.sandboxes, caller, request.sandbox)
        caller.require_own(sandbox, sandbox.target)
        await services.hosts.require_writable(host)
        event = replace(event, target=sandbox.target, detail=sandbox.id)
        if not kept:
            await record(services.database, event, urgent=True)
            await services.sandboxes.occupancy.clear(sandbox.id, f"its sandbox is gone: {reason}")
            await host.sandboxes.remove(sandbox)
            ended = replace(event, action="sandbox.end", outcome="removed", detail=f"{sandbox.id}: {reason}")
            await record(services.database, ended, urgent=True)
            return services.sandboxes.current(replace(sandbox, state=SandboxState.REMOVED, reason=reason))
    await kept.doom(SandboxState.REMOVED, reason, event)
    await kept.until(lambda: kept.settled)
    if kept.obstacle and not kept.state.gone:
        raise type(kept.obstacle)(f"{sandbox.target} will be removed once it can be: {kept.obstacle.message}")
    return services.sandboxes.current(kept.sandbox)


async def find_current(session: Session, name: str) -> FoundSandbox:
    found = await find_sandbox(session.services.sandboxes, session.caller, name)
    if found.kept:
        snapshots = session.services.sandboxes.snapshots
        while True:  # a snapshot's pause is waited out
            await snapshots.await_taken(found.kept.id)
            await look(found.kept)
            if found.kept.state is not SandboxState.PAUSED or not snapshots.is_taking(found.kept.id):
                break
        return found._replace(sandbox=found.kept.sandbox, target_id=found.kept.internals.target_id)
    return found


async def _read_deadline(session: Session, found: FoundSandbox, more_ms: int = 0) -> Sandbox:
    pool, kept, target_id = session.services.pool, found.kept, found.running()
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
        await found.host.sandboxes.store_deadline(sandbox, target_id)
    return sandbox


@handles(TakeSnapshot, changes=True)
async def take_snapshot(session: Session, request: TakeSnapshot) -> Snapshot:
    services, caller = session.services, session.caller
    event = caller.event("snapshot.take", target=request.sandbox[:LONGEST_AUDITED])
    async with refusals_recorded(services.database, event):
        found = await find_current(session, request.sandbox)
        await services.hosts.require_writable(found.host)
        if Capability.SNAPSHOTS not in found.host.capabilities:
            raise Unsupported(f"'{found.host.name}' can't take snapshots; copy files out with `runwatch cp`")
        if caller.membership:
            most = caller.membership.resolved.workspace.max_snapshots
            if await services.sandboxes.snapshots.count_by_hand(caller.workspace) >= most:
                raise TooMany(f"'{caller.workspace}' has its limit of {most} snapshots; remove one")
        return await services.sandboxes.snapshots.take(caller, found.host, found.sandbox, found.running())


@handles(ListSnapshots, needs_settings=False)
async def list_snapshots(session: Session, request: ListSnapshots) -> list[Snapshot]:
    services, caller = session.services, session.caller
    host = None if request.host is None else await session.reach.get(request.host)
    stored = await services.sandboxes.snapshots.seen_by(caller)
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
