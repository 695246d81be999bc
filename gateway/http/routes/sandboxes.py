"""Makes, lists, shows and removes sandboxes, and reads and writes their files."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace
from starlette.responses import Response

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.options import with_fields
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.sandboxes import (
    GetSandbox,
    ListSandboxes,
    RemoveSandbox,
    RunFromSnapshot,
    Sandbox,
    SandboxSpec,
)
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


class File(Input, frozen=True):
    path: sandboxes.FilePath


async def create_sandbox(asked: RequestContext, body: NewSandbox) -> Started | Created:
    """Start a command in a sandbox of its own, or with no command make a sandbox that stays.

    With `command`, and `args`, `cwd` or the options of a run, the answer comes at once. The sandbox is made
    from the workspace's latest snapshot, and afterwards is snapshotted and removed. `name`, and the lifetime
    as `timeout` or `ttl_ms`, are only for a sandbox that stays.
    """
    spec = SandboxSpec(**options.spec_fields(SandboxSpec, body))
    if body.command is not None:
        return await _start_command(asked, body, spec)
    _refuse_any(body, ["args", "cwd", *(key for key, _, _ in _RUN_FIELDS)], "needs a `command`; give one")
    if body.timeout is not None:
        _refuse_any(body, ["ttl_ms"], "and `timeout` are both the lifetime; give one of them")
        spec = replace(spec, ttl_ms=sandboxes.lifetime_ms(body.timeout))
    fields = asdict(await sandboxes.create_from_spec(asked.client, spec, WaitOptions(), asked.key))
    return Created(sandbox_id=fields.pop("handle"), **fields)


async def _start_command(asked: RequestContext, body: NewSandbox, sandbox: SandboxSpec) -> Started:
    advice = "is for a sandbox that stays; leave it out, or leave out `command`"
    _refuse_any(body, ["name", "timeout", "ttl_ms"], advice)
    spec = sandboxes.command_spec(SandboxCommand(body.command, body.args, body.cwd))
    fields = options.spec_fields(RunSpec, body, without=_NOT_OF_THE_RUN)
    spec = replace(spec, **{name: value for name, value in fields.items() if value is not None})
    return Started.of(
        await options.start(asked, body, lambda launch: RunFromSnapshot(spec, sandbox, launch=launch))
    )


async def list_sandboxes(asked: RequestContext) -> list[Sandbox]:
    """List the workspace's live sandboxes, oldest first."""
    return (await asked.client.call(ListSandboxes())).sandboxes


async def get_sandbox(asked: RequestContext, id: str) -> Sandbox:
    """Show a sandbox, with its health."""
    return await asked.client.call(GetSandbox(id))


async def remove_sandbox(asked: RequestContext, id: str) -> Sandbox:
    """Cancel a sandbox's runs, and remove it with its files."""
    return await asked.client.call(RemoveSandbox(id))


async def read_file(asked: RequestContext, id: str, query: File) -> Response:
    """Get the bytes of a file, of at most 10 MiB."""
    return Response(await sandboxes.read_bytes(asked.client, id, query.path), media_type=BYTES)


async def write_file(asked: RequestContext, id: str, query: File, body: bytes) -> sandboxes.Written:
    """Write the body to a file, with its folders. It is written whole or not at all."""
    return await sandboxes.write_bytes(asked.client, id, query.path, body)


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
]
