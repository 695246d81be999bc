"""What a check of a host says about the Docker configuration that its sandboxes depend on."""

from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import HostInfo, HostState
from runwatch.core.model.sandboxes import Network
from runwatch.core.sandboxes import proxies
from runwatch.core.supervisor.services import Session


async def docker_warnings(session: Session, info: HostInfo) -> list[str]:
    """Return why a pull would lack a login, and why a workspace's sandbox would lack a proxy."""
    services, ambient = session.services, session.caller.ambient
    if info.state is not HostState.UP or not info.endpoint:
        return []
    if not services.hosts.at(info.name, info.endpoint).sandboxes.takes_proxies:
        return []
    config, exempt = services.hosts.docker_config, services.last_good_settings().sandboxes.exempt
    found = await config.warnings(ambient)
    others = [("the built-in agent", ambient, Network.PUBLIC)] if info.name == "docker" else []
    others += (
        (f"'{name}'", bound.ambient, bound.workspace.network_mode)
        for name, bound in services.roster.workspaces.items()
        if bound.workspace.sandbox_host == info.name
    )
    for whose, theirs, network in others:
        try:
            configured = await config.proxies(info.endpoint, theirs)
            choice = await proxies.choose(configured, network, exempt, owners=False)
        except HostFailed as error:
            found.append(f"the sandboxes of {whose} can't be made, as {error.message}")
        else:
            found += (f"the sandboxes of {whose} do without a proxy, as {why}" for why in choice.withheld)
    return found
