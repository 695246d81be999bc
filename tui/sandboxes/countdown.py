"""Counts down to a sandbox's expiry.

Its record says when that is, and the dashboard's own clock does the counting.
"""

from datetime import datetime

from runwatch.core.model.descriptions import SOON_MS, is_counting_down, ms_between, rough_duration
from runwatch.core.model.sandboxes import Sandbox
from runwatch.tui import clock
from runwatch.tui.styled_text import Part

KEPT_BY_RUN = "kept by run"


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
