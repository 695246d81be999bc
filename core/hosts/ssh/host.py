"""A host that is reached over SSH: its engine, if it has one, and the server itself."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path

from msgspec.structs import replace

from runwatch.core.hosts.base import EngineIdentity, Host, NoEngine
from runwatch.core.hosts.docker.host import DockerHost
from runwatch.core.hosts.environments import Environment, Environments
from runwatch.core.hosts.messages import connecting_to
from runwatch.core.hosts.ssh.dialer import SshDialer
from runwatch.core.hosts.ssh.pool import Pool
from runwatch.core.hosts.ssh.server import Server
from runwatch.core.hosts.urls import parse_url
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import SERVER, Endpoint, HostInfo, HostState, LoginCommand, Target

LOOK_SECONDS = 4  # at a server with no engine, whose connection may have ended


class SshHost(DockerHost):
    def __init__(self, name: str, endpoint: Endpoint, environments: Environments, state_dir: Path) -> None:
        self._pool = Pool(name, endpoint, environments, state_dir)
        super().__init__(name, endpoint, SshDialer(name, parse_url(endpoint.url).path, self._pool))
        self._server = Server(self, self._pool)

    def for_target(self, target_id: str) -> Host:
        return self._server if target_id.startswith(SERVER) else self

    async def check(self) -> HostInfo:
        with suppress(NoEngine):
            return await super().check()
        await self._server.targets()
        capabilities = tuple(sorted(self._server.capabilities))
        version = f"no engine, so only {self.name}/{SERVER}"
        return replace(self.describe(), state=HostState.UP, version=version, capabilities=capabilities)

    async def identify(self) -> EngineIdentity:
        """Return the engine's id, if there is one, with the machine as a hint, if that runs commands."""
        try:
            engine = await super().identify()
        except NoEngine:
            return await self._server.identify_machine()
        with suppress(HostFailed):
            return replace(await self._server.identify_machine(), id=engine.id)
        return engine

    async def watch(self) -> AsyncGenerator[list[Target]]:
        while True:
            with suppress(NoEngine):
                async with aclosing(super().watch()) as changes:
                    async for targets in changes:
                        yield targets
                return
            yield []
            await asyncio.sleep(LOOK_SECONDS)

    async def login_command(self, environment: Environment) -> LoginCommand | None:
        with connecting_to(self.name):
            return await self._pool.login_command(environment)

    async def log_out(self) -> bool:
        return await self._pool.log_out()

    async def close(self) -> None:
        await self._server.close()
        await super().close()
