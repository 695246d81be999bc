"""Counts requests against a rate."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.credentials import TOKEN_VARIABLE
from runwatch.core.model.access import GetIdentity, Identity
from runwatch.core.model.errors import (
    InvalidSettings,
    NotAllowed,
    NotAuthenticated,
    RunwatchError,
    TooLarge,
    TooMany,
)
from runwatch.core.model.settings import GatewaySettings
from runwatch.core.model.supervisor import GetSettings
from runwatch.gateway.http.replies import Stopping, error_reply


class RateLimit:
    """A token bucket that holds one second's worth."""

    def __init__(self, per_second: int) -> None:
        self.per_second = per_second
        self._left = float(per_second)
        self._counted_at = time.monotonic()

    @property
    def left(self) -> int:
        now = time.monotonic()
        self._left = min(self.per_second, self._left + (now - self._counted_at) * self.per_second)
        self._counted_at = now
        return int(self._left)

    def take(self) -> bool:
        if not self.left:
            return False
        self._left -= 1
        return True


MOST_OPEN = 1000
MOST_HELD = 128 << 20
SMALL_BODY = 16 << 10  # always has room, so that a run can still be cancelled
FAILED_SIGN_INS_PER_SECOND = 10
SETTINGS_SECONDS = 1
FORGET_SECONDS = 60


class TokenState:
    def __init__(self, token: str, digest: str) -> None:
        self.digest = digest
        self.clients = {via: AsyncSupervisorClient(via=via, token=token) for via in ("http", "mcp")}
        self.settings = GatewaySettings()
        self._allowance: RateLimit | None = None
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
            self._allowance = RateLimit(rate)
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


class Authenticator:
    """Each failed sign-in is an audit entry for good, so strangers are kept from making many."""

    def __init__(self) -> None:
        self._known: dict[str, TokenState] = {}
        self._refused: dict[str, tuple[float, str]] = {}  # when, and why
        self._failures: dict[str, RateLimit] = {}  # for each address
        self._signing_in = asyncio.Lock()

    async def admit(self, token: str, via: str, address: str) -> tuple[TokenState, Identity]:
        digest = hashlib.sha256(token.encode()).hexdigest()
        if digest not in self._known:
            async with self._signing_in:
                if digest not in self._known:
                    return await self._sign_in(TokenState(token, digest), via, address)
        bearer = self._known[digest]
        return bearer, await self._ask(bearer, via)

    def close(self) -> None:
        while self._known:
            self._known.popitem()[1].close()

    async def _sign_in(self, bearer: TokenState, via: str, address: str) -> tuple[TokenState, Identity]:
        self._forget_the_old()
        if refused := self._refused.get(bearer.digest):
            raise NotAuthenticated(refused[1])
        failures = self._failures.setdefault(address, RateLimit(FAILED_SIGN_INS_PER_SECOND))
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

    async def _ask(self, bearer: TokenState, via: str) -> Identity:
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


HEALTH_PATH, MCP_PATH = "/health", "/mcp"
LARGEST_BODY = 16 << 20
# A file or a log must not be kept by a proxy, or taken for a page by a browser.
REPLY_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]

logger = logging.getLogger(__name__)


class Authenticated(NamedTuple):
    bearer: TokenState
    client: AsyncSupervisorClient
    identity: Identity


def authenticated(scope: Scope) -> Authenticated:
    found: Authenticated = scope["runwatch.admitted"]
    return found


class Guard:
    def __init__(self, app: ASGIApp, bearers: Authenticator, origins: Collection[str]) -> None:
        self._app, self._bearers, self._origins = app, bearers, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun = False

        async def reply(message: Message) -> None:
            nonlocal begun
            begun = True
            if message["type"] == "http.response.start":
                own = [pair for pair in message.get("headers", ()) if pair[0].lower() != b"cache-control"]
                message = {**message, "headers": own + REPLY_HEADERS}
            await send(message)

        try:
            await self._pass_on(scope, receive, reply)
        except (ClientDisconnect, WebSocketDisconnect):
            return  # there is nobody left to tell
        except asyncio.CancelledError:  # by uvicorn, which would log it as a fault and answer 500
            if not begun:
                stopping = Stopping("the server is stopping; send the request again when it is back")
                await error_reply(stopping)(scope, receive, reply)
        except Exception as error:
            if begun:
                raise
            if not isinstance(error, RunwatchError):
                logger.exception("%r failed", scope["path"][:200])
                error = RunwatchError(f"the server failed ({type(error).__name__}); please report it")
            await error_reply(error)(scope, receive, reply)

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        for origin in headers.getlist("origin"):
            if origin.lower() not in self._origins:
                raise NotAllowed(
                    f"pages of {origin[:100]!r} may not call this server; its owner can pass --allow-origin"
                )
        if scope["path"] == HEALTH_PATH:
            return await self._app(scope, receive, send)
        via = "mcp" if scope["path"] == MCP_PATH else "http"
        address, _ = scope.get("client") or ("", 0)
        bearer, identity = await self._bearers.admit(_token(headers), via, address)
        scope["runwatch.admitted"] = Authenticated(bearer, bearer.clients[via], identity)
        _check_size(int(headers.get("content-length", 0)))
        with bearer.one_more_open() as hold:
            return await self._app(scope, _counting(receive, hold), send)


def _token(headers: Headers) -> str:
    match [value.split() for value in headers.getlist("authorization")]:
        case [[scheme, token]] if scheme.lower() == "bearer":
            return token
    raise NotAuthenticated(
        "send one header `Authorization: Bearer TOKEN`, with a token from `runwatch token create`; "
        "none is read from the URL"
    )


def _check_size(size: int) -> None:
    if size > LARGEST_BODY:
        raise TooLarge("the request's body is over the limit of 16 MiB; send large files with `runwatch cp`")


def _counting(receive: Receive, hold: Callable[[int], None]) -> Receive:
    """A body that comes in chunks declares no length."""
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += (more := len(message.get("body", b"")))
        _check_size(size)
        hold(more)
        return message

    return counted
