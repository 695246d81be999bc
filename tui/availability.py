"""What may be done in a target. The supervisor decides; this only keeps keys from leading to a refusal."""

from collections.abc import Mapping

from runwatch.core.model.access import Permission
from runwatch.core.model.hosts import Capability, HostInfo, HostListing, Target, TargetState
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.tui.access import rights


def can_run(host: HostInfo, target: Target) -> bool:
    starts_again = target.state is TargetState.STOPPED and target.sandbox is not None
    return not host.read_only and (target.state is TargetState.RUNNING or starts_again)


def has_shells(host: HostInfo) -> bool:
    return not host.read_only and Capability.TERMINAL in host.capabilities


def can_open_shell(host: HostInfo, target: Target) -> bool:
    return can_run(host, target) and has_shells(host)


def can_choose_user(listings: Mapping[str, HostListing], target: str) -> bool:
    """Also where the text does not say which host it is on."""
    listing = listings.get(target.partition("/")[0]) if "/" in target and "," not in target else None
    return listing is None or Capability.USER in listing.host.capabilities


def can_browse(target: Target) -> bool:
    return target.state is TargetState.RUNNING


def can_open_output(host: HostInfo) -> bool:
    return Capability.TARGET_OUTPUT in host.capabilities


def has_usage(host: HostInfo, target: Target) -> bool:
    return target.state is TargetState.RUNNING and Capability.USAGE in host.capabilities


def sandbox_hosts(listings: Mapping[str, HostListing]) -> dict[str, HostInfo]:
    """The hosts on which I can have sandboxes."""
    workspace = rights().workspace
    return {
        name: listing.host
        for name, listing in listings.items()
        if not listing.host.read_only and (workspace is None or name == workspace.sandbox_host)
    }


def default_sandbox_host(hosts: Mapping[str, HostInfo], chosen_in_settings: str | None) -> str:
    """Returns nothing rather than a host that isolates nothing and that nobody chose."""
    usual = [
        name
        for name in ("docker", "local")
        if name in hosts and Capability.ISOLATION in hosts[name].capabilities
    ]
    return next((name for name in (chosen_in_settings, *usual) if name and name in hosts), "")


def sandbox_actions(sandbox: Sandbox, host: HostInfo | None) -> set[str]:
    """The names of the sandbox list's actions."""
    if host is None or host.read_only:
        return {"copy", "files"} if sandbox.state is SandboxState.RUNNING else {"copy"}
    usable = sandbox.state in (SandboxState.RUNNING, SandboxState.STOPPED)  # a stopped one starts again
    mine = rights().may(Permission.SANDBOXES, owned_by=sandbox.principal)
    applies = {
        "call_off": mine and sandbox.state is SandboxState.CREATING,
        "files": usable,
        "launch": usable,
        "shell": usable and Capability.TERMINAL in host.capabilities,
        "expose": usable,
        "extend": mine and usable,
        "snapshot": usable and Capability.SNAPSHOTS in host.capabilities,
        "remove": mine and sandbox.state not in (SandboxState.CREATING, SandboxState.REMOVING),
    }
    return {"copy"} | {action for action, does in applies.items() if does}
