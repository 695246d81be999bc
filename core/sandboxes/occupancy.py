"""Which unfinished runs each sandbox has."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from runwatch.core.runs.live import LiveRun
from runwatch.core.store.runs import StopCause

STOP_SECONDS = 10  # beyond the runs' own grace
LONGEST_GRACE_SECONDS = 20


class Occupancy:
    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._runs: dict[str, set[LiveRun]] = {}

    def notice(self, live: LiveRun) -> None:
        if not (sandbox := live.sandbox) or (live in self._runs.get(sandbox, ())) != live.status.finished:
            return
        self._runs[sandbox] = self._runs.get(sandbox, set()) ^ {live}
        if not self._runs[sandbox]:
            del self._runs[sandbox]
        self._on_change(sandbox)

    def count(self, sandbox_id: str) -> int:
        return len(self._runs.get(sandbox_id, ()))

    def keeps(self, sandbox_id: str) -> bool:
        """Says whether a run still needs it. One that it was made for does until it has its snapshot."""
        return any(live.placement.staged or not live.placement.outcome for live in self.runs(sandbox_id))

    def runs(self, sandbox_id: str) -> list[LiveRun]:
        return list(self._runs.get(sandbox_id, ()))

    async def clear(self, sandbox_id: str, reason: str) -> None:
        await self.cancel(sandbox_id, reason)
        await self.await_endings(sandbox_id)

    async def cancel(self, sandbox_id: str, reason: str) -> None:
        runs = self.under_way(sandbox_id)
        await asyncio.gather(*(live.request_stop(StopCause.CANCEL, reason) for live in runs))

    async def await_endings(self, sandbox_id: str) -> None:
        """So that each ends with all its output. One that won't stop goes with the sandbox."""
        runs = self.under_way(sandbox_id)
        grace = min(max((live.spec.grace_ms for live in runs), default=0) / 1000, LONGEST_GRACE_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(grace + STOP_SECONDS):
                for live in runs:
                    await _ended(live)

    def under_way(self, sandbox_id: str) -> list[LiveRun]:
        """Those whose ending is not known yet."""
        return [live for live in self._runs.get(sandbox_id, ()) if not live.placement.outcome]


async def _ended(live: LiveRun) -> None:
    await live.until(lambda: live.status.finished or live.placement.outcome)
