"""`runwatch sandbox`."""

import click

from runwatch.cli.commands.sandbox.create import create
from runwatch.cli.commands.sandbox.manage import extend, ls, rm, status
from runwatch.cli.commands.sandbox.run import run
from runwatch.cli.commands.sandbox.snapshots import snapshot, snapshots
from runwatch.cli.parsing import Group


@click.group(
    "sandbox", cls=Group, examples=["runwatch sandbox create lab --ttl 30m", "runwatch exec lab -- python -V"]
)
def command() -> None:
    """Create and manage sandboxes: clean places to run commands, which go away by themselves."""


for subcommand in (create, ls, status, extend, rm, snapshot, snapshots, run):
    command.add_command(subcommand)
