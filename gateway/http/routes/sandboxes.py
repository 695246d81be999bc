"""The routes for sandboxes, their files and their snapshots."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace
from starlette.responses import Response

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.options import with_fields
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.sandboxes import (
    ExtendSandbox,
    GetSandbox,
    ListSandboxes,
    ListSnapshots,
    RemoveSandbox,
    RemoveSnapshot,
    RunFromSnapshot,
    Sandbox,
    SandboxSpec,
    Snapshot,
    TakeSnapshot,
)
from runwatch.core.model.units import LONGEST_DURATION
from runwatch.gateway.http import options
from runwatch.gateway.http.routing import BYTES, KEY_HEADER, Input, RequestContext, Route, fields_of
from runwatch.gateway.operations import sandboxes
from runwatch.gateway.operations.runs import WaitOptions
from runwatch.gateway.operations.sandboxes import Create, SandboxCommand, Started

# With a command, the sandbox's variables and secrets are the run's, and `cwd` is its directory.
_NOT_OF_THE_RUN = ("service", "env", "secret_names", "workdir")
_RUN_FIELDS = options.body_fields(RunSpec, without=_NOT_OF_THE_RUN)

# It takes what the MCP tools do, and every other option.
NewSandbox: Any = with_fields([*options.body_fields(SandboxSpec), *_RUN_FIELDS])(
    fields_of("NewSandbox", SandboxCommand, Create, optional=["command"])
)


class Created(Sandbox, frozen=True, kw_only=True):
    sandbox_id: str  # as in the reply to a command


class Extension(Input, frozen=True):
    by_ms: (
        Annotated[int, Meta(ge=1, le=LONGEST_DURATION, description="By default, the settings' lifetime")]
        | None
    ) = None


class File(Input, frozen=True):
    path: sandboxes.FilePath


async def create_sandbox(context: RequestContext, body: NewSandbox) -> Started | Created:
    """Start a command in a sandbox of its own, or with no command make a sandbox that stays.

    With `command`, and `args`, `cwd` or the options of a run, the answer comes at once. The sandbox is made
    from the workspace's latest snapshot, and afterwards is snapshotted and removed. `name`, and the lifetime
    as `timeout` or `ttl_ms`, are only for a sandbox that stays.
    """
    spec = SandboxSpec(**options.spec_fields(SandboxSpec, body))
    if body.command is not None:
        return await _start_command(context, body, spec)
    _refuse_any(body, ["args", "cwd", *(key for key, _, _ in _RUN_FIELDS)], "needs a `command`; give one")
    if body.timeout is not None:
        _refuse_any(body, ["ttl_ms"], "and `timeout` are both the lifetime; give one of them")
        spec = replace(spec, ttl_ms=sandboxes.lifetime_ms(body.timeout))
    fields = asdict(await sandboxes.create_from_spec(context.client, spec, WaitOptions(), context.key))
    return Created(sandbox_id=fields.pop("handle"), **fields)


async def _start_command(context: RequestContext, body: NewSandbox, sandbox: SandboxSpec) -> Started:
    advice = "is for a sandbox that stays; leave it out, or leave out `command`"
    _refuse_any(body, ["name", "timeout", "ttl_ms"], advice)
    spec = sandboxes.command_spec(SandboxCommand(body.command, body.args, body.cwd))
    fields = options.spec_fields(RunSpec, body, without=_NOT_OF_THE_RUN)
    spec = replace(spec, **{name: value for name, value in fields.items() if value is not None})
    return Started.of(
        await options.start(context, body, lambda launch: RunFromSnapshot(spec, sandbox, launch=launch))
    )


async def list_sandboxes(context: RequestContext) -> list[Sandbox]:
    """List the workspace's live sandboxes, oldest first."""
    return (await context.client.call(ListSandboxes())).sandboxes


async def get_sandbox(context: RequestContext, id: str) -> Sandbox:
    """Show a sandbox, with its health."""
    return await context.client.call(GetSandbox(id))


async def extend_sandbox(context: RequestContext, id: str, body: Extension) -> Sandbox:
    """Put off a sandbox's expiry."""
    return await context.client.call(ExtendSandbox(id, body.by_ms))


async def remove_sandbox(context: RequestContext, id: str) -> Sandbox:
    """Cancel a sandbox's runs, and remove it with its files."""
    return await context.client.call(RemoveSandbox(id))


async def read_file(context: RequestContext, id: str, query: File) -> Response:
    """Get the bytes of a file, of at most 10 MiB."""
    return Response(await sandboxes.read_bytes(context.client, id, query.path), media_type=BYTES)


async def write_file(context: RequestContext, id: str, query: File, body: bytes) -> sandboxes.Written:
    """Write the body to a file, with its folders. It is written whole or not at all."""
    return await sandboxes.write_bytes(context.client, id, query.path, body)


async def take_snapshot(context: RequestContext, id: str, body: Input) -> Snapshot:
    """Save a sandbox's files, from which others can be made. The answer comes once they are saved."""
    return await context.client.call(TakeSnapshot(id))


async def list_snapshots(context: RequestContext) -> list[Snapshot]:
    """List the workspace's snapshots, newest first."""
    return await context.client.call(ListSnapshots())


async def remove_snapshot(context: RequestContext, id: str) -> Snapshot:
    """Remove a snapshot."""
    return await context.client.call(RemoveSnapshot(id))


def _refuse_any(body: Struct, keys: list[str], why: str) -> None:
    """Refuse a body that sets any of these keys."""
    blank = type(body)()
    for key in keys:
        if getattr(body, key) != getattr(blank, key):
            raise InvalidInput(f"`{key}` {why}")


ROUTES = [
    Route("POST", "/api/sandboxes", create_sandbox, 202, headers=[KEY_HEADER]),
    Route("GET", "/api/sandboxes", list_sandboxes),
    Route("GET", "/api/sandboxes/{id}", get_sandbox),
    Route("DELETE", "/api/sandboxes/{id}", remove_sandbox),
    Route("GET", "/api/sandboxes/{id}/files", read_file, media_type=BYTES),
    Route("PUT", "/api/sandboxes/{id}/files", write_file),
    Route("POST", "/api/sandboxes/{id}/extend", extend_sandbox),
    Route("POST", "/api/sandboxes/{id}/snapshots", take_snapshot, 201),
    Route("GET", "/api/snapshots", list_snapshots),
    Route("DELETE", "/api/snapshots/{id}", remove_snapshot),
]
