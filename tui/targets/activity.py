"""The runs that have not ended, by target."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.requests.runs import WatchRuns
from runwatch.core.model.runs import Run
from runwatch.tui.targets.feed import RETRY_SECONDS

# Enough that a run which ends while the supervisor restarts is in the first batch after it.
NEWEST = 200


class ActivityFeed:
    def __init__(self, client: AsyncClient, changed: Callable[[], None]) -> None:
        self.runs: dict[str, Run] = {}
        self.error: RunwatchError | None = None
        self._client = client
        self._changed = changed

    async def watch(self) -> None:
        while True:
            self.runs = {}
            self._changed()
            try:
                async with aclosing(self._client.stream(WatchRuns(NEWEST))) as batches:
                    async for batch in batches:
                        self._take(batch)
            except RunwatchError as error:
                self.error = error
                self._changed()
            await asyncio.sleep(RETRY_SECONDS)

    def _take(self, batch: list[Run]) -> None:
        before, self.error = self.runs, None
        self.runs = {
            run_id: run
            for run_id, run in (before | {run.id: run for run in batch}).items()
            if not run.status.finished
        }
        if self.runs.keys() != before.keys():
            self._changed()
