"""MCP over streamable HTTP. Each call acts as the token of the request that carried it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup, TaskStatus
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from runwatch.core.client.aio import AsyncClient
from runwatch.gateway.http.guard import LARGEST_BODY, admitted
from runwatch.gateway.http.replies import WrongMethod
from runwatch.gateway.mcp.server import Context, build_server

MOST_SESSIONS = 1000  # for each token
SESSION_SECONDS = 8 * 3600  # since its last request


class McpEndpoint:
    """Each token has sessions of its own, so none can enter another's, or use them up.

    Only protocol versions before 2026 have sessions; they need one to cancel a call.
    """

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._server = build_server(_client_for)
        self._sessions: dict[str, StreamableHTTPSessionManager] = {}
        self._opening = anyio.Lock()

    @classmethod
    @asynccontextmanager
    async def opened(cls) -> AsyncIterator["McpEndpoint"]:
        async with anyio.create_task_group() as tasks:
            yield cls(tasks)
            tasks.cancel_scope.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A stream by GET would never carry anything, and would outlive its token.
        if scope["method"] not in ("POST", "DELETE"):
            raise WrongMethod("MCP is streamable HTTP; send each message by POST", allow="POST, DELETE")
        digest = admitted(scope).bearer.digest
        async with self._opening:
            if digest not in self._sessions:
                self._sessions[digest] = await self._tasks.start(self._keep_sessions)
        await self._sessions[digest].handle_request(scope, receive, send)

    async def _keep_sessions(self, *, task_status: TaskStatus[StreamableHTTPSessionManager]) -> None:
        sessions = StreamableHTTPSessionManager(
            self._server,
            session_idle_timeout=SESSION_SECONDS,
            max_request_body_size=LARGEST_BODY,
            max_sessions=MOST_SESSIONS,
        )
        async with sessions.run():
            task_status.started(sessions)
            await anyio.sleep_forever()


def _client_for(context: Context) -> AsyncClient:
    assert context.request
    return admitted(context.request.scope).client
