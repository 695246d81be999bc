"""Sends runs their stdin after their start has been answered: a run may queue, or read slowly."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable

from runwatch.core.model.errors import RunwatchError, TooMany
from runwatch.core.model.runs import Run
from runwatch.gateway.http.guard import Admitted

MOST_HELD = 128 << 20  # for each token

logger = logging.getLogger(__name__)


class Feeder:
    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._held: Counter[str] = Counter()

    async def start(self, caller: Admitted, start: Callable[[], Awaitable[Run]], stdin: bytes) -> Run:
        holder = Counter({caller.bearer.digest: len(stdin)})
        if self._held[caller.bearer.digest] + len(stdin) > MOST_HELD:
            raise TooMany(
                "this token's runs are over the limit of 128 MiB of unread stdin; wait, or cancel some"
            )
        self._held += holder
        try:
            run = await start()
            if not run.status.finished and run.id not in self._tasks:  # a repeated start gets the first run
                self._tasks[run.id] = asyncio.create_task(self._feed(caller, run.id, stdin, holder))
                holder = Counter()
        finally:
            self._held -= holder
        return run

    async def close(self) -> None:
        """The supervisor stops a run that has not had all of its stdin."""
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _feed(self, caller: Admitted, run: str, stdin: bytes, holder: Counter[str]) -> None:
        try:
            await caller.client.write_input(run, stdin)
        except RunwatchError as error:
            logger.warning("run %s did not get its stdin: %s", run, error.message)
        finally:
            del self._tasks[run]
            self._held -= holder
