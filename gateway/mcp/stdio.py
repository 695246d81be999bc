"""`runwatch mcp`: serves one MCP client on this process's stdin and stdout."""

import asyncio
import os
import signal

import anyio

from runwatch.core.client import credentials
from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import GetIdentity
from runwatch.gateway.operations.runs import StdinTasks

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def serve() -> None:
    """Serve until stdin closes, as this process's SSH key or token, or as `agent`: never as the owner."""
    has_credential = credentials.claim() is not None
    async with AsyncSupervisorClient(
        via="mcp", token=None if has_credential else credentials.AGENT
    ) as client:
        if has_credential:  # so that a wrong one is reported while the client is being set up
            await client.call(GetIdentity())
        try:
            await _serve(client)
        except* BrokenPipeError:
            pass  # the client has gone, as when stdin closes


async def _serve(client: AsyncSupervisorClient) -> None:
    # The SDK is slow to import, and a wrong token is refused without waiting for that.
    from mcp.server.stdio import stdio_server

    from runwatch.gateway.mcp.server import build_server

    serving, received = anyio.CancelScope(), []

    def stop(number: int) -> None:
        received.append(number)
        serving.cancel()

    for number in SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    async with stdio_server() as (incoming, outgoing):
        async with StdinTasks() as stdin_tasks:
            server = build_server(lambda _: client, stdin_tasks)
            with serving:
                await server.run(incoming, outgoing, server.create_initialization_options())
        if received:  # the calls have been wound up, but nothing can interrupt the thread that reads stdin
            os._exit(128 + received[0])
