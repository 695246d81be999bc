import sys

import click

from runwatch.cli import console
from runwatch.cli.parsing import Command


@click.command("mcp", cls=Command, examples=["runwatch mcp", "RUNWATCH_TOKEN=rw_... runwatch mcp"])
def command() -> None:
    """Serve tools to a coding agent: MCP on stdin and stdout.

    Name this command in the agent's MCP settings. It acts as the principal of RUNWATCH_TOKEN, or without one
    as `agent`, who has only sandboxes on `docker`; never as the owner.
    """
    import asyncio

    from runwatch.gateway.mcp.stdio import serve

    if sys.stdin.isatty():
        console.say("waiting for an MCP client on stdin; name this command in your agent's MCP settings")
    asyncio.run(serve())
