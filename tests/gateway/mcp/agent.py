"""The SDK's own client, driven from tests that are not async."""

import json
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.cli.driver import RUNWATCH, environment

# The client's mode for each protocol version.
MODES = {"2026-07-28": "auto", "2025-11-25": "legacy"}


def without_nulls(value):
    return json.loads(
        json.dumps(value), object_hook=lambda fields: {k: v for k, v in fields.items() if v is not None}
    )


def size_of(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


class Agent:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def begin(self, tool, progress=None, **arguments):
        """A future. Cancelling it cancels the call."""
        call = partial(self.client.call_tool, tool, arguments, progress_callback=progress)
        return self.portal.start_task_soon(call)

    def call(self, tool, **arguments):
        """The structured result, which the client has held against the tool's output schema."""
        result = self.begin(tool, **arguments).result()
        assert not result.is_error, result.content[0].text
        assert json.loads(result.content[0].text) == without_nulls(result.structured_content)
        if "max_bytes" not in str(arguments):
            assert size_of(result.structured_content) <= 16_000
        return result.structured_content

    def refused(self, tool, **arguments):
        result = self.begin(tool, **arguments).result()
        assert result.is_error, result.structured_content
        error = json.loads(result.content[0].text)["error"]
        return error["code"], error["message"]

    def sandbox(self, operation, **args):
        return self.call("sandbox", operation=operation, args=args)

    def finish(self, run_id):
        while not (result := self.call("get_task_run_status", run_id=run_id, wait_ms=30_000))["finished_at"]:
            pass
        return result

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}


@contextmanager
def _connected(opening):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(opening) as client:
        yield Agent(portal, client)


def on_stdio(mode="auto", argv=(RUNWATCH, "mcp"), **variables):
    program = StdioServerParameters(command=argv[0], args=list(argv[1:]), env=environment(**variables))
    return _connected(Client(program, mode=mode))


def over_http(url, token, mode="auto"):
    @asynccontextmanager
    async def opened():
        headers = {"Authorization": f"Bearer {token}"}
        async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
            transport = streamable_http_client(f"{url}/mcp", http_client=http, max_sse_event_size=None)
            async with Client(transport, mode=mode) as client:
                yield client

    return _connected(opened())
