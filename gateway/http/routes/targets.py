"""Containers and Compose projects that already exist."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from runwatch.core.model.errors import NotFound
from runwatch.gateway.http.guard import authenticated
from runwatch.gateway.http.routing import KEY_HEADER, RequestContext, Route, fields_of, while_connected
from runwatch.gateway.operations import targets
from runwatch.gateway.operations.output import MOST_BYTES, RunResult
from runwatch.gateway.operations.runs import WaitOptions


class OutputLimit(Struct):
    """A program takes far more output than a model does."""

    max_bytes: Annotated[int, Meta(ge=1, le=MOST_BYTES, description="The most output to return")] = 1_000_000


Exec: Any = fields_of("Exec", targets.AppsExec, OutputLimit, without=["app"])
Tail: Any = fields_of("Tail", targets.AppsLogs, OutputLimit, without=["app"])


async def list_targets(asked: RequestContext) -> targets.Targets:
    """List the containers and sandboxes that this token may reach."""
    return await targets.list_targets(asked.client)


async def exec_in_app(asked: RequestContext, workspace: str, app: str, body: Exec) -> RunResult:
    """Run shell text in a container or a Compose project, and wait.

    A run that is held for approval, or outlasts the setting `gateway.wait`, is returned unfinished and goes
    on. Closing the connection cancels the run, unless the request has an Idempotency-Key.
    """
    _check_workspace(asked, workspace)
    running = targets.apps_exec(asked.client, targets.AppsExec(app, **asdict(body)), WaitOptions(), asked.key)
    return await while_connected(asked.connection, running)


async def get_app_logs(asked: RequestContext, workspace: str, app: str, query: Tail) -> targets.Logs:
    """Get the latest lines of a container's own output."""
    _check_workspace(asked, workspace)
    return await targets.apps_logs(asked.client, targets.AppsLogs(app, **asdict(query)))


def _check_workspace(asked: RequestContext, name: str) -> None:
    """The token decides the workspace. Naming it keeps a script that has the wrong token from acting."""
    own = authenticated(asked.connection.scope).identity.workspace
    if not own or own.name != name:
        raise NotFound(f"this token has no workspace {name[:100]!r}; /api/whoami names its own")


ROUTES = [
    Route("GET", "/api/targets", list_targets),
    Route("POST", "/api/workspaces/{workspace}/apps/{app:path}/exec", exec_in_app, headers=[KEY_HEADER]),
    Route("GET", "/api/workspaces/{workspace}/apps/{app:path}/logs", get_app_logs),
]
