"""Declares routes, and parses each request into the types that its handler's annotations name.

A route is declared once: both the checking of requests and the OpenAPI document come from that.
"""

import asyncio
import codecs
import typing
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import msgspec
from msgspec import Struct
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route as HttpRoute
from starlette.routing import Router, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import InvalidInput, NotFound
from runwatch.gateway.http.guard import authenticated
from runwatch.gateway.http.replies import WrongMethod, json_reply
from runwatch.gateway.operations.runs import StdinTasks, scoped_task

SCOPE_KEY = "runwatch.shared"

KEY_HEADER = "Idempotency-Key"
BYTES, JSON = "application/octet-stream", "application/json"

Handler = Callable[..., Awaitable[Any]]

NULL = msgspec.Raw(b"null")

T = TypeVar("T")


@dataclass(frozen=True)
class Route:
    """A method and a path, with their handler."""

    method: str
    path: str
    handle: Handler  # its docstring describes it, and its annotations are its types
    status: int = 200
    headers: Sequence[str] = ()  # the request headers that it reads, for OpenAPI
    media_type: str = JSON  # of the reply
    types: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "types", typing.get_type_hints(self.handle))

    @property
    def is_websocket(self) -> bool:
        return self.status == 101


@dataclass(frozen=True)
class RequestContext:
    """A handler's first argument. The parts of its path, `query` and `body` follow as keywords."""

    connection: Request | WebSocket
    exit_stack: AsyncExitStack  # closed once the reply has been sent

    @property
    def client(self) -> AsyncSupervisorClient:
        """The client that acts as the request's token."""
        return authenticated(self.connection.scope).client

    @property
    def key(self) -> str | None:
        """The request's idempotency key, if it has one."""
        return self.connection.headers.get(KEY_HEADER)


class ServerState(NamedTuple):
    """What the routes of one server share."""

    stdin_tasks: StdinTasks
    heartbeat_seconds: float
    openapi: dict[str, Any]


def server_state(scope: Scope) -> ServerState:
    """Return the state of the server that a request came to."""
    found: ServerState = scope[SCOPE_KEY]
    return found


class Input(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An object with no fields. Every other body and query derives from it."""


def fields_of(
    name: str, *kinds: type[Struct], without: Collection[str] = (), optional: Collection[str] = ()
) -> type[Struct]:
    """Return an `Input` with the arguments of MCP tools, so that their defaults and limits are stated once.

    Where two of the kinds have a field of one name, the later one's counts.
    """
    fields = {
        one.name: (one.name, one.type | None, None)
        if one.name in optional
        else (one.name, one.type, one.default)
        for kind in kinds
        for one in msgspec.structs.fields(kind)
        if one.name not in without
    }
    return msgspec.defstruct(name, list(fields.values()), bases=(Input,), kw_only=True)


async def while_connected(connection: Request | WebSocket, work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, and cancel it if the caller disconnects. Whatever else the caller sends is dropped."""

    async def until_closed() -> None:
        while not (await connection.receive())["type"].endswith(".disconnect"):
            pass

    async with scoped_task(work) as working, scoped_task(until_closed()) as closing:
        await asyncio.wait([working, closing], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        closing.result()
        raise ClientDisconnect


def router(routes: Iterable[Route], *others: HttpRoute) -> Router:
    """Return the ASGI router for these routes, and for `others` that parse their own requests."""
    by_path: dict[str, list[Route]] = {}
    for route in routes:
        by_path.setdefault(route.path, []).append(route)
    paths = [
        kind(path, _PathEndpoint(found))
        for path, found in by_path.items()
        for kind in (HttpRoute, WebSocketRoute)
    ]
    # Starlette would build a redirect's URL from the Host header.
    return Router([*paths, *others], redirect_slashes=False, default=_no_such_route)


async def _no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    raise NotFound(f"there is no route {scope['path'][:100]!r}; /openapi.json lists them")


class _PathEndpoint:
    """Serves the routes of one path: picks one by its method, parses the request, and sends the reply."""

    def __init__(self, routes: list[Route]) -> None:
        self._routes = {route.method: route for route in routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._route_for(scope)
        connection = WebSocket(scope, receive, send) if route.is_websocket else Request(scope, receive)
        arguments = dict(connection.path_params)
        query = _parse_query(scope["query_string"], route.types.get("query", Input))
        if "query" in route.types:
            arguments["query"] = query
        if "body" in route.types and isinstance(connection, Request):
            arguments["body"] = _parse_body(await connection.body(), route.types["body"])
        async with AsyncExitStack() as exit_stack:
            reply = await route.handle(RequestContext(connection, exit_stack), **arguments)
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


def _parse_query(query: bytes, kind: type[Any]) -> Any:
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:  # replacing the bytes would name another file
        raise InvalidInput("the query is not UTF-8; percent-encode the UTF-8 of each value") from None
    if len(dict(pairs)) < len(pairs):
        raise InvalidInput("the query gives a parameter twice; give each once, with commas in a list")
    try:
        return msgspec.convert(dict(pairs), kind, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid("query", error, kind) from None


def _parse_body(content: bytes, kind: type[Any]) -> Any:
    """Parse a body as JSON whatever its Content-Type, which `curl -d` gets wrong. Nulls are left out."""
    if kind is bytes:
        return content
    try:
        fields = msgspec.json.decode(
            content.removeprefix(codecs.BOM_UTF8) or b"{}", type=dict[str, msgspec.Raw]
        )
        for name in kind.__struct_fields__:
            if fields.get(name) == NULL:
                del fields[name]
        return msgspec.json.decode(msgspec.json.encode(fields), type=kind)
    except msgspec.ValidationError as error:
        raise _invalid("body", error, kind) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"the body is not JSON in UTF-8 ({str(error)[:200]}); send an object") from None


def _invalid(part: str, error: msgspec.ValidationError, kind: type[Any]) -> InvalidInput:
    takes = ", ".join(kind.__struct_fields__) or "nothing"
    return InvalidInput(f"the {part} is wrong ({str(error)[:200]}); it takes {takes}")
