"""Lists, checks, adds, edits and removes hosts, and lists their targets."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import asdict, replace

from runwatch.core.access import record, refusals_recorded
from runwatch.core.model.hosts import HostInfo, HostListing
from runwatch.core.model.requests.hosts import AddHost, CheckHosts, EditHost, ListHosts, RemoveHost
from runwatch.core.model.requests.targets import ListTargets
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session


@handles(ListTargets)
async def list_targets(session: Session, request: ListTargets) -> AsyncGenerator[HostListing, None]:
    async with aclosing(session.services.hosts.listings(request.host, session.caller.ambient)) as listings:
        async for listing in listings:
            yield listing


@handles(ListHosts)
async def list_hosts(session: Session, request: ListHosts) -> list[HostInfo]:
    hosts = session.services.hosts
    return [hosts.with_options(host.describe()) for host in await hosts.visible(session.caller.ambient)]


@handles(CheckHosts, needs_settings=False)
async def check_hosts(session: Session, request: CheckHosts) -> AsyncGenerator[HostInfo, None]:
    async with aclosing(session.services.hosts.check(request.host, session.caller.ambient)) as checks:
        async for info in checks:
            yield info


@handles(AddHost, changes=True)
async def add_host(session: Session, request: AddHost) -> HostInfo:
    services = session.services
    act = session.caller.act("host.add", target=request.name[:200])
    async with refusals_recorded(services.database, act):
        info = await services.hosts.add(request.name, request.endpoint, session.caller.ambient)
    await record(services.database, replace(act, detail=info.url))
    return info


@handles(EditHost, changes=True)
async def edit_host(session: Session, request: EditHost) -> HostInfo:
    services = session.services
    act = session.caller.act("host.edit", target=request.name[:200])
    async with refusals_recorded(services.database, act):
        before, after = await services.hosts.edit(request, session.caller.ambient)
    if changes := _changes(before, after):
        await record(services.database, replace(act, detail="; ".join(changes)), urgent=True)
    return after


def _changes(before: HostInfo, after: HostInfo) -> list[str]:
    def fields(info: HostInfo) -> dict[str, object]:
        return (asdict(info.endpoint) if info.endpoint else {}) | {"color": info.color}

    old, new = fields(before), fields(after)
    changes = [
        f"{key} {_shown(old.get(key))} -> {_shown(new[key])}" for key in new if old.get(key) != new[key]
    ]
    if before.read_only != after.read_only:
        changes.append(f"{'read-only' if after.read_only else 'writable'} at {after.url}")
    return changes


def _shown(value: object) -> str:
    return value if isinstance(value, str) else str(value).lower()


@handles(RemoveHost, changes=True)
async def remove_host(session: Session, request: RemoveHost) -> None:
    services = session.services
    act = session.caller.act("host.remove", target=request.name[:200])
    async with refusals_recorded(services.database, act):
        await services.hosts.remove(request.name)
    await record(services.database, act, urgent=True)
