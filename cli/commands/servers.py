"""The commands that serve programs and agents: `serve` and `mcp`."""

import logging
import sys
from pathlib import Path

import click

from runwatch.cli import console, options
from runwatch.cli.base import Command, connect
from runwatch.cli.commands.supervisor import require_owner
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.supervisor import GetSettings
from runwatch.core.model.units import parse_duration
from runwatch.gateway.http.listener import Address, listen, parse_origin, tls_context

FILE = click.Path(dir_okay=False, path_type=Path)


def _parse_interval(text: str) -> int:
    if not (ms := parse_duration(text)):
        raise InvalidInput("it must be more than 0; give one such as 15s")
    return ms


@click.command(
    "serve",
    cls=Command,
    examples=[
        "runwatch serve",
        "runwatch serve --listen 0.0.0.0:7420 --tls-cert chain.pem --tls-key key.pem",
    ],
)
@click.option(
    "--listen",
    "address",
    type=options.Parsed("HOST:PORT", Address.parse),
    default="127.0.0.1:7420",
    help="Listen here (default 127.0.0.1:7420). Port 0 picks a free one.",
)
@click.option("--tls-cert", type=FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=FILE, help="Its key, unless that is in the same file.")
@click.option("--insecure", is_flag=True, help="Allow plain HTTP on an address other than loopback.")
@click.option(
    "--allow-origin",
    "origins",
    type=options.Parsed("origin", parse_origin),
    multiple=True,
    help="Let web pages of this origin call the server. Repeat for several.",
)
@click.option(
    "--heartbeat",
    type=options.Parsed("D", _parse_interval),
    default="15s",
    help="Send a sign of life down each stream this often (default 15s).",
)
def serve_command(
    address: Address,
    tls_cert: Path | None,
    tls_key: Path | None,
    insecure: bool,
    origins: tuple[str, ...],
    heartbeat: int,
) -> None:
    """Serve the HTTP API and MCP, in the foreground.

    Each request needs a token from `runwatch token create`, and acts as that token's user. Runs go on when
    the server stops.
    """
    require_owner("serve")
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    tls = tls_context(tls_cert, tls_key) if tls_cert else None
    listener = listen(address, tls=bool(tls), insecure=insecure)
    with connect() as client:  # a mistake in the settings is told to the owner now, not to each caller later
        client.call(GetSettings())

    from runwatch.gateway.http.server import serve

    def announce() -> None:
        console.say(f"listening on {listener.url}, with MCP at /mcp")
        if not (tls or listener.is_loopback):
            console.say("there is no TLS, so whoever sees the traffic can take its tokens")

    logging.basicConfig(level=logging.WARNING, format="runwatch: %(message)s")
    serve(listener, tls=tls, origins=origins, heartbeat_seconds=heartbeat / 1000, on_ready=announce)


@click.command("mcp", cls=Command, examples=["runwatch mcp", "RUNWATCH_TOKEN=rw_... runwatch mcp"])
def mcp_command() -> None:
    """Serve tools to a coding agent: MCP on stdin and stdout.

    Name this command in the agent's MCP settings. It acts as the user of RUNWATCH_TOKEN, or without one
    as `agent`, who has only sandboxes on `docker`; never as the owner.
    """
    import asyncio

    from runwatch.gateway.mcp.stdio import serve

    if sys.stdin.isatty():
        console.say("waiting for an MCP client on stdin; name this command in your agent's MCP settings")
    asyncio.run(serve())
