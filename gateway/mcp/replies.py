"""Results and errors as MCP carries them."""

import re

import msgspec
from mcp import types

from runwatch.core.model.errors import RunwatchError
from runwatch.gateway.mcp.notes import note_on

# The core's advice names commands and options, which a model with only the tools does not have.
_IN_TOOL_WORDS = {
    "see `runwatch ps`": "see list_targets",
    "as `runwatch ps` lists it": "as list_targets gives it",
    "see `runwatch sandbox ls`": "see list_targets",
    "see `runwatch host ls`": "see list_targets",
    "with `runwatch sandbox create`": "with the sandbox tool",
    "`runwatch runs` lists them": "give the id that the call returned",
    "start one with `runwatch exec`": "start one with apps_exec or sandbox_exec",
    "use `runwatch exec`": "use sandbox_exec",
    "use `runwatch cp`": "move it in parts with sandbox_exec",
    "with --service": "with `service`",
    "leave out --service": "leave out `service`",
}
_ADVICE = re.compile("|".join(map(re.escape, _IN_TOOL_WORDS)))
_FIRST = ("status", "state", "exit_code", "reason", "note")  # a client that shortens a result keeps its start


def success(reply: msgspec.Struct) -> types.CallToolResult:
    fields = msgspec.json.decode(msgspec.json.encode(reply))
    if note := note_on(reply):
        fields["note"] = note
    fields = {key: fields[key] for key in _FIRST if key in fields} | fields
    return types.CallToolResult(content=[_as_text(_without_nulls(fields))], structured_content=fields)


def failure(error: RunwatchError) -> types.CallToolResult:
    """With no structured content, which some clients would hold against the tool's output schema."""
    message = _ADVICE.sub(lambda found: _IN_TOOL_WORDS[found[0]], error.message)
    return types.CallToolResult(
        content=[_as_text({"error": {"code": error.code, "message": message}})], is_error=True
    )


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _as_text(fields: object) -> types.TextContent:
    return types.TextContent(type="text", text=msgspec.json.encode(fields).decode())
