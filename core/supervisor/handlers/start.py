"""Records a run and its audit entry, and hands it to the manager."""

import asyncio
import hashlib
import secrets
import sqlite3
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from runwatch.core.access import Caller, refusals_recorded
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.lookup import find_target
from runwatch.core.model.errors import Conflict, TooMany, Unsupported
from runwatch.core.model.hosts import Capability, Target
from runwatch.core.model.requests.runs import StartRun
from runwatch.core.model.runs import Guarantee, Run, RunSpec, Status
from runwatch.core.runs.output.marks import new_mark
from runwatch.core.runs.output.masking import masked
from runwatch.core.runs.validation import validate
from runwatch.core.store import audit, runs
from runwatch.core.store.runs import Placement
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session

REFUSED_WORDS, REFUSED_LENGTH = 64, 1024  # how much of a refused command is audited


@handles(StartRun, changes=True)
async def start_run(session: Session, request: StartRun) -> Run:
    services, caller, spec, launch = session.services, session.caller, request.spec, request.launch
    shown = tuple(
        masked(word, launch.secrets.values())[:REFUSED_LENGTH] for word in spec.command[:REFUSED_WORDS]
    )
    refusal = caller.act("run.start", target=spec.target[:REFUSED_LENGTH], command=shown)
    async with refusals_recorded(services.database, refusal):
        validate(spec, launch)
        try:
            host, target = await find_target(services.hosts, caller.ambient, spec.target, spec.service)
            if spec.user and Capability.USER not in host.capabilities:
                raise Unsupported(f"{host.name} can't run a command as another user; name none", field="user")
            run = await _record(session, request, host, target)
        except Exception:
            # A retry gets its first run even if the target is gone by now.
            if not (earlier := await services.database.read(lambda db: _earlier(db, caller, request))):
                raise
            run = earlier
    return (await session.find_run(run.id))[0]


async def _record(session: Session, request: StartRun, host: Host, target: Target) -> Run:
    manager, caller, launch = session.services.runs, session.caller, request.launch
    spec = replace(request.spec, target=target.target, service=None)
    run = _new_run(caller, spec, target)
    placement = Placement(
        host=host.name,
        endpoint=host.endpoint,
        target_id=target.id,
        journal=manager.pool.journal_prefix + run.id,
        mark=new_mark(),
        attached=launch.attach,
    )
    detail = request.rerun_of and f"rerun of {request.rerun_of[:40]}"
    act = caller.act(
        "run.start", "accepted", target=run.target, command=run.command, run_id=run.id, detail=detail
    )

    def write(connection: sqlite3.Connection) -> Run:
        if earlier := _earlier(connection, caller, request):
            return earlier
        runs.insert(connection, run, spec, placement, launch.key, _fingerprint(request.spec))
        audit.append(connection, act)
        return run

    slots, limits = manager.slots(host.endpoint), manager.limits()
    if slots.claims >= limits.runs_per_host + limits.queued_per_host:
        raise TooMany(
            f"{host.name} has its limit of {limits.queued_per_host:,} queued runs; wait, or cancel some"
        )
    slots.claims += 1
    recorded = None
    try:
        if launch.secrets:
            await asyncio.to_thread(manager.vault.keep, run.id, launch.secrets)
        recorded = await session.services.database.write(write)
    finally:
        if recorded is run:
            manager.adopt(run, spec, placement, launch.secrets, recovered=False)
        else:
            slots.claims -= 1
            manager.vault.forget(run.id)
    return recorded


def _new_run(caller: Caller, spec: RunSpec, target: Target) -> Run:
    return Run(
        id=secrets.token_hex(6),
        target=spec.target,
        command=spec.command,
        status=Status.QUEUED,
        principal=caller.principal,
        workspace=caller.workspace,
        user=spec.user,
        workdir=spec.workdir,
        env_names=(*spec.env, *dict.fromkeys(spec.secret_names)),
        created_at=datetime.now(UTC),
        timeout_ms=spec.timeout_ms,
        idle_timeout_ms=spec.idle_timeout_ms,
        missing_guarantees=() if target.isolated else (Guarantee.ISOLATION,),
    )


def _earlier(connection: sqlite3.Connection, caller: Caller, request: StartRun) -> Run | None:
    key = request.launch.key
    if not key or not (found := runs.with_key(connection, caller.principal, key)):
        return None
    run, fingerprint = found
    if fingerprint != _fingerprint(request.spec):
        raise Conflict(
            f"the key {key!r} belongs to run {run.id}, which is a different request; use another key"
        )
    return run


def _fingerprint(spec: RunSpec) -> str:
    """Defaults are left out of the encoding, so a field added later changes no earlier fingerprint."""
    return hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()
