"""Keeps a container's pauses apart from the starts of its execs.

A pause that catches an exec as it starts freezes the container for good: the engine's shim waits for the
frozen exec, and the order to resume waits for the shim.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from runwatch.core.hosts.docker.process import DockerProcess


class Pauses:
    def __init__(self) -> None:
        self._paused: set[str] = set()
        self._requested = Counter[str]()  # execs that the engine has not answered for yet
        self._processes: WeakKeyDictionary[DockerProcess, str] = WeakKeyDictionary()
        self._changed = asyncio.Event()

    async def start_exec(
        self, container: str, start: Callable[[], Awaitable[DockerProcess]]
    ) -> DockerProcess:
        """Waits for any pause of the container to end, and then starts an exec there."""
        await self._until(lambda: container not in self._paused)
        self._requested[container] += 1
        try:
            process = await start()
            self._processes[process] = container
            return process
        finally:
            self._requested -= Counter([container])
            self._notify()

    @asynccontextmanager
    async def pausing(self, container: str) -> AsyncIterator[None]:
        """Lets the block pause the container: each earlier exec has started, and later ones wait."""
        await self._until(lambda: container not in self._paused)
        self._paused.add(container)
        try:
            await self._until(lambda: not self._requested[container])
            for process in [one for one, place in self._processes.items() if place == container]:
                await process.await_launch()
            yield
        finally:
            self._paused.remove(container)
            self._notify()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _notify(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
