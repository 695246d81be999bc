"""What the dashboard says about a sandbox."""

from collections.abc import Mapping
from datetime import datetime

from runwatch.core.model.display import counted, printable
from runwatch.core.model.hosts import HostListing
from runwatch.core.model.sandboxes import PullProgress, Sandbox, SandboxState
from runwatch.core.model.units import DAY, HOUR, MINUTE, SECOND, format_duration, format_size
from runwatch.tui import clock
from runwatch.tui.access import rights
from runwatch.tui.feeds import HOST_TROUBLE
from runwatch.tui.keymap import first_key
from runwatch.tui.styled_text import Part, progress_bar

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


def sandbox_state(sandbox: Sandbox, pull: PullProgress | None, saving: bool) -> Part:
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


def limit_labels(cpus: float | None, memory_bytes: int | None) -> list[str]:
    found = [cpus and counted(cpus, "CPU"), memory_bytes and format_size(memory_bytes)]
    return [text for text in found if text]


SOON = 5 * MINUTE
KEPT = "kept by run"


def ms_until(time: datetime) -> int:
    return int((time - clock.now()).total_seconds() * 1000)


def is_counting(sandbox: Sandbox) -> bool:
    return sandbox.state not in (SandboxState.CREATING, SandboxState.REMOVING) and not sandbox.state.gone


def rough_duration(ms: int) -> str:
    """As `42s`, `41m` or `1h30m`, which seldom changes."""
    unit = HOUR if ms >= DAY else MINUTE if ms >= MINUTE else SECOND
    return format_duration(max(ms, 0) // unit * unit)


def time_left(sandbox: Sandbox, *, exact: bool = False) -> Part:
    """As `41m`, or exactly as `41:07`."""
    if not is_counting(sandbox):
        return "", ""
    if (left := ms_until(sandbox.expires_at)) <= 0:
        return (KEPT if exact else "kept") if sandbox.active_runs else "expiring", "warning"
    if exact:
        return clock.stopwatch(left), "warning" if left < SOON else "foreground"
    return rough_duration(left), "warning" if left < SOON else "muted"


def time_left_in_full(sandbox: Sandbox) -> Part:
    text, role = time_left(sandbox)
    if text and ms_until(sandbox.expires_at) > 0:
        return f"{text}, until {clock.brief(sandbox.expires_at)}", role.replace("muted", "foreground")
    if text and sandbox.active_runs:
        runs = "its run ends" if sandbox.active_runs == 1 else "its runs end"
        text = (
            f"none: it is kept until {runs}, for {rough_duration(ms_until(sandbox.max_expires_at))} at most"
        )
    return text, role
