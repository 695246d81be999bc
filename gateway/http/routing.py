"""A route is declared once, with its types. Both the checking of requests and OpenAPI come from that."""

import typing
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route as HttpRoute
from starlette.routing import Router, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import InvalidInput, NotFound
from runwatch.gateway.http.guard import admitted
from runwatch.gateway.http.inputs import Input, parse_body, parse_query
from runwatch.gateway.http.replies import WrongMethod, json_reply

KEY_HEADER = "Idempotency-Key"
BYTES, JSON = "application/octet-stream", "application/json"

Handler = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class Asked:
    """What each handler is given, before its path's parts, `query` and `body`."""

    connection: Request | WebSocket
    held: AsyncExitStack  # until the reply has been sent

    @property
    def client(self) -> AsyncClient:
        return admitted(self.connection.scope).client

    @property
    def key(self) -> str | None:
        return self.connection.headers.get(KEY_HEADER)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handle: Handler  # its docstring describes it, and its annotations are its types
    status: int = 200
    headers: Sequence[str] = ()  # that it reads
    media_type: str = JSON  # of its reply
    types: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "types", typing.get_type_hints(self.handle))

    @property
    def is_websocket(self) -> bool:
        return self.status == 101


def router(routes: Iterable[Route], *others: HttpRoute) -> Router:
    by_path: dict[str, list[Route]] = {}
    for route in routes:
        by_path.setdefault(route.path, []).append(route)
    paths = [
        kind(path, _Path(found)) for path, found in by_path.items() for kind in (HttpRoute, WebSocketRoute)
    ]
    # Starlette would build a redirect's URL from the Host header.
    return Router([*paths, *others], redirect_slashes=False, default=_no_such_route)


async def _no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    raise NotFound(f"there is no route {scope['path'][:100]!r}; /openapi.json lists them")


class _Path:
    def __init__(self, routes: list[Route]) -> None:
        self._routes = {route.method: route for route in routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._route_for(scope)
        connection = WebSocket(scope, receive, send) if route.is_websocket else Request(scope, receive)
        arguments = dict(connection.path_params)
        query = parse_query(scope["query_string"], route.types.get("query", Input))
        if "query" in route.types:
            arguments["query"] = query
        if "body" in route.types and isinstance(connection, Request):
            arguments["body"] = parse_body(await connection.body(), route.types["body"])
        async with AsyncExitStack() as held:
            reply = await route.handle(Asked(connection, held), **arguments)
            if not route.is_websocket:
                response = reply if isinstance(reply, Response) else json_reply(reply, route.status)
                await response(scope, receive, send)

    def _route_for(self, scope: Scope) -> Route:
        method = scope.get("method", "GET")
        if not (route := self._routes.get("GET" if method == "HEAD" else method)):
            allowed = ", ".join(self._routes)
            raise WrongMethod(f"this route does not take {method[:20]}; use {allowed}", allow=allowed)
        if route.is_websocket and scope["type"] != "websocket":
            raise InvalidInput("this route is a WebSocket; open one, or read …/events")
        if scope["type"] == "websocket" and not route.is_websocket:
            raise InvalidInput("this route is not a WebSocket; send a plain request")
        return route
