"""What the routes of one server share."""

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


class ServerState(NamedTuple):
    feeder: StdinTasks
    heartbeat_seconds: float
    openapi: dict[str, Any]


def server_state(scope: Scope) -> ServerState:
    found: ServerState = scope[SCOPE_KEY]
    return found


KEY_HEADER = "Idempotency-Key"
BYTES, JSON = "application/octet-stream", "application/json"

Handler = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class RequestContext:
    """What each handler is given, before its path's parts, `query` and `body`."""

    connection: Request | WebSocket
    held: AsyncExitStack  # until the reply has been sent

    @property
    def client(self) -> AsyncSupervisorClient:
        return authenticated(self.connection.scope).client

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
            reply = await route.handle(RequestContext(connection, held), **arguments)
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


NULL = msgspec.Raw(b"null")


class Input(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A body or a query. As it is, the query of a route that takes none."""


def fields_of(
    name: str, *kinds: type[Struct], without: Collection[str] = (), optional: Collection[str] = ()
) -> type[Struct]:
    """An input with the arguments of MCP tools, so that their defaults and limits are stated once.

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


def parse_query(query: bytes, kind: type[Any]) -> Any:
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:  # replacing the bytes would name another file
        raise InvalidInput("the query is not UTF-8; percent-encode the UTF-8 of each value") from None
    if len(dict(pairs)) < len(pairs):
        raise InvalidInput("the query gives a parameter twice; give each once, with commas in a list")
    try:
        return msgspec.convert(dict(pairs), kind, strict=False)
    except msgspec.ValidationError as error:
        raise _refusal("query", error, kind) from None


def parse_body(content: bytes, kind: type[Any]) -> Any:
    """Whatever its Content-Type, which `curl -d` gets wrong. A null counts as left out."""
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
        raise _refusal("body", error, kind) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"the body is not JSON in UTF-8 ({str(error)[:200]}); send an object") from None


def _refusal(part: str, error: msgspec.ValidationError, kind: type[Any]) -> InvalidInput:
    takes = ", ".join(kind.__struct_fields__) or "nothing"
    return InvalidInput(f"the {part} is wrong ({str(error)[:200]}); it takes {takes}")


T = TypeVar("T")


async def while_connected(connection: Request | WebSocket, work: Coroutine[Any, Any, T]) -> T:
    """Whatever else the caller sends is dropped."""

    async def until_closed() -> None:
        while not (await connection.receive())["type"].endswith(".disconnect"):
            pass

    async with scoped_task(work) as working, scoped_task(until_closed()) as closing:
        await asyncio.wait([working, closing], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        closing.result()
        raise ClientDisconnect
