"""Lists, checks, adds and removes hosts, and lists their targets."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from runwatch.core.access import record, refusals_recorded
from runwatch.core.model.hosts import HostInfo, HostListing
from runwatch.core.model.requests.hosts import AddHost, CheckHosts, ListHosts, RemoveHost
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
    return [host.describe() for host in await session.services.hosts.visible(session.caller.ambient)]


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


@handles(RemoveHost, changes=True)
async def remove_host(session: Session, request: RemoveHost) -> None:
    services = session.services
    act = session.caller.act("host.remove", target=request.name[:200])
    async with refusals_recorded(services.database, act):
        await services.hosts.remove(request.name)
    await record(services.database, act, urgent=True)
