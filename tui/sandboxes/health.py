"""Checks the health of the selected sandbox. The others are left alone, since a check runs a command."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.sandboxes import GetSandbox, Health
from runwatch.tui.feeds import REFRESH_SECONDS, SETTLE_SECONDS, restart_on


class HealthCheck(NamedTuple):
    health: Health
    reason: str | None


class HealthFeed:
    """Checks one sandbox at intervals while `watch` runs, and calls `changed` with each result."""

    def __init__(self, client: AsyncSupervisorClient, changed: Callable[[], None]) -> None:
        self.latest: HealthCheck | None = None
        self._client = client
        self._changed = changed
        self._sandbox_id: str | None = None
        self._reselected = asyncio.Event()

    def select(self, sandbox_id: str | None) -> None:
        """Check this sandbox from now on, or none."""
        if sandbox_id != self._sandbox_id:
            self._sandbox_id, self.latest = sandbox_id, None
            self._reselected.set()

    async def watch(self) -> None:
        await restart_on(self._reselected, lambda: self._poll(self._sandbox_id))

    async def _poll(self, sandbox_id: str | None) -> None:
        await asyncio.sleep(SETTLE_SECONDS)
        while sandbox_id:
            result = await self._check(sandbox_id)
            if sandbox_id == self._sandbox_id:
                self.latest = result
                self._changed()
            await asyncio.sleep(REFRESH_SECONDS)

    async def _check(self, sandbox_id: str) -> HealthCheck:
        try:
            sandbox = await self._client.call(GetSandbox(sandbox_id))
        except RunwatchError as error:
            return HealthCheck(Health.UNKNOWN, error.message)
        return HealthCheck(sandbox.health, sandbox.reason)
