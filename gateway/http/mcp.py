"""MCP over streamable HTTP. Each call acts as the token of the request that carried it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio.to_thread
from anyio.abc import TaskGroup, TaskStatus
from starlette.types import ASGIApp, Receive, Scope, Send

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.gateway.http.guard import LARGEST_BODY, authenticated
from runwatch.gateway.http.replies import WrongMethod
from runwatch.gateway.operations.runs import StdinTasks

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

MOST_SESSIONS = 1000  # for each token
SESSION_SECONDS = 8 * 3600  # since its last request


class McpEndpoint:
    """Serves /mcp. Each token has sessions of its own, so none can enter another's, or use them up.

    Only protocol versions before 2026 have sessions; they need one to cancel a call.
    """

    def __init__(self, tasks: TaskGroup, stdin_tasks: StdinTasks) -> None:
        self._tasks, self._stdin_tasks = tasks, stdin_tasks
        self._sessions: dict[str, ASGIApp] = {}
        self._opening = anyio.Lock()

    @classmethod
    @asynccontextmanager
    async def opened(cls, stdin_tasks: StdinTasks) -> AsyncIterator["McpEndpoint"]:
        async with anyio.create_task_group() as tasks:
            yield cls(tasks, stdin_tasks)
            tasks.cancel_scope.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A stream by GET would never carry anything, and would outlive its token.
        if scope["method"] not in ("POST", "DELETE"):
            raise WrongMethod("MCP is streamable HTTP; send each message by POST", allow="POST, DELETE")
        digest = authenticated(scope).token_state.digest
        async with self._opening:
            if digest not in self._sessions:
                self._sessions[digest] = await self._tasks.start(self._keep_sessions)
        await self._sessions[digest](scope, receive, send)

    async def _keep_sessions(self, *, task_status: TaskStatus[ASGIApp]) -> None:
        sessions = await anyio.to_thread.run_sync(_new_sessions, self._stdin_tasks)
        async with sessions.run():
            task_status.started(sessions.handle_request)
            await anyio.sleep_forever()


def _new_sessions(stdin_tasks: StdinTasks) -> "StreamableHTTPSessionManager":
    """Return a session manager. The SDK is most of a server's start-up and memory, so it loads late."""
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    from runwatch.gateway.mcp.server import Context, build_server

    def client_for(context: Context) -> AsyncSupervisorClient:
        assert context.request
        return authenticated(context.request.scope).client

    return StreamableHTTPSessionManager(
        build_server(client_for, stdin_tasks),
        session_idle_timeout=SESSION_SECONDS,
        max_request_body_size=LARGEST_BODY,
        max_sessions=MOST_SESSIONS,
    )
