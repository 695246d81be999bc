"""Requests about hosts: list, check, add, edit and remove them, and log in to or out of them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import asdict, replace

from runwatch.core.access import record, record_if_possible, refusals_recorded
from runwatch.core.hosts.saved import check_name, pin_endpoint
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import (
    AddHost,
    BeginLogin,
    CheckHosts,
    EditHost,
    HostInfo,
    HostState,
    ListHosts,
    LoginCommand,
    LogOut,
    RemoveHost,
)
from runwatch.core.model.sandboxes import Network
from runwatch.core.sandboxes.network import choose_proxies
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session


@handles(ListHosts)
async def list_hosts(session: Session, request: ListHosts) -> list[HostInfo]:
    scope = session.scope
    hosts = await scope.visible()
    await session.services.hosts.identify_new(hosts)
    return [scope.describe(host) for host in hosts]


@handles(CheckHosts, needs_settings=False)
async def check_hosts(session: Session, request: CheckHosts) -> AsyncGenerator[HostInfo, None]:
    """Contact each host, and stream its state as it answers."""
    checks = session.services.hosts.check(request.host, session.caller.caller_env, afresh=request.afresh)
    async with aclosing(checks):
        async for info in checks:
            yield replace(info, warnings=(*info.warnings, *await _docker_warnings(session, info)))


async def _docker_warnings(session: Session, info: HostInfo) -> list[str]:
    """Return why a pull would lack a login, and why a workspace's sandbox would lack a proxy."""
    services, caller_env = session.services, session.caller.caller_env
    if info.state is not HostState.UP or not info.endpoint:
        return []
    if not services.hosts.at(info.name, info.endpoint).sandboxes.takes_proxies:
        return []
    config, exempt = services.hosts.docker_config, services.last_good_settings().sandboxes.exempt
    warnings = await config.warnings(caller_env)
    others = [("the built-in agent", caller_env, Network.PUBLIC)] if info.name == "docker" else []
    others += (
        (f"'{name}'", resolved.caller_env, resolved.workspace.network_mode)
        for name, resolved in services.access.workspaces.items()
        if resolved.workspace.sandbox_host == info.name
    )
    for whose, their_environment, network in others:
        try:
            configured = await config.proxies(info.endpoint, their_environment)
            choice = await choose_proxies(configured, network, exempt, owners=False)
        except HostFailed as error:
            warnings.append(f"the sandboxes of {whose} can't be made, as {error.message}")
        else:
            warnings += (f"the sandboxes of {whose} do without a proxy, as {why}" for why in choice.withheld)
    return warnings


@handles(AddHost, changes=True)
async def add_host(session: Session, request: AddHost) -> HostInfo:
    services = session.services
    event = session.caller.event("host.add", target=request.name[:200])

    async def audit_change(info: HostInfo) -> None:
        await record(services.database, replace(event, detail=info.url))

    async with refusals_recorded(services.database, event):
        return await services.hosts.add(
            request.name, request.endpoint, session.caller.caller_env, audit_change
        )


@handles(EditHost, changes=True)
async def edit_host(session: Session, request: EditHost) -> HostInfo:
    services = session.services
    event = session.caller.event("host.edit", target=request.name[:200])

    async def audit_change(before: HostInfo, after: HostInfo) -> None:
        # Making a host read-only must work even if the audit trail can't be written.
        only_locks = after.read_only and after.endpoint == before.endpoint
        if changes := _describe_changes(before, after):
            write = record_if_possible if only_locks else record
            await write(services.database, replace(event, detail="; ".join(changes)), urgent=True)

    async with refusals_recorded(services.database, event):
        return (await services.hosts.edit(request, session.caller.caller_env, audit_change))[1]


def _describe_changes(before: HostInfo, after: HostInfo) -> list[str]:
    """Return the changes to a host, worded for the audit trail."""

    def fields(info: HostInfo) -> dict[str, object]:
        return (asdict(info.endpoint) if info.endpoint else {}) | {"color": info.color, "runner": info.runner}

    old, new = fields(before), fields(after)
    changes = [
        f"{key} {_format_value(old.get(key))} -> {_format_value(new[key])}"
        for key in new
        if old.get(key) != new[key]
    ]
    if before.read_only != after.read_only:
        changes.append(f"{'read-only' if after.read_only else 'writable'} at {after.url}")
    return changes


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else str(value).lower()


@handles(RemoveHost, changes=True)
async def remove_host(session: Session, request: RemoveHost) -> None:
    """Remove a host, and log out of it unless a run still needs the connection."""
    services = session.services
    event = session.caller.event("host.remove", target=request.name[:200])
    async with refusals_recorded(services.database, event):
        host = await services.hosts.remove(request.name)
    await record_if_possible(services.database, event)
    if all(active.live.state.location.host != host.name for active in services.runs.active.values()):
        await host.log_out()


@handles(BeginLogin, needs_settings=False)
async def begin_login(session: Session, request: BeginLogin) -> LoginCommand | None:
    """Return the command that logs in to a host, if one is needed. The client runs it on its terminal."""
    services, caller_env = session.services, session.caller.caller_env
    event = session.caller.event("host.login", target=request.name[:200])
    async with refusals_recorded(services.database, event):
        if request.endpoint:
            check_name(request.name)
            host = services.hosts.at(request.name, pin_endpoint(request.endpoint, caller_env))
        else:
            host = await services.hosts.get(request.name, caller_env)
        if command := await host.login_command(session.environment):
            await record_if_possible(services.database, replace(event, detail=host.endpoint.url))
    return command


@handles(LogOut, changes=True, needs_settings=False)
async def log_out(session: Session, request: LogOut) -> bool:
    services = session.services
    event = session.caller.event("host.logout", target=request.name[:200])
    async with refusals_recorded(services.database, event):
        host = await services.hosts.get(request.name, session.caller.caller_env)
    await record_if_possible(services.database, event)
    return await host.log_out()
