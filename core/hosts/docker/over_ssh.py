"""Puts off loading asyncssh until an SSH host is contacted."""

import asyncio
import importlib
from collections.abc import Callable

from runwatch.core.hosts.docker.link import Dialer, Link
from runwatch.core.hosts.duplex import Duplex
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.model.hosts import Ambient, Endpoint


class LazySshDialer(Dialer):
    def __init__(self, host: str, endpoint: Endpoint, ambient: Callable[[], Ambient]) -> None:
        self._arguments = host, endpoint, ambient
        self._dialer: Dialer | None = None
        self._load = SharedCall(self._load_dialer)

    async def dial(self) -> Link:
        return await (self._dialer or await self._load()).dial()

    async def dial_beside(self, address: str, port: int, gateway: str) -> Duplex:
        return await (self._dialer or await self._load()).dial_beside(address, port, gateway)

    def warnings(self) -> tuple[str, ...]:
        return self._dialer.warnings() if self._dialer else ()

    def forget_refusals(self) -> None:
        if self._dialer:
            self._dialer.forget_refusals()

    async def close(self) -> None:
        await self._load.cancel()
        if self._dialer:
            await self._dialer.close()

    async def _load_dialer(self) -> Dialer:
        await asyncio.to_thread(importlib.import_module, "runwatch.core.hosts.ssh.dialer")
        from runwatch.core.hosts.ssh.dialer import SshDialer

        self._dialer = SshDialer(*self._arguments)
        return self._dialer
