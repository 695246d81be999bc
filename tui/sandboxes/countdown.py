"""How long a sandbox has left. The records say when it ends, and the dashboard's clock does the counting."""

from datetime import datetime

from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.core.model.units import DAY, HOUR, MINUTE, SECOND, format_duration
from runwatch.tui import clock
from runwatch.tui.parts import Part

SOON = 5 * MINUTE
KEPT = "kept by run"


def ms_until(time: datetime) -> int:
    return int((time - clock.now()).total_seconds() * 1000)


def is_counting(sandbox: Sandbox) -> bool:
    return sandbox.state not in (SandboxState.CREATING, SandboxState.REMOVING) and not sandbox.state.gone


def roughly(ms: int) -> str:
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
    return roughly(left), "warning" if left < SOON else "muted"


def time_left_in_full(sandbox: Sandbox) -> Part:
    text, role = time_left(sandbox)
    if text and ms_until(sandbox.expires_at) > 0:
        return f"{text}, until {clock.brief(sandbox.expires_at)}", role.replace("muted", "foreground")
    if text and sandbox.active_runs:
        runs = "its run ends" if sandbox.active_runs == 1 else "its runs end"
        text = f"none: it is kept until {runs}, for {roughly(ms_until(sandbox.max_expires_at))} at most"
    return text, role
