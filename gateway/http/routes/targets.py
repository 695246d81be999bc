"""The routes for targets: listing them, running and waiting in them, their logs, and their previews."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from runwatch.core.model.errors import NotFound
from runwatch.core.model.previews import HIGHEST_PORT, ClosePreview, ListPreviews, OpenPreview, Preview
from runwatch.gateway.http.guard import authenticated
from runwatch.gateway.http.routing import KEY_HEADER, Input, RequestContext, Route, fields_of, while_connected
from runwatch.gateway.operations import targets
from runwatch.gateway.operations.output import MAX_OUTPUT_BYTES, Result
from runwatch.gateway.operations.runs import WaitOptions


class OutputLimit(Struct):
    """Overrides `max_bytes`, since a program takes far more output than a model does."""

    max_bytes: Annotated[int, Meta(ge=1, le=MAX_OUTPUT_BYTES, description="The most output to return")] = (
        1_000_000
    )


Exec: Any = fields_of("Exec", targets.AppsExec, OutputLimit, without=["app"])
Tail: Any = fields_of("Tail", targets.AppsLogs, OutputLimit, without=["app"])


class NewPreview(Input, frozen=True):
    target: Annotated[str, Meta(description="HOST/NAME, a name, a sandbox's id or a Compose project")]
    port: Annotated[int, Meta(ge=1, le=HIGHEST_PORT, description="The server's port in the target")]
    service: targets.Service | None = None
    all_accounts: Annotated[bool, Meta(description="Let the machine's other accounts connect too")] = False


async def list_targets(context: RequestContext) -> targets.Targets:
    """List the containers and sandboxes that this token may reach."""
    return await targets.list_targets(context.client)


async def exec_in_app(context: RequestContext, workspace: str, app: str, body: Exec) -> Result:
    """Run shell text in a container or a Compose project, and wait.

    A run that is held for approval, or outlasts the setting `gateway.wait`, is returned unfinished and goes
    on. Closing the connection cancels the run, unless the request has an Idempotency-Key.
    """
    _check_workspace(context, workspace)
    running = targets.apps_exec(
        context.client, targets.AppsExec(app, **asdict(body)), WaitOptions(), context.key
    )
    return await while_connected(context.connection, running)


async def get_app_logs(context: RequestContext, workspace: str, app: str, query: Tail) -> targets.Logs:
    """Get the latest lines of a container's own output."""
    _check_workspace(context, workspace)
    return await targets.apps_logs(context.client, targets.AppsLogs(app, **asdict(query)))


async def open_preview(context: RequestContext, body: NewPreview) -> Preview:
    """Give a server in a target a URL.

    The URL is on the loopback address of the machine that runs runwatch, and lasts until it is closed or the
    target stops. A preview that is open already is returned as it is.
    """
    request = OpenPreview(body.target, body.port, body.service, all_accounts=body.all_accounts)
    return await context.client.call(request)


async def list_previews(context: RequestContext) -> list[Preview]:
    """List the workspace's open previews."""
    return await context.client.call(ListPreviews())


async def close_preview(context: RequestContext, id: str) -> Preview:
    """Close a preview, and its connections."""
    return await context.client.call(ClosePreview(id))


def _check_workspace(context: RequestContext, name: str) -> None:
    """Refuse a workspace other than the token's own, so that a script with the wrong token does nothing."""
    own = authenticated(context.connection.scope).identity.workspace
    if not own or own.name != name:
        raise NotFound(f"this token has no workspace {name[:100]!r}; /api/whoami names its own")


ROUTES = [
    Route("GET", "/api/targets", list_targets),
    Route("POST", "/api/workspaces/{workspace}/apps/{app:path}/exec", exec_in_app, headers=[KEY_HEADER]),
    Route("GET", "/api/workspaces/{workspace}/apps/{app:path}/logs", get_app_logs),
    Route("POST", "/api/previews", open_preview),
    Route("GET", "/api/previews", list_previews),
    Route("DELETE", "/api/previews/{id}", close_preview),
]
