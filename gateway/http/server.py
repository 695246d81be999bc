"""Puts the guard, the routes and MCP together, and serves them. The routes about the server are here too."""

import asyncio
import resource
import signal
import ssl
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import Any, Literal

import uvicorn
from msgspec import Struct
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route as HttpRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from runwatch.core.model.access import Identity
from runwatch.gateway.http import openapi
from runwatch.gateway.http.guard import HEALTH_PATH, MCP_PATH, Authenticator, Guard, authenticated
from runwatch.gateway.http.listener import BACKLOG, Listener
from runwatch.gateway.http.mcp import McpEndpoint
from runwatch.gateway.http.routes import runs, sandboxes, targets
from runwatch.gateway.http.routing import SCOPE_KEY, RequestContext, Route, ServerState, router, server_state
from runwatch.gateway.operations.runs import StdinTasks

CLEAN_UP_SECONDS = 10

SHUTDOWN_SECONDS = 3
LARGEST_FRAME = 4096  # from a follower, who has nothing to say


def serve(
    listener: Listener,
    *,
    tls: ssl.SSLContext | None,
    origins: Collection[str],
    heartbeat_seconds: float,
    on_ready: Callable[[], None],
) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` is called just before the first request is taken."""

    async def run() -> None:
        async with _application(listener.origins | set(origins), heartbeat_seconds) as app:
            config = uvicorn.Config(
                app,
                http="h11",
                ws="websockets-sansio",
                ws_max_size=LARGEST_FRAME,
                ws_ping_interval=heartbeat_seconds,
                ws_ping_timeout=None,  # a slow follower's answer is behind all that it has yet to read
                ws_per_message_deflate=False,
                lifespan="off",
                log_config=None,
                access_log=False,  # the audit trail is the record, and a URL may hold a mislaid token
                proxy_headers=False,
                server_header=False,
                backlog=BACKLOG,
                timeout_graceful_shutdown=SHUTDOWN_SECONDS,
                ssl_context_factory=(lambda *_: tls) if tls else None,
            )
            server = uvicorn.Server(config)
            # uvicorn puts these back when it has stopped, and raises the signal again.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, server.handle_exit)
            on_ready()
            await server.serve([listener.socket])

    _raise_descriptor_limit()
    asyncio.run(run())


@asynccontextmanager
async def _application(origins: Collection[str], heartbeat_seconds: float) -> AsyncIterator[ASGIApp]:
    """Yield the ASGI application, and afterwards wait for cancelled requests to clean up."""
    async with AsyncExitStack() as stack:
        authenticator = stack.enter_context(closing(Authenticator()))
        stdin_tasks = await stack.enter_async_context(StdinTasks())
        shared = ServerState(stdin_tasks, heartbeat_seconds, openapi.document(ROUTES))
        mcp = HttpRoute(MCP_PATH, await stack.enter_async_context(McpEndpoint.opened(stdin_tasks)))
        guarded = CORSMiddleware(
            Guard(router(ROUTES, mcp), authenticator, origins),
            allow_origins=list(origins),
            allow_methods=["GET", "POST", "PUT", "DELETE"],
            allow_headers=["*"],
            expose_headers=["Mcp-Session-Id", "Retry-After"],
        )

        requests: set[asyncio.Task[object]] = set()

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if request := asyncio.current_task():
                requests.add(request)
                request.add_done_callback(requests.discard)
            await guarded({**scope, SCOPE_KEY: shared}, receive, send)

        yield app
        if requests:  # uvicorn has cancelled them, and each has yet to cancel the run that it waited for
            await asyncio.wait(requests, timeout=CLEAN_UP_SECONDS)


def _raise_descriptor_limit() -> None:
    """Raise the limit on open files: each follower takes two, and the usual limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65536, 10240, 4096):
        with suppress(ValueError, OSError):  # it is over the hard limit, or what macOS allows
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return


class Alive(Struct, frozen=True):
    status: Literal["ok"]


async def get_health(context: RequestContext) -> Alive:
    """Say that the server is up. It needs no token, and contacts nothing."""
    return Alive("ok")


async def get_openapi(context: RequestContext) -> dict[str, Any]:
    """Get this document."""
    return server_state(context.connection.scope).openapi


async def get_identity(context: RequestContext) -> Identity:
    """Show this token's name, role and workspace, and the secrets that it may name."""
    return authenticated(context.connection.scope).identity


SERVER_ROUTES = [
    Route("GET", HEALTH_PATH, get_health),
    Route("GET", "/openapi.json", get_openapi),
    Route("GET", "/api/whoami", get_identity),
]


ROUTES = [*SERVER_ROUTES, *runs.ROUTES, *sandboxes.ROUTES, *targets.ROUTES]
