"""Takes, lists and removes snapshots."""

from runwatch.core.access import refusals_recorded
from runwatch.core.hosts.endpoints import same_place
from runwatch.core.model.errors import TooMany, Unsupported
from runwatch.core.model.hosts import Capability
from runwatch.core.model.sandboxes import ListSnapshots, RemoveSnapshot, Snapshot, TakeSnapshot
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.handlers.sandboxes import LONGEST_AUDITED, find_current
from runwatch.core.supervisor.services import Session


@handles(TakeSnapshot, changes=True)
async def take_snapshot(session: Session, request: TakeSnapshot) -> Snapshot:
    services, caller = session.services, session.caller
    act = caller.act("snapshot.take", target=request.sandbox[:LONGEST_AUDITED])
    async with refusals_recorded(services.database, act):
        found = await find_current(session, request.sandbox)
        await services.hosts.require_writable(found.host)
        if Capability.SNAPSHOTS not in found.host.capabilities:
            raise Unsupported(f"'{found.host.name}' can't take snapshots; copy files out with `runwatch cp`")
        if caller.membership:
            most = caller.membership.bound.workspace.max_snapshots
            if await services.sandboxes.snapshots.count_by_hand(caller.workspace) >= most:
                raise TooMany(f"'{caller.workspace}' has its limit of {most} snapshots; remove one")
        return await services.sandboxes.snapshots.take(caller, found.host, found.sandbox, found.running())


@handles(ListSnapshots, needs_settings=False)
async def list_snapshots(session: Session, request: ListSnapshots) -> list[Snapshot]:
    services, caller = session.services, session.caller
    host = None if request.host is None else await session.reach.get(request.host)
    stored = await services.sandboxes.snapshots.seen_by(caller)
    return [snapshot for snapshot, endpoint in stored if not host or same_place(endpoint, host.endpoint)]


@handles(RemoveSnapshot, changes=True, needs_settings=False)
async def remove_snapshot(session: Session, request: RemoveSnapshot) -> Snapshot:
    services, caller = session.services, session.caller
    act = caller.act("snapshot.remove", target=request.snapshot[:LONGEST_AUDITED])
    async with refusals_recorded(services.database, act):
        snapshot, endpoint = stored = await services.sandboxes.snapshots.find(caller, request.snapshot)
        caller.require_own(snapshot, snapshot.id)
        await services.hosts.require_writable(services.hosts.at(snapshot.host, endpoint))
        await services.sandboxes.snapshots.remove(caller, stored)
    return snapshot
