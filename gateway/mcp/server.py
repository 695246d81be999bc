"""The MCP server, which stdio and HTTP share."""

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


def build_server(
    client_for: Callable[[Context], AsyncSupervisorClient], stdin_tasks: StdinTasks
) -> Server[Any]:
    """Return a server for the tools. `client_for` gives each call the client of whoever made it.

    Over HTTP the context's `request` is Starlette's. This is the SDK's low-level server, since its MCPServer
    would ignore unknown arguments.
    """
    listed = {name: _describe(name, tool) for name, tool in TOOLS.items()}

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
            tool_context = ToolContext(client_for(context), WaitOptions(report=report), stdin_tasks)
            return replies.success(
                await tool.handler(tool_context, parse(tool.arguments_type, params.arguments))
            )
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


def _describe(name: str, tool: Tool) -> types.Tool:
    """Return a tool as MCP lists it."""
    inputs, outputs = input_schema(tool.arguments_type), output_schema(tool.result_type)
    for argument, override in tool.schema_overrides.items():
        inputs["properties"][argument] |= override
    return types.Tool(
        name=name,
        title=tool.title,
        description=tool.description,
        input_schema=inputs,
        output_schema=outputs | {"properties": {"note": NOTE} | outputs.get("properties", {})},
        annotations=types.ToolAnnotations(
            read_only_hint=tool.read_only,
            destructive_hint=tool.destructive,
            idempotent_hint=tool.idempotent or tool.read_only,
            open_world_hint=tool.open_world,
        ),
    )
