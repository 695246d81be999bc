"""How the dashboard words a sandbox's state, its limits and the time that it has left.

A record says when its sandbox expires, and the dashboard's own clock counts down to that.
"""

from datetime import datetime

from runwatch.core.model.descriptions import SOON_MS, is_counting_down, ms_between, rough_duration
from runwatch.core.model.sandboxes import PullProgress, Sandbox
from runwatch.core.model.units import format_size
from runwatch.tui import clock
from runwatch.tui.styled_text import Part

KEPT_BY_RUN = "kept by run"


def pull_text(pull: PullProgress) -> str:
    """Say how far the pull of an image has come."""
    if not pull.total_bytes:
        return "asking the registry"
    return f"{format_size(pull.done_bytes)} of {format_size(pull.total_bytes)}"


def ms_until(time: datetime) -> int:
    return ms_between(clock.now(), time)


def time_left(sandbox: Sandbox, *, exact: bool = False) -> Part:
    """Return the time until a sandbox expires: `41m`, or `41:07` with `exact`."""
    if not is_counting_down(sandbox):
        return "", ""
    if (left := ms_until(sandbox.expires_at)) <= 0:
        return (KEPT_BY_RUN if exact else "kept") if sandbox.active_runs else "expiring", "warning"
    if exact:
        return clock.stopwatch(left), "warning" if left < SOON_MS else "foreground"
    return rough_duration(left), "warning" if left < SOON_MS else "muted"
