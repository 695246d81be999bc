"""Creates a sandbox, by itself or for one run from the latest snapshot."""

import asyncio
import hashlib
import sqlite3
from collections.abc import AsyncGenerator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from runwatch.core.access import Caller, refusals_recorded
from runwatch.core.access.discretion import for_workspace
from runwatch.core.access.grants import own_names
from runwatch.core.hosts.base import Host
from runwatch.core.model.errors import Conflict, HostFailed, InvalidInput, Unsupported
from runwatch.core.model.hosts import Capability, Target, TargetState
from runwatch.core.model.runs import Launch, Run
from runwatch.core.model.sandboxes import (
    CreateSandbox,
    CreationProgress,
    Network,
    RunFromSnapshot,
    Sandbox,
    SandboxSpec,
    SandboxState,
)
from runwatch.core.model.units import format_duration
from runwatch.core.sandboxes import allowance, checking, networks, planning, proxies
from runwatch.core.sandboxes.finding import failure_of, gone
from runwatch.core.sandboxes.kept import Kept
from runwatch.core.store import audit, sandboxes
from runwatch.core.store.audit import Act
from runwatch.core.store.sandboxes import Plan
from runwatch.core.store.workspaces import Bound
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
    if kept.plan.fate:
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
    async with manager.turn_of(session.caller, launch.key), recording.checked():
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
            allowance.check_count(manager, session.caller)
            await recording.record([(host, target)], first=lambda db: _insert(db, session, kept))
            if recording.runs[0].sandbox == kept.id:
                _begin(session, kept)
    return recording.runs[0]


async def _admit(session: Session, request: CreateSandbox) -> Kept:
    services, spec, key = session.services, request.spec, session.caller.key(request.launch.key)
    fingerprint = hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()

    def earlier(connection: sqlite3.Connection) -> Sandbox | None:
        found = sandboxes.with_key(connection, session.caller.principal, key) if key else None
        if found and found[1] not in (None, fingerprint):
            raise Conflict(
                f"the key {request.launch.key!r} is {found[0].id}'s, a different request; use another key"
            )
        return found[0] if found else None

    named = "/".join(part[:70] for part in (spec.host, spec.name) if part) or None
    async with (
        services.sandboxes.turn_of(session.caller, request.launch.key),
        refusals_recorded(services.database, session.caller.act("sandbox.create", target=named)),
    ):
        if not (first := await services.database.read(earlier)):
            launch = session.with_secrets(request.launch, spec.secret_names)
            host, sandbox, plan = await _draft(session, spec, launch, ask_host=True)
            plan = replace(plan, own_secrets=own_names(request.launch.secrets, launch.secrets))
            plan, secrets = await _with_proxies(session, host, sandbox, plan)
            async with services.sandboxes.admitting(sandbox, plan, host, launch.secrets | secrets) as kept:
                allowance.check_count(services.sandboxes, session.caller)
                first = await services.database.write(
                    lambda db: earlier(db) or _insert(db, session, kept, key, fingerprint)
                )
                if first.id == kept.id:
                    _begin(session, kept)
    if first.id not in services.sandboxes.kept:
        raise gone(first, first.state if first.state.gone else SandboxState.REMOVED)
    return services.sandboxes.kept[first.id]


def _begin(session: Session, kept: Kept) -> None:
    if not session.caller.membership:  # a helper runs on the server, so it gets no variable of a workspace's
        kept.creators_variables = session.environment.variables
    session.services.sandboxes.begin(kept)


async def _draft(
    session: Session, spec: SandboxSpec, launch: Launch, *, ask_host: bool
) -> tuple[Host, Sandbox, Plan]:
    services, caller = session.services, session.caller
    manager, settings = services.sandboxes, services.settings
    if bound := caller.membership and caller.membership.bound:
        settings = for_workspace(settings, bound)
        allowance.check_request(spec, bound)
    checking.check_spec(spec, launch, settings)
    host, snapshot = await planning.choose_origin(spec, caller, settings, manager)
    if problem := host.describe().problem:
        raise Unsupported(problem, field="host")
    await services.hosts.require_writable(host)
    if ask_host:
        await host.learn_capabilities()
    else:  # a host that is down is for the run to report
        with suppress(HostFailed, TimeoutError):
            async with asyncio.timeout(LEARNING_SECONDS):
                await host.learn_capabilities()
    checking.check_host(host, spec)
    if bound and bound.network_untried:
        bound = await _settle_network(services, bound, host)
    workspace = bound.workspace if bound else None
    network = networks.choose(spec.network, workspace, snapshot)
    networks.require_enforced(network, host, services.hosts, workspace)
    name = await planning.choose_name(spec.name, manager, host, caller, ask_host=ask_host)
    sandbox, plan = planning.draft(spec, name, host, snapshot, caller, settings)
    sandbox = networks.with_network(sandbox, network, settings)
    if bound:
        sandbox = allowance.confined(sandbox, bound)
    if spec.name:
        await planning.free_name(manager, host, sandbox)
    return host, sandbox, plan


async def _with_proxies(
    session: Session, host: Host, sandbox: Sandbox, plan: Plan
) -> tuple[Plan, dict[str, str]]:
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
    choice = await proxies.choose(configured, network, exempt, owners=sandbox.workspace is None)
    return proxies.with_proxies(sandbox, plan, choice.given)


async def _settle_network(services: Services, bound: Bound, host: Host) -> Bound:
    """Gives a workspace from before public networks its open one back, if its host can't enforce that."""
    public_only, detail = True, "its network is public"
    try:
        networks.require_enforced(Network.PUBLIC, host, services.hosts, bound.workspace)
        await host.sandboxes.try_public_network()
    except Unsupported as error:
        public_only, detail = False, f"its network stays open: {error.message.partition(';')[0]}"
    async with services.roster.changing:
        now = services.roster.workspace(bound.workspace.name)
        if now.network_untried:
            now = replace(
                now, workspace=replace(now.workspace, public_only=public_only), network_untried=False
            )
            act = Caller(via="supervisor").act("workspace.edit", target=now.workspace.name, detail=detail)
            await services.roster.put_workspace(now, act)
    return now


async def _may_use_latest(session: Session, host: Host) -> bool:
    """Its image may have been taken off the workspace's list. Then the default image's line goes on."""
    if not (membership := session.caller.membership):
        return True
    latest = await session.services.sandboxes.snapshots.latest(session.caller.workspace, host.endpoint)
    return not latest or allowance.is_listed(latest.image or "", membership.bound)


def _insert(
    connection: sqlite3.Connection,
    session: Session,
    kept: Kept,
    key: str | None = None,
    fingerprint: str = "",
) -> Sandbox:
    sandboxes.insert(connection, kept.sandbox, kept.plan, key, fingerprint)
    audit.append(connection, _creation(session, kept.sandbox, kept.plan))
    return kept.sandbox


def _creation(session: Session, sandbox: Sandbox, plan: Plan) -> Act:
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
    return session.caller.act("sandbox.create", "accepted", target=sandbox.target, detail=detail)
