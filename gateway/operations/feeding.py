"""Sends runs their stdin, which may outlast the request that brought it: a run may queue, or read slowly."""

import asyncio
import logging
from collections import Counter
from typing import Self

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError, TooMany
from runwatch.core.model.runs import Run, StartRun, Status

MOST_HELD = 128 << 20  # for each token
LAST_SECONDS = 1

logger = logging.getLogger(__name__)

Held = Counter[str | None]


class Feeder:
    """One for a server. Leaving its block gives up on whatever is still being sent."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._held = Held()

    async def start(self, client: AsyncClient, request: StartRun, stdin: bytes) -> Run:
        share = Held({client.token: len(stdin)})
        if self._held[client.token] + len(stdin) > MOST_HELD:
            raise TooMany(
                "this token's runs are over the limit of 128 MiB of unread stdin; wait, or cancel some"
            )
        self._held += share
        try:
            run = await client.call(request)
            if run.status is Status.WAITING:  # all of it is taken in at once, or refused as too large
                await client.write_input(run.id, stdin)
            elif not run.status.finished and run.id not in self._tasks:  # a repeat gets the first run
                self._tasks[run.id] = asyncio.create_task(self._feed(client, run.id, stdin, share))
                share = Held()
        finally:
            self._held -= share
        return run

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """The supervisor stops a run whose writer leaves, so none takes a part of its stdin for the whole."""
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=LAST_SECONDS)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _feed(self, client: AsyncClient, run: str, stdin: bytes, share: Held) -> None:
        try:
            await client.write_input(run, stdin)
        except RunwatchError as error:
            logger.warning("run %s did not get its stdin: %s", run, error.message)
        finally:
            del self._tasks[run]
            self._held -= share
