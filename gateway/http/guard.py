"""What every request passes through: the checks of its origin, token, rate and size.

Only the supervisor judges a token. This keeps each token's clients and counts.
"""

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

MAX_OPEN_REQUESTS = 1000
MAX_BODY_BYTES_HELD = 128 << 20
SMALL_BODY = 16 << 10  # is always let in, so that a run can still be cancelled
FAILED_SIGN_INS_PER_SECOND = 10
SETTINGS_SECONDS = 1
FORGET_SECONDS = 60

HEALTH_PATH, MCP_PATH = "/health", "/mcp"
AUTHENTICATED_KEY = "runwatch.authenticated"  # in a request's ASGI scope
LARGEST_BODY = 16 << 20
# A file or a log must not be kept by a proxy, or taken for a page by a browser.
REPLY_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]

logger = logging.getLogger(__name__)


class Guard:
    """ASGI middleware that checks each request, and turns whatever is raised below it into a reply."""

    def __init__(self, app: ASGIApp, authenticator: "Authenticator", origins: Collection[str]) -> None:
        self._app, self._authenticator, self._origins = app, authenticator, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply_started = False

        async def reply(message: Message) -> None:
            nonlocal reply_started
            reply_started = True
            if message["type"] == "http.response.start":
                own = [pair for pair in message.get("headers", ()) if pair[0].lower() != b"cache-control"]
                message = {**message, "headers": own + REPLY_HEADERS}
            await send(message)

        try:
            await self._check_and_forward(scope, receive, reply)
        except (ClientDisconnect, WebSocketDisconnect):
            return  # there is nobody left to tell
        except asyncio.CancelledError:  # by uvicorn, which would log it as a fault and answer 500
            if not reply_started:
                stopping = Stopping("the server is stopping; send the request again when it is back")
                await error_reply(stopping)(scope, receive, reply)
        except Exception as error:
            if reply_started:
                raise
            if not isinstance(error, RunwatchError):
                logger.exception("%r failed", scope["path"][:200])
                error = RunwatchError(f"the server failed ({type(error).__name__}); please report it")
            await error_reply(error)(scope, receive, reply)

    async def _check_and_forward(self, scope: Scope, receive: Receive, send: Send) -> None:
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
        token_state, identity = await self._authenticator.authenticate(_bearer_token(headers), via, address)
        scope[AUTHENTICATED_KEY] = Authenticated(token_state, token_state.clients[via], identity)
        _check_size(int(headers.get("content-length", 0)))
        with token_state.open_request() as hold:
            return await self._app(scope, _counting_body(receive, hold), send)


class Authenticated(NamedTuple):
    """Who made a request, and the client that acts as them."""

    token_state: "TokenState"
    client: AsyncSupervisorClient
    identity: Identity


def authenticated(scope: Scope) -> Authenticated:
    """Return what the guard found out about a request."""
    found: Authenticated = scope[AUTHENTICATED_KEY]
    return found


def _bearer_token(headers: Headers) -> str:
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


def _counting_body(receive: Receive, hold: Callable[[int], None]) -> Receive:
    """Wrap `receive` so that it enforces the limits on a body, since a chunked one declares no length."""
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += (more := len(message.get("body", b"")))
        _check_size(size)
        hold(more)
        return message

    return counted


