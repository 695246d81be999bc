"""Turns results and errors into MCP's replies, with a note that tells a model what to do next."""

import re
from collections.abc import Iterator

import msgspec
from mcp import types

from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.previews import Preview
from runwatch.core.model.runs import Run, Status
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.gateway.operations.output import OutputPage, Result
from runwatch.gateway.operations.sandboxes import Contents, Started
from runwatch.gateway.operations.targets import Logs, TargetsPage

# The core's advice names commands and options, which a model with only the tools does not have.
_TOOL_ADVICE = {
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
_ADVICE = re.compile("|".join(map(re.escape, _TOOL_ADVICE)))
# A client that shortens a result keeps its start.
_FIRST_KEYS = ("status", "state", "exit_code", "reason", "note")


def success(reply: msgspec.Struct) -> types.CallToolResult:
    """Return a result both as structured content and as text."""
    fields = msgspec.json.decode(msgspec.json.encode(reply))
    if note := _note_on(reply):
        fields["note"] = note
    fields = {key: fields[key] for key in _FIRST_KEYS if key in fields} | fields
    return types.CallToolResult(content=[_as_text(_without_nulls(fields))], structured_content=fields)


def failure(error: RunwatchError) -> types.CallToolResult:
    """Return an error as text alone: some clients would check structured content against the schema."""
    message = _ADVICE.sub(lambda found: _TOOL_ADVICE[found[0]], error.message)
    return types.CallToolResult(
        content=[_as_text({"error": {"code": error.code, "message": message}})], is_error=True
    )


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _as_text(fields: object) -> types.TextContent:
    return types.TextContent(type="text", text=msgspec.json.encode(fields).decode())


def _note_on(reply: object) -> str:
    """Return what a model should know of a result and do next, in the words of the tools."""
    return " ".join(_sentences(reply))


def _sentences(reply: object) -> Iterator[str]:
    if isinstance(reply, Result | OutputPage) and reply.damaged:
        yield "The run's log is damaged, so some of its output is left out and can't be read."
    match reply:
        case Run():
            yield from _on_status(reply.id, reply.status, stopping=reply.stopping)
            yield from _on_output(reply)
            if reply.status is Status.NOT_STARTED and reply.exit_code == 127 and " " in reply.command[0]:
                yield "With `args`, `command` is just a program's name. For shell text, leave `args` out."
        case Started():
            yield from _on_status(reply.run_id, reply.status)
        case OutputPage(more=True):
            yield f"There is more: call read_run_output again with after_seq={reply.next_after_seq}."
        case Logs(truncated=True):
            yield "These lines did not fit, so only their end is here. Raise max_bytes for more."
        case Logs(earlier=True):
            yield (
                "The container printed earlier lines too. Raise `lines` for more, up to 5000."
                " A person can read them all with `runwatch tail --all`."
            )
        case Contents(truncated=True):
            yield (
                "This is only the file's start and its end, so don't write it back. Read it whole with"
                f" max_bytes={reply.size}, or print a part of it with sandbox_exec."
            )
        case Sandbox(state=SandboxState.CREATING):
            yield "It is still being made. Don't create another: ask for its `status` until it is `running`."
        case Preview(listening=False):
            yield f"Nothing listens on port {reply.port} yet; the URL works once a server does."
        case TargetsPage(next_offset=int()):
            yield f"There are more: call list_targets again with offset={reply.next_offset}."
        case TargetsPage(total=0, unreached=unreached) if not unreached:
            yield "This workspace has no container or sandbox now. The sandbox tool creates one."


def _on_status(run_id: str, status: Status, *, stopping: bool = False) -> Iterator[str]:
    if status.finished:
        return
    if stopping:
        yield f"Run {run_id} is being stopped."
    elif status is Status.WAITING:
        yield (
            f"Run {run_id} is held for approval, and has not started."
            f" Ask the user to have it approved with `runwatch approve {run_id}`; don't send it again."
        )
    elif status is Status.QUEUED:
        yield f"Run {run_id} is queued, and will start by itself."
    else:
        yield f"Run {run_id} is running, and goes on."
    yield f'Wait for its end with get_task_run_status(run_id="{run_id}", wait_ms=50000).'


def _on_output(run: Run) -> Iterator[str]:
    if run.pruned:
        yield "Its log was pruned, so its output is gone."
    elif isinstance(run, Result) and run.rest_after_seq is not None:
        yield (
            "The output was cut to its start and its end."
            f' Read the rest with read_run_output(run_id="{run.id}", after_seq={run.rest_after_seq}).'
        )
    elif run.truncated:
        yield "The output was cut to fit its log, and what is left out was not kept."
    if run.unknown_gap:
        yield "An unknown amount of its output was lost."
    elif run.missing_bytes:
        yield f"{run.missing_bytes:,} bytes of its output were lost."
