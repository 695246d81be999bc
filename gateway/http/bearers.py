"""The tokens that requests bring. Only the supervisor judges one; this keeps its clients and its counts."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from runwatch.core.client.aio import AsyncClient
from runwatch.core.client.credentials import TOKEN_VARIABLE
from runwatch.core.model.access import GetIdentity, Identity
from runwatch.core.model.errors import InvalidSettings, NotAuthenticated, TooMany
from runwatch.core.model.settings import GatewaySettings
from runwatch.core.model.supervisor import GetSettings
from runwatch.gateway.http.rates import Allowance

MOST_OPEN = 1000
MOST_HELD = 128 << 20
SMALL_BODY = 16 << 10  # always has room, so that a run can still be cancelled
FAILED_SIGN_INS_PER_SECOND = 10
SETTINGS_SECONDS = 1
FORGET_SECONDS = 60


class Bearer:
    def __init__(self, token: str, digest: str) -> None:
        self.digest = digest
        self.clients = {via: AsyncClient(via=via, token=token) for via in ("http", "mcp")}
        self.settings = GatewaySettings()
        self._allowance: Allowance | None = None
        self._settings_due = 0.0
        self._open = self._held = 0
        self._last_used = time.monotonic()

    async def admit(self, via: str) -> Identity:
        """Asks each time, so that a revoked token gets nothing more, even of what the gateway answers."""
        self._last_used = time.monotonic()
        if self._last_used >= self._settings_due:
            self._settings_due = self._last_used + SETTINGS_SECONDS
            with suppress(InvalidSettings):  # runs can still be read and cancelled
                self.settings = (await self.clients[via].call(GetSettings())).gateway
        rate = self.settings.requests_per_second
        if not self._allowance or self._allowance.per_second != rate:
            self._allowance = Allowance(rate)
        if not self._allowance.take():
            raise TooMany(
                f"this token is over its limit of {rate} requests a second; slow down, "
                "or ask the owner to raise gateway.requests_per_second"
            )
        return await self.clients[via].call(GetIdentity())

    @contextmanager
    def one_more_open(self) -> Iterator[Callable[[int], None]]:
        """Yields what counts the bytes of its body, which stay in memory until it is answered."""
        if self._open >= MOST_OPEN:
            raise TooMany(f"this token has its limit of {MOST_OPEN:,} open requests and streams; close some")
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self._held + size > MOST_HELD and held + size > SMALL_BODY:
                raise TooMany("this token's open requests are over the limit of 128 MiB; send fewer at once")
            held += size
            self._held += size

        self._open += 1
        try:
            yield hold
        finally:
            self._open -= 1
            self._held -= held
            self._last_used = time.monotonic()

    @property
    def idle(self) -> bool:
        return not self._open and time.monotonic() - self._last_used > FORGET_SECONDS

    def close(self) -> None:
        for client in self.clients.values():
            client.close()


class Bearers:
    """Each failed sign-in is an audit entry for good, so strangers are kept from making many."""

    def __init__(self) -> None:
        self._known: dict[str, Bearer] = {}
        self._refused: dict[str, tuple[float, str]] = {}  # when, and why
        self._failures: dict[str, Allowance] = {}  # for each address
        self._signing_in = asyncio.Lock()

    async def admit(self, token: str, via: str, address: str) -> tuple[Bearer, Identity]:
        digest = hashlib.sha256(token.encode()).hexdigest()
        if digest not in self._known:
            async with self._signing_in:
                if digest not in self._known:
                    return await self._sign_in(Bearer(token, digest), via, address)
        bearer = self._known[digest]
        return bearer, await self._ask(bearer, via)

    def close(self) -> None:
        while self._known:
            self._known.popitem()[1].close()

    async def _sign_in(self, bearer: Bearer, via: str, address: str) -> tuple[Bearer, Identity]:
        self._forget_the_old()
        if refused := self._refused.get(bearer.digest):
            raise NotAuthenticated(refused[1])
        failures = self._failures.setdefault(address, Allowance(FAILED_SIGN_INS_PER_SECOND))
        if not failures.left:
            raise TooMany(
                f"this address is over the limit of {FAILED_SIGN_INS_PER_SECOND} invalid tokens a second; "
                "check the token, and try again"
            )
        try:
            identity = await self._ask(bearer, via)
        except NotAuthenticated:
            failures.take()
            raise
        self._known[bearer.digest] = bearer
        return bearer, identity

    async def _ask(self, bearer: Bearer, via: str) -> Identity:
        try:
            return await bearer.admit(via)
        except NotAuthenticated as error:
            bearer.close()
            self._known.pop(bearer.digest, None)
            why = error.message.replace(TOKEN_VARIABLE, "the Authorization header")
            self._refused[bearer.digest] = time.monotonic(), why
            raise NotAuthenticated(why) from None

    def _forget_the_old(self) -> None:
        for digest in [digest for digest, bearer in self._known.items() if bearer.idle]:
            self._known.pop(digest).close()
        since = time.monotonic() - FORGET_SECONDS
        self._refused = {digest: entry for digest, entry in self._refused.items() if entry[0] > since}
        self._failures = {
            address: one for address, one in self._failures.items() if one.left < one.per_second
        }
