"""How the dashboard words a sandbox's state, its limits and the time that it has left.

A record says when its sandbox expires, and the dashboard's own clock counts down to that.
"""

from datetime import datetime

from runwatch.core.model.display import counted
from runwatch.core.model.sandboxes import PullProgress, Sandbox, SandboxState
from runwatch.core.model.units import DAY, HOUR, MINUTE, SECOND, format_duration, format_size
from runwatch.tui import clock
from runwatch.tui.styled_text import Part

SOON_MS = 5 * MINUTE  # a countdown below this is a warning
KEPT_BY_RUN = "kept by run"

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


def pull_text(pull: PullProgress) -> str:
    """Say how far the pull of an image has come."""
    if not pull.total_bytes:
        return "asking the registry"
    return f"{format_size(pull.done_bytes)} of {format_size(pull.total_bytes)}"


def limit_labels(cpus: float | None, memory_bytes: int | None) -> list[str]:
    """Return a label for each limit that is set, such as `2 CPUs` and `512 MiB`."""
    found = [cpus and counted(cpus, "CPU"), memory_bytes and format_size(memory_bytes)]
    return [text for text in found if text]


def ms_until(time: datetime) -> int:
    return int((time - clock.now()).total_seconds() * 1000)


def _counts_down(sandbox: Sandbox) -> bool:
    return sandbox.state not in (SandboxState.CREATING, SandboxState.REMOVING) and not sandbox.state.gone


def rough_duration(ms: int) -> str:
    """Format a duration as `42s`, `41m` or `1h30m`, so that it seldom needs redrawing."""
    unit = HOUR if ms >= DAY else MINUTE if ms >= MINUTE else SECOND
    return format_duration(max(ms, 0) // unit * unit)


def time_left(sandbox: Sandbox, *, exact: bool = False) -> Part:
    """Return the time until a sandbox expires: `41m`, or `41:07` with `exact`."""
    if not _counts_down(sandbox):
        return "", ""
    if (left := ms_until(sandbox.expires_at)) <= 0:
        return (KEPT_BY_RUN if exact else "kept") if sandbox.active_runs else "expiring", "warning"
    if exact:
        return clock.stopwatch(left), "warning" if left < SOON_MS else "foreground"
    return rough_duration(left), "warning" if left < SOON_MS else "muted"


def time_left_in_full(sandbox: Sandbox) -> Part:
    """Return the time until a sandbox expires, with when that is, or why it is kept longer."""
    text, role = time_left(sandbox)
    if text and ms_until(sandbox.expires_at) > 0:
        return f"{text}, until {clock.brief(sandbox.expires_at)}", role.replace("muted", "foreground")
    if text and sandbox.active_runs:
        runs = "its run ends" if sandbox.active_runs == 1 else "its runs end"
        text = (
            f"none: it is kept until {runs}, for {rough_duration(ms_until(sandbox.max_expires_at))} at most"
        )
    return text, role
