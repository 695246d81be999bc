"""Sends runs their stdin, which a command may go on reading after its call has answered `running`."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError

LAST_SECONDS = 1

logger = logging.getLogger(__name__)


class Inputs:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def send(self, client: AsyncClient, run_id: str, data: bytes) -> None:
        task = asyncio.create_task(_send(client, run_id, data))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @classmethod
    @asynccontextmanager
    async def kept(cls, _server: object) -> AsyncIterator["Inputs"]:
        """The supervisor stops a run whose writer leaves, so none takes a part of its stdin for the whole."""
        inputs = cls()
        try:
            yield inputs
        finally:
            with anyio.move_on_after(LAST_SECONDS, shield=True):
                await asyncio.gather(*inputs._tasks)


async def _send(client: AsyncClient, run_id: str, data: bytes) -> None:
    try:
        await client.write_input(run_id, data)
    except RunwatchError as error:
        logger.warning("can't send run %s its stdin: %s", run_id, error.message)
