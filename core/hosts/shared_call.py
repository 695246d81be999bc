"""Runs a coroutine once for all callers who ask for it at the same time."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from runwatch.core.model.errors import HostUnreachable

Result = TypeVar("Result")


class SharedCall(Generic[Result]):
    """A call whose overlapping callers all get the same result, or the same error.

    Cancelling one caller disturbs no other. Nothing is cached: a call after the end starts afresh.
    """

    def __init__(self, function: Callable[[], Coroutine[Any, Any, Result]]) -> None:
        self._function = function
        self._task: asyncio.Task[Result] | None = None

    async def __call__(self) -> Result:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._function())
            # With every caller gone, an error has nobody to reach; the next call meets it again.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        task = self._task
        await asyncio.wait([task])
        if task.cancelled():
            raise HostUnreachable("the connection to the host was closed; try again")
        return task.result()

    async def cancel(self) -> None:
        """Cancel the call in progress. Its callers get HostUnreachable."""
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
