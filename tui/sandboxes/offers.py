"""What may be done to a sandbox. The supervisor decides; this only keeps keys from leading to a refusal."""

from collections.abc import Mapping

from runwatch.core.model.access import Permission
from runwatch.core.model.hosts import Capability, HostInfo, HostListing
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.tui.access.rights import rights


def writable(listings: Mapping[str, HostListing]) -> dict[str, HostInfo]:
    """The hosts on which I can have sandboxes."""
    workspace = rights().workspace
    return {
        name: listing.host
        for name, listing in listings.items()
        if not listing.host.read_only and (workspace is None or name == workspace.sandbox_host)
    }


def default_host(hosts: Mapping[str, HostInfo], chosen_in_settings: str | None) -> str:
    return next(
        (name for name in (chosen_in_settings, "docker", "local", *hosts) if name and name in hosts), ""
    )


def offered(sandbox: Sandbox, host: HostInfo | None) -> set[str]:
    """The names of the sandbox list's actions."""
    running = sandbox.state is SandboxState.RUNNING
    reading = {"copy", "files"} if running else {"copy"}
    if host is None or host.read_only:
        return reading
    mine = rights().may(Permission.SANDBOXES, owned_by=sandbox.principal)
    applies = {
        "call_off": mine and sandbox.state is SandboxState.CREATING,
        "launch": running,
        "shell": running and Capability.TERMINAL in host.capabilities,
        "expose": running,
        "extend": mine and running,
        "snapshot": running and Capability.SNAPSHOTS in host.capabilities,
        "remove": mine and sandbox.state not in (SandboxState.CREATING, SandboxState.REMOVING),
    }
    return reading | {action for action, does in applies.items() if does}
