"""Says what can be done in a target or to a sandbox, given its state and its host.

The supervisor enforces these rules. They are repeated here so that no key leads to a refusal.
"""

from collections.abc import Mapping

from runwatch.core.model.access import Permission
from runwatch.core.model.hosts import Capability, HostInfo, HostListing, Target, TargetState
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.tui.access import rights


def can_run(host: HostInfo, target: Target) -> bool:
    """Return whether a command can be started in a target. A stopped sandbox starts again for one."""
    restarts = target.state is TargetState.STOPPED and target.sandbox is not None
    return not host.read_only and (target.state is TargetState.RUNNING or restarts)


def has_shells(host: HostInfo) -> bool:
    return not host.read_only and Capability.TERMINAL in host.capabilities


def can_open_shell(host: HostInfo, target: Target) -> bool:
    return can_run(host, target) and has_shells(host)


def can_choose_user(listings: Mapping[str, HostListing], target: str) -> bool:
    """Return whether a command in `target` can run as another user, or True if its host is not known."""
    listing = listings.get(target.partition("/")[0]) if "/" in target and "," not in target else None
    return listing is None or Capability.USER in listing.host.capabilities


def can_browse(target: Target) -> bool:
    return target.state is TargetState.RUNNING


def can_open_output(host: HostInfo) -> bool:
    """Return whether the host can show a container's own output."""
    return Capability.TARGET_OUTPUT in host.capabilities


def has_usage(host: HostInfo, target: Target) -> bool:
    """Return whether there are CPU and memory figures for a target."""
    return target.state is TargetState.RUNNING and Capability.USAGE in host.capabilities


def sandbox_hosts(listings: Mapping[str, HostListing]) -> dict[str, HostInfo]:
    """Return the hosts on which the user can create sandboxes, by name."""
    workspace = rights().workspace
    return {
        name: listing.host
        for name, listing in listings.items()
        if not listing.host.read_only and (workspace is None or name == workspace.sandbox_host)
    }


def default_sandbox_host(hosts: Mapping[str, HostInfo], configured: str | None) -> str:
    """Return the host that the sandbox form starts on, or "" if the user has to choose one.

    A host that isolates nothing is the default only if the settings name it.
    """
    isolating = [
        name
        for name in ("docker", "local")
        if name in hosts and Capability.ISOLATION in hosts[name].capabilities
    ]
    return next((name for name in (configured, *isolating) if name and name in hosts), "")


def sandbox_actions(sandbox: Sandbox, host: HostInfo | None) -> set[str]:
    """Return the handlers of the sandbox list's actions that apply to a sandbox."""
    if host is None or host.read_only:
        return {"copy", "files"} if sandbox.state is SandboxState.RUNNING else {"copy"}
    usable = sandbox.state in (SandboxState.RUNNING, SandboxState.STOPPED)  # a stopped one starts again
    may_change = rights().may(Permission.SANDBOXES, owned_by=sandbox.principal)
    conditions = {
        "cancel": may_change and sandbox.state is SandboxState.CREATING,
        "files": usable,
        "launch": usable,
        "shell": usable and Capability.TERMINAL in host.capabilities,
        "expose": usable,
        "extend": may_change and usable,
        "snapshot": usable and Capability.SNAPSHOTS in host.capabilities,
        "remove": may_change and sandbox.state not in (SandboxState.CREATING, SandboxState.REMOVING),
    }
    return {"copy"} | {action for action, applies in conditions.items() if applies}
