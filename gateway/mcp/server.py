"""The MCP server, for stdio and for HTTP."""

from collections.abc import Callable
from itertools import count
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

import runwatch
from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import RunwatchError
from runwatch.gateway.mcp import replies
from runwatch.gateway.mcp.tools import INSTRUCTIONS, TOOLS, Tool, ToolContext, input_schema, output_schema
from runwatch.gateway.operations.arguments import parse
from runwatch.gateway.operations.runs import StdinTasks, WaitOptions

NOTE = {"type": "string", "description": "What to know of this result, and what to do next"}

Context = ServerRequestContext[Any, Any]


def build_server(client_for: Callable[[Context], AsyncSupervisorClient], feeder: StdinTasks) -> Server[Any]:
    """`client_for` gives each call its principal's client, and later closes it.

    Over HTTP the context's `request` is Starlette's. The SDK's MCPServer would ignore unknown arguments.
    """
    listed = {name: _listing(name, tool) for name, tool in TOOLS.items()}

    async def list_tools(_: Context, __: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(listed.values()))

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        if not (tool := TOOLS.get(params.name)):
            raise MCPError(
                types.INVALID_PARAMS, f"there is no tool {params.name[:60]!r}; use one of {', '.join(TOOLS)}"
            )
        reports = count(1)

        async def report(message: str) -> None:
            await context.session.report_progress(next(reports), None, message)

        try:
            call = ToolContext(client_for(context), WaitOptions(report=report), feeder)
            return replies.success(await tool.perform(call, parse(tool.takes, params.arguments)))
        except RunwatchError as error:
            return replies.failure(error)

    return Server(
        "runwatch",
        version=runwatch.__version__,
        instructions=INSTRUCTIONS,
        get_tool_input_schema=lambda name: listed[name].input_schema if name in listed else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _listing(name: str, tool: Tool) -> types.Tool:
    takes, returns = input_schema(tool.takes), output_schema(tool.returns)
    for argument, shape in tool.shapes.items():
        takes["properties"][argument] |= shape
    return types.Tool(
        name=name,
        title=tool.title,
        description=tool.description,
        input_schema=takes,
        output_schema=returns | {"properties": {"note": NOTE} | returns.get("properties", {})},
        annotations=types.ToolAnnotations(
            read_only_hint=tool.read_only,
            destructive_hint=tool.destructive,
            idempotent_hint=tool.idempotent or tool.read_only,
            open_world_hint=tool.open_world,
        ),
    )
