"""What every request passes: its origin, token, rate and size. Whatever is raised below becomes a reply."""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.access import Identity
from runwatch.core.model.errors import NotAllowed, NotAuthenticated, RunwatchError, TooLarge
from runwatch.gateway.http.bearers import Bearer, Bearers
from runwatch.gateway.http.replies import Stopping, error_reply

HEALTH_PATH, MCP_PATH = "/health", "/mcp"
LARGEST_BODY = 16 << 20
# A file or a log must not be kept by a proxy, or taken for a page by a browser.
REPLY_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]

logger = logging.getLogger(__name__)


class Admitted(NamedTuple):
    bearer: Bearer
    client: AsyncClient
    identity: Identity


def admitted(scope: Scope) -> Admitted:
    found: Admitted = scope["runwatch.admitted"]
    return found


class Guard:
    def __init__(self, app: ASGIApp, bearers: Bearers, origins: Collection[str]) -> None:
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
        scope["runwatch.admitted"] = Admitted(bearer, bearer.clients[via], identity)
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
