"""Follows and formats the CPU and memory use of targets."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import aclosing

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import Usage, WatchUsage
from runwatch.tui.feeds import RETRY_SECONDS, SETTLE_SECONDS, restart_on
from runwatch.tui.styled_text import Part

SAMPLES = 24  # in a sparkline
BARS = "▁▂▃▄▅▆▇█"
NEARLY_FULL = 0.9


class UsageFeed:
    """Follows the usage of the targets on screen while `watch` runs, and calls `changed` at each report."""

    def __init__(self, client: AsyncSupervisorClient, changed: Callable[[], None]) -> None:
        self.latest: dict[str, Usage] = {}
        self.cpu_history: dict[str, deque[float]] = {}
        self.error: RunwatchError | None = None
        self._client = client
        self._changed = changed
        self._targets: tuple[str, ...] = ()
        self._reselected = asyncio.Event()

    def select(self, targets: tuple[str, ...]) -> None:
        """Follow these targets from now on."""
        if set(targets) != set(self._targets):
            self._targets = targets
            self._reselected.set()

    async def watch(self) -> None:
        self._publish({})  # whatever was measured when the tab was last shown is stale
        await restart_on(self._reselected, lambda: self._follow(self._targets))

    async def _follow(self, targets: tuple[str, ...]) -> None:
        await asyncio.sleep(SETTLE_SECONDS)
        while targets:
            try:
                async with aclosing(self._client.stream(WatchUsage(targets))) as reports:
                    async for report in reports:
                        self._publish(report)
            except RunwatchError as error:
                self._publish({}, error)
            await asyncio.sleep(RETRY_SECONDS)

    def _publish(self, report: dict[str, Usage], error: RunwatchError | None = None) -> None:
        """Replace the figures. A target that the report leaves out has none now."""
        if report == self.latest and error is self.error:
            return
        self.latest, self.error = report, error
        self.cpu_history = {name: self.cpu_history.get(name, deque(maxlen=SAMPLES)) for name in report}
        for name, usage in report.items():
            if usage.cpu_percent is not None:
                self.cpu_history[name].append(usage.cpu_percent)
        self._changed()


def cpu_part(usage: Usage | None) -> Part:
    if usage is None or (percent := usage.cpu_percent) is None:
        return "", ""
    role = "warning" if percent >= 80 else "foreground" if percent >= 0.05 else "muted"
    return f"{percent:.{1 if percent < 99.95 else 0}f}%", role


def memory_part(usage: Usage | None) -> Part:
    """Return the memory in use, with a `!` if that is close to the limit."""
    if usage is None:
        return "", ""
    if usage.memory_limit and usage.memory_bytes >= NEARLY_FULL * usage.memory_limit:
        return f"!{memory_text(usage.memory_bytes)}", "error"
    return memory_text(usage.memory_bytes), "foreground"


def memory_text(size: int) -> str:
    """Format a size in at most eight cells. The units are binary, as in limits and in `docker stats`."""
    power = next((power for power in range(1, 4) if size < 999.5 * 1024**power), 4)
    amount = size / 1024**power
    return f"{amount:.{1 if amount < 99.95 else 0}f} {'KMGT'[power - 1]}iB"


def sparkline(percents: Iterable[float]) -> str:
    """Draw CPU samples as bars. A full bar is one core, or the peak where that is more."""
    samples = list(percents)
    full = max([100, *samples])
    return "".join(BARS[round(max(sample, 0) / full * (len(BARS) - 1))] for sample in samples)
