"""The CPU and memory of the targets in sight."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import aclosing

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import Usage, WatchUsage
from runwatch.tui.styled_text import Part
from runwatch.tui.tabs import RETRY_SECONDS

SETTLE_SECONDS = 0.25  # rows that only scroll past are never asked about
SAMPLES = 24
BARS = "▁▂▃▄▅▆▇█"
NEARLY_FULL = 0.9


class UsageFeed:
    def __init__(self, client: AsyncSupervisorClient, changed: Callable[[], None]) -> None:
        self.latest: dict[str, Usage] = {}
        self.cpu_history: dict[str, deque[float]] = {}
        self.error: RunwatchError | None = None
        self._client = client
        self._changed = changed
        self._wanted: tuple[str, ...] = ()
        self._moved = asyncio.Event()

    def want(self, targets: tuple[str, ...]) -> None:
        if set(targets) != set(self._wanted):
            self._wanted = targets
            self._moved.set()

    async def watch(self) -> None:
        self._take({})  # what was measured when the tab was last shown is stale
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._moved.clear()
                following = tasks.create_task(self._follow(self._wanted))
                await self._moved.wait()
                following.cancel()

    async def _follow(self, targets: tuple[str, ...]) -> None:
        await asyncio.sleep(SETTLE_SECONDS)
        while targets:
            try:
                async with aclosing(self._client.stream(WatchUsage(targets))) as reports:
                    async for report in reports:
                        self._take(report)
            except RunwatchError as error:
                self._take({}, error)
            await asyncio.sleep(RETRY_SECONDS)

    def _take(self, report: dict[str, Usage], error: RunwatchError | None = None) -> None:
        """A report is whole: a target that it leaves out has no figures now."""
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
    if usage is None:
        return "", ""
    if usage.memory_limit and usage.memory_bytes >= NEARLY_FULL * usage.memory_limit:
        return f"!{memory_text(usage.memory_bytes)}", "error"
    return memory_text(usage.memory_bytes), "foreground"


def memory_text(size: int) -> str:
    """Binary, as limits are set and as `docker stats` has it, in eight cells at most."""
    power = next((power for power in range(1, 4) if size < 999.5 * 1024**power), 4)
    amount = size / 1024**power
    return f"{amount:.{1 if amount < 99.95 else 0}f} {'KMGT'[power - 1]}iB"


def sparkline(percents: Iterable[float]) -> str:
    """Against one core, or the peak where that is more."""
    samples = list(percents)
    full = max([100, *samples])
    return "".join(BARS[round(max(sample, 0) / full * (len(BARS) - 1))] for sample in samples)
