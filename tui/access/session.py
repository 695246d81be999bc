"""The dashboard's client, which lasts as long as its credential."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from runwatch.core.client.aio import AsyncClient
from runwatch.core.client.blocking import Client
from runwatch.core.model.access import Identity, WatchIdentity
from runwatch.core.model.errors import NotAuthenticated, RunwatchError
from runwatch.core.model.request import Call, Feed, Reply
from runwatch.tui.tabs.base import RETRY_SECONDS


class Session(AsyncClient):
    """Once the credential is refused it sends nothing more, since each try would be in the audit trail."""

    def __init__(self, client: AsyncClient, ended: Callable[[], None]) -> None:
        self.paths, self.token = client.paths, client.token
        self.refusal: NotAuthenticated | None = None
        self._client = client
        self._ended = ended

    async def call(self, request: Call[Reply]) -> Reply:
        with self._signed_in():
            return await self._client.call(request)

    async def stream(self, request: Feed[Reply]) -> AsyncGenerator[Reply, None]:
        with self._signed_in():
            async with aclosing(self._client.stream(request)) as replies:
                async for reply in replies:
                    yield reply

    async def write_input(self, run: str, data: bytes) -> None:
        with self._signed_in():
            await self._client.write_input(run, data)

    def blocking(self) -> Client:
        return self._client.blocking()

    def close(self) -> None:
        self._client.close()

    async def watch_identity(self, changed: Callable[[Identity], None]) -> None:
        while not self.refusal:
            with suppress(RunwatchError):  # the top bar already says when the supervisor is out of reach
                async with aclosing(self.stream(WatchIdentity())) as identities:
                    async for identity in identities:
                        changed(identity)
            await asyncio.sleep(RETRY_SECONDS)

    @contextmanager
    def _signed_in(self) -> Iterator[None]:
        if self.refusal:
            raise self.refusal
        try:
            yield
        except NotAuthenticated as error:
            if not self.refusal:
                self.refusal = error
                self._ended()
            raise