class Authenticator:
    """Finds the state of a request's token.

    Each failed sign-in is an audit entry for good, so strangers are kept from making many.
    """

    def __init__(self) -> None:
        self._known: dict[str, TokenState] = {}
        self._refused: dict[str, tuple[float, str]] = {}  # when, and why
        self._failures: dict[str, RateLimit] = {}  # for each address
        self._signing_in = asyncio.Lock()

    async def authenticate(self, token: str, via: str, address: str) -> tuple["TokenState", Identity]:
        """Return a token's state and identity, or raise NotAuthenticated or TooMany."""
        digest = hashlib.sha256(token.encode()).hexdigest()
        if digest not in self._known:
            async with self._signing_in:
                if digest not in self._known:
                    return await self._sign_in(TokenState(token, digest), via, address)
        token_state = self._known[digest]
        return token_state, await self._identify(token_state, via)

    def close(self) -> None:
        while self._known:
            self._known.popitem()[1].close()

    async def _sign_in(
        self, token_state: "TokenState", via: str, address: str
    ) -> tuple["TokenState", Identity]:
        self._forget_idle()
        if refused := self._refused.get(token_state.digest):
            raise NotAuthenticated(refused[1])
        failures = self._failures.setdefault(address, RateLimit(FAILED_SIGN_INS_PER_SECOND))
        if not failures.remaining:
            raise TooMany(
                f"this address is over the limit of {FAILED_SIGN_INS_PER_SECOND} invalid tokens a second; "
                "check the token, and try again"
            )
        try:
            identity = await self._identify(token_state, via)
        except NotAuthenticated:
            failures.take()
            raise
        self._known[token_state.digest] = token_state
        return token_state, identity

    async def _identify(self, token_state: "TokenState", via: str) -> Identity:
        try:
            return await token_state.authenticate(via)
        except NotAuthenticated as error:
            token_state.close()
            self._known.pop(token_state.digest, None)
            why = error.message.replace(TOKEN_VARIABLE, "the Authorization header")
            self._refused[token_state.digest] = time.monotonic(), why
            raise NotAuthenticated(why) from None

    def _forget_idle(self) -> None:
        for digest in [digest for digest, token_state in self._known.items() if token_state.idle]:
            self._known.pop(digest).close()
        since = time.monotonic() - FORGET_SECONDS
        self._refused = {digest: entry for digest, entry in self._refused.items() if entry[0] > since}
        self._failures = {
            address: one for address, one in self._failures.items() if one.remaining < one.per_second
        }


class TokenState:
    """One API token's clients, its rate limit, and the count of its open requests."""

    def __init__(self, token: str, digest: str) -> None:
        self.digest = digest
        self.clients = {via: AsyncSupervisorClient(via=via, token=token) for via in ("http", "mcp")}
        self.settings = GatewaySettings()
        self._rate_limit: RateLimit | None = None
        self._settings_due = 0.0
        self._open = self._held = 0
        self._last_used = time.monotonic()

    async def authenticate(self, via: str) -> Identity:
        """Count a request against the rate limit, and return whose the token is.

        The supervisor is asked each time, so that a revoked token gets nothing more, even from the gateway.
        """
        self._last_used = time.monotonic()
        if self._last_used >= self._settings_due:
            self._settings_due = self._last_used + SETTINGS_SECONDS
            with suppress(InvalidSettings):  # runs can still be read and cancelled
                self.settings = (await self.clients[via].call(GetSettings())).gateway
        rate = self.settings.requests_per_second
        if not self._rate_limit or self._rate_limit.per_second != rate:
            self._rate_limit = RateLimit(rate)
        if not self._rate_limit.take():
            raise TooMany(
                f"this token is over its limit of {rate} requests a second; slow down, "
                "or ask the owner to raise gateway.requests_per_second"
            )
        return await self.clients[via].call(GetIdentity())

    @contextmanager
    def open_request(self) -> Iterator[Callable[[int], None]]:
        """Count an open request. Yield a function that counts its body's bytes, which stay in memory."""
        if self._open >= MAX_OPEN_REQUESTS:
            raise TooMany(
                f"this token has its limit of {MAX_OPEN_REQUESTS:,} open requests and streams; close some"
            )
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self._held + size > MAX_BODY_BYTES_HELD and held + size > SMALL_BODY:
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


class RateLimit:
    """A token bucket that holds one second's worth of requests."""

    def __init__(self, per_second: int) -> None:
        self.per_second = per_second
        self._remaining = float(per_second)
        self._counted_at = time.monotonic()

    @property
    def remaining(self) -> int:
        now = time.monotonic()
        self._remaining = min(self.per_second, self._remaining + (now - self._counted_at) * self.per_second)
        self._counted_at = now
        return int(self._remaining)

    def take(self) -> bool:
        """Count one request, or return false if that would be over the limit."""
        if not self.remaining:
            return False
        self._remaining -= 1
        return True
