"""`sandbox`: one tool for five operations."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from runwatch.core.model.access import GetIdentity
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.supervisor import GetSettings
from runwatch.gateway.mcp.calls import Call, Tool
from runwatch.gateway.mcp.schemas import Schema, input_schema
from runwatch.gateway.operations import files, sandboxes
from runwatch.gateway.operations.arguments import Arguments, parse


class Operation(NamedTuple):
    does: str
    takes: type[Arguments]
    perform: Callable[[Call, Any], Awaitable[Struct]]


OPERATIONS = {
    "create": Operation(
        "makes a sandbox, and returns its `handle`",
        sandboxes.Create,
        lambda call, asked: sandboxes.create(call.client, asked, call.patience),
    ),
    "write": Operation(
        "writes a file, with its folders", files.Write, lambda call, asked: files.write(call.client, asked)
    ),
    "read": Operation("returns a file", files.Read, lambda call, asked: files.read(call.client, asked)),
    "status": Operation(
        "returns its state, health and time left",
        sandboxes.OneSandbox,
        lambda call, asked: sandboxes.status(call.client, asked),
    ),
    "terminate": Operation(
        "cancels its runs, and removes it with its files",
        sandboxes.OneSandbox,
        lambda call, asked: sandboxes.terminate(call.client, asked),
    ),
}


class Choice(Arguments, frozen=True):
    operation: Annotated[str, Meta(description="Leave it out for help")] | None = None
    args: Annotated[dict[str, Any], Meta(description="The operation's arguments")] | None = None


class Help(Struct, frozen=True):
    operations: dict[str, str]
    default_image: str
    images: Annotated[tuple[str, ...], Meta(description="Those that the workspace lists")]
    flavors: tuple[str, ...]
    secrets: tuple[str, ...]


def _usage(operation: Operation) -> str:
    schema = input_schema(operation.takes)
    names = (name if name in schema["required"] else f"{name}?" for name in schema["properties"])
    return f"({', '.join(names)}) {operation.does}"


def _any_arguments() -> Schema:
    schemas = [input_schema(operation.takes) for operation in OPERATIONS.values()]
    # A default would invite a client to send it with an operation that does not take it.
    return {
        name: {key: value for key, value in field.items() if key != "default"}
        for schema in schemas
        for name, field in schema["properties"].items()
    }


async def _help(call: Call) -> Help:
    settings, identity = await call.client.call(GetSettings()), await call.client.call(GetIdentity())
    return Help(
        {name: name + _usage(operation) for name, operation in OPERATIONS.items()},
        settings.sandboxes.image,
        identity.workspace.images if identity.workspace else (),
        tuple(settings.flavors),
        identity.secret_names,
    )


async def _perform(call: Call, asked: Choice) -> Struct:
    if not asked.operation:
        if asked.args:
            raise InvalidInput(f"`args` needs an `operation`; give one of {', '.join(OPERATIONS)}")
        return await _help(call)
    if not (operation := OPERATIONS.get(asked.operation)):
        raise InvalidInput(
            f"there is no operation {asked.operation[:60]!r}; use one of {', '.join(OPERATIONS)},"
            " or sandbox_exec to run a command"
        )
    return await operation.perform(call, parse(operation.takes, asked.args))


SANDBOX = Tool(
    "Manage a sandbox",
    "Manages a sandbox: a new, disposable container that keeps its files and processes between calls, until"
    " it is terminated or expires. To run commands in it, use sandbox_exec. Operations, with their `args`:\n"
    + "".join(f"- {name}{_usage(operation)}\n" for name, operation in OPERATIONS.items())
    + "With no operation, returns help and the images, flavors and secrets on offer.",
    Choice,
    dict,
    _perform,
    destructive=True,
    open_world=True,
    shapes={"operation": {"enum": list(OPERATIONS)}, "args": {"properties": _any_arguments()}},
)
