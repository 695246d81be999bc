"""Puts the routes, MCP and the guard together."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, closing

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route as HttpRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from runwatch.gateway.http import openapi
from runwatch.gateway.http.bearers import Bearers
from runwatch.gateway.http.guard import MCP_PATH, Guard
from runwatch.gateway.http.mcp import McpEndpoint
from runwatch.gateway.http.routes import about, apps, runs, sandboxes, streams
from runwatch.gateway.http.routing import router
from runwatch.gateway.http.shared import SCOPE_KEY, Shared
from runwatch.gateway.operations.feeding import Feeder

ROUTES = [*about.ROUTES, *runs.ROUTES, *streams.ROUTES, *sandboxes.ROUTES, *apps.ROUTES]
WIND_UP_SECONDS = 10


@asynccontextmanager
async def application(origins: Collection[str], heartbeat_seconds: float) -> AsyncIterator[ASGIApp]:
    async with AsyncExitStack() as stack:
        bearers = stack.enter_context(closing(Bearers()))
        feeder = await stack.enter_async_context(Feeder())
        shared = Shared(feeder, heartbeat_seconds, openapi.document(ROUTES))
        mcp = HttpRoute(MCP_PATH, await stack.enter_async_context(McpEndpoint.opened(feeder)))
        guarded = CORSMiddleware(
            Guard(router(ROUTES, mcp), bearers, origins),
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
            await asyncio.wait(requests, timeout=WIND_UP_SECONDS)
