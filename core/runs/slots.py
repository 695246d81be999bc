"""Limits how many runs a host has at once. The rest queue, first come first served."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


class Slots:
    def __init__(self, limit: Callable[[], int]) -> None:
        self.claims = 0  # runs that have a slot or will ask for one
        self._limit = limit
        self._taken = 0
        self._queue: deque[asyncio.Future[None]] = deque()

    @property
    def full(self) -> bool:
        return bool(self._queue) or self._taken >= self._limit()

    @asynccontextmanager
    async def slot(self, *, regardless: bool) -> AsyncIterator[None]:
        """`regardless` is for a run that is under way already."""
        if self.full and not regardless:
            turn = asyncio.get_running_loop().create_future()
            self._queue.append(turn)
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self._taken -= 1
                self._admit()
                raise
        else:
            self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1
            self._admit()

    def _admit(self) -> None:
        while self._queue and (self._queue[0].cancelled() or self._taken < self._limit()):
            if not (turn := self._queue.popleft()).cancelled():
                self._taken += 1
                turn.set_result(None)
