"""Questions about an exec that only a further exec can answer."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from runwatch.core.hosts.base import Process, ProgramNotFound
from runwatch.core.model.errors import HostFailed

SHELL = "/bin/sh"
PROBE_SECONDS = 30
GONE = 3


class Probes:
    def __init__(self, start: Callable[[Sequence[str]], Awaitable[Process]]) -> None:
        self._start = start

    async def node_answers(self) -> bool:
        """Even a program that is not there shows that."""
        return await self._ask(":") is not None

    async def has_exited(self, pid: int) -> bool:
        return await self._ask(f"kill -0 {pid} || [ -e /proc/{pid} ] || exit {GONE}") == GONE

    async def _ask(self, text: str) -> int | None:
        with suppress(HostFailed, TimeoutError):
            async with asyncio.timeout(PROBE_SECONDS):
                probe = await self._start([SHELL, "-c", text])
                try:
                    while await probe.read():
                        pass
                    return await probe.exit_code()
                except ProgramNotFound:
                    return 127
                finally:
                    probe.close()
        return None
