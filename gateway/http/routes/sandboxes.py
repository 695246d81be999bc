"""Makes, lists, shows and removes sandboxes, and reads and writes their files."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from starlette.responses import Response

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.sandboxes import GetSandbox, ListSandboxes, RemoveSandbox, Sandbox
from runwatch.gateway.http.routing import BYTES, KEY_HEADER, Input, RequestContext, Route, fields_of
from runwatch.gateway.operations import sandboxes
from runwatch.gateway.operations.runs import WaitOptions
from runwatch.gateway.operations.sandboxes import Create, SandboxCommand, Started

NewSandbox: Any = fields_of("NewSandbox", SandboxCommand, Create, optional=["command"])


class Created(Sandbox, frozen=True, kw_only=True):
    sandbox_id: str  # as in the reply to a command


class File(Input, frozen=True):
    path: sandboxes.FilePath


async def create_sandbox(asked: RequestContext, body: NewSandbox) -> Started | Created:
    """Start a command in a sandbox of its own, or with no command make a sandbox that stays.

    With `command`, and `args` or `cwd`, the answer comes at once. The sandbox is made from the workspace's
    latest snapshot, and afterwards is snapshotted and removed. The other fields are for one that stays.
    """
    if body.command is not None:
        _refuse_any(body, Create, "is for a sandbox that stays; leave it out, or leave out `command`")
        command = SandboxCommand(body.command, body.args, body.cwd)
        return await sandboxes.run_sandbox_command(asked.client, command, asked.key)
    _refuse_any(body, SandboxCommand, "needs a `command`; give one")
    wanted = Create(**{name: getattr(body, name) for name in Create.__struct_fields__})
    fields = asdict(await sandboxes.create(asked.client, wanted, WaitOptions(), asked.key))
    return Created(sandbox_id=fields.pop("handle"), **fields)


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


def _refuse_any(body: Struct, kind: type[Struct], why: str) -> None:
    for name in kind.__struct_fields__:
        if getattr(body, name) not in (None, ()):
            raise InvalidInput(f"`{name}` {why}")


ROUTES = [
    Route("POST", "/api/sandboxes", create_sandbox, 202, headers=[KEY_HEADER]),
    Route("GET", "/api/sandboxes", list_sandboxes),
    Route("GET", "/api/sandboxes/{id}", get_sandbox),
    Route("DELETE", "/api/sandboxes/{id}", remove_sandbox),
    Route("GET", "/api/sandboxes/{id}/files", read_file, media_type=BYTES),
    Route("PUT", "/api/sandboxes/{id}/files", write_file),
]
