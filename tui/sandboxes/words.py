"""What the dashboard says about a sandbox."""

from collections.abc import Mapping

from runwatch.core.model.display import counted, printable
from runwatch.core.model.hosts import HostListing
from runwatch.core.model.sandboxes import PullProgress, Sandbox, SandboxState
from runwatch.core.model.units import format_size
from runwatch.tui.access.rights import rights
from runwatch.tui.actions import first_key
from runwatch.tui.parts import Part, progress_bar
from runwatch.tui.targets.feed import HOST_TROUBLE

STATES = {
    SandboxState.CREATING: ("○ creating", "muted"),
    SandboxState.RUNNING: ("● running", "success"),
    SandboxState.PAUSED: ("‖ paused", "warning"),
    SandboxState.STOPPED: ("■ stopped", "muted"),
    SandboxState.UNREACHABLE: ("◌ unreachable", "warning"),
    SandboxState.REMOVING: ("◐ removing", "warning"),
    SandboxState.EXPIRED: ("◷ expired", "muted"),
    SandboxState.REMOVED: ("■ removed", "muted"),
    SandboxState.FAILED: ("✗ failed", "error"),
}
PULLING = ("↓ pulling", "primary")
SAVING = ("◐ saving", "primary")


def state(sandbox: Sandbox, pull: PullProgress | None, saving: bool) -> Part:
    """`saving`: a snapshot of it is being taken."""
    if pull and sandbox.state is SandboxState.CREATING:
        return PULLING
    return SAVING if saving and sandbox.state is not SandboxState.REMOVING else STATES[sandbox.state]


def pull_bar(pull: PullProgress, cells: int) -> list[Part]:
    share = min(pull.done_bytes / pull.total_bytes, 1) if pull.total_bytes else 0
    return [*progress_bar(int(share * cells), cells), (f"{int(share * 100):4}%", "foreground")]


def pull_text(pull: PullProgress) -> str:
    if not pull.total_bytes:
        return "asking the registry"
    return f"{format_size(pull.done_bytes)} of {format_size(pull.total_bytes)}"


def none_yet(*, can_create: bool) -> list[Part]:
    step = (
        f"Press {first_key('sandboxes.create')} to create one." if can_create else "Every host is read-only."
    )
    if not rights().allows("sandboxes.create"):
        step = "The workspace's sandboxes appear here."
    about = "A sandbox is a clean place to run commands, which goes away by itself."
    return [("No sandboxes", "bold foreground"), (about, "foreground"), (step, "muted")]


def unreached(listings: Mapping[str, HostListing]) -> str:
    hosts = [printable(name) for name, listing in listings.items() if listing.host.state in HOST_TROUBLE]
    return f"{', '.join(hosts)} can't be reached, and may have more" if hosts else ""


def limits(cpus: float | None, memory_bytes: int | None) -> list[str]:
    found = [cpus and counted(cpus, "CPU"), memory_bytes and format_size(memory_bytes)]
    return [text for text in found if text]
