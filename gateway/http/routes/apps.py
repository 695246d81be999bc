"""Containers and Compose projects that already exist."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from runwatch.core.model.errors import NotFound
from runwatch.gateway.http.guard import admitted
from runwatch.gateway.http.inputs import fields_of
from runwatch.gateway.http.leaving import while_connected
from runwatch.gateway.http.routing import KEY_HEADER, Asked, Route
from runwatch.gateway.operations import apps
from runwatch.gateway.operations.results import MOST_BYTES, Result
from runwatch.gateway.operations.waiting import Patience


class OutputLimit(Struct):
    """A program takes far more output than a model does."""

    max_bytes: Annotated[int, Meta(ge=1, le=MOST_BYTES, description="The most output to return")] = 1_000_000


Exec: Any = fields_of("Exec", apps.AppsExec, OutputLimit, without=["app"])
Tail: Any = fields_of("Tail", apps.AppsLogs, OutputLimit, without=["app"])


async def list_targets(asked: Asked) -> apps.Targets:
    """List the containers and sandboxes that this token may reach."""
    return await apps.list_targets(asked.client)


async def exec_in_app(asked: Asked, workspace: str, app: str, body: Exec) -> Result:
    """Run shell text in a container or a Compose project, and wait.

    A run that is held for approval, or outlasts the setting `gateway.wait`, is returned unfinished and goes
    on. Closing the connection cancels the run, unless the request has an Idempotency-Key.
    """
    _check_workspace(asked, workspace)
    running = apps.apps_exec(asked.client, apps.AppsExec(app, **asdict(body)), Patience(), asked.key)
    return await while_connected(asked.connection, running)


async def get_app_logs(asked: Asked, workspace: str, app: str, query: Tail) -> apps.Logs:
    """Get the latest lines of a container's own output."""
    _check_workspace(asked, workspace)
    return await apps.apps_logs(asked.client, apps.AppsLogs(app, **asdict(query)))


def _check_workspace(asked: Asked, name: str) -> None:
    """The token decides the workspace. Naming it keeps a script that has the wrong token from acting."""
    own = admitted(asked.connection.scope).identity.workspace
    if not own or own.name != name:
        raise NotFound(f"this token has no workspace {name[:100]!r}; /api/whoami names its own")


ROUTES = [
    Route("GET", "/api/targets", list_targets),
    Route("POST", "/api/workspaces/{workspace}/apps/{app:path}/exec", exec_in_app, headers=[KEY_HEADER]),
    Route("GET", "/api/workspaces/{workspace}/apps/{app:path}/logs", get_app_logs),
]
