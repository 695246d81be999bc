"""The health of the selected sandbox alone, since asking runs a command in it."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.sandboxes import GetSandbox, Health
from runwatch.tui.tabs import REFRESH_SECONDS
from runwatch.tui.targets.usage import SETTLE_SECONDS


class HealthCheck(NamedTuple):
    health: Health
    reason: str | None


class HealthFeed:
    def __init__(self, client: AsyncSupervisorClient, changed: Callable[[], None]) -> None:
        self.latest: HealthCheck | None = None
        self._client = client
        self._changed = changed
        self._wanted: str | None = None
        self._moved = asyncio.Event()

    def want(self, sandbox_id: str | None) -> None:
        if sandbox_id != self._wanted:
            self._wanted, self.latest = sandbox_id, None
            self._moved.set()

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._moved.clear()
                following = tasks.create_task(self._follow(self._wanted))
                await self._moved.wait()
                following.cancel()

    async def _follow(self, sandbox_id: str | None) -> None:
        await asyncio.sleep(SETTLE_SECONDS)
        while sandbox_id:
            checkup = await self._check(sandbox_id)
            if sandbox_id == self._wanted:
                self.latest = checkup
                self._changed()
            await asyncio.sleep(REFRESH_SECONDS)

    async def _check(self, sandbox_id: str) -> HealthCheck:
        try:
            sandbox = await self._client.call(GetSandbox(sandbox_id))
        except RunwatchError as error:
            return HealthCheck(Health.UNKNOWN, error.message)
        return HealthCheck(sandbox.health, sandbox.reason)
