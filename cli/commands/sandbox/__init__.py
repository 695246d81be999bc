"""`runwatch sandbox`. Its commands are in files of their own, so that `create` starts without the rest."""

import click

from runwatch.cli.base import Group


@click.group(
    "sandbox",
    cls=Group,
    lazy_commands={
        "create": "sandbox.create:create",
        **{name: f"sandbox.manage:{name}" for name in ("ls", "status", "extend", "rm")},
        **{name: f"sandbox.manage:{name}" for name in ("snapshot", "snapshots")},
        "run": "sandbox.run:run",
    },
    examples=["runwatch sandbox create lab --ttl 30m", "runwatch exec lab -- python -V"],
)
def command() -> None:
    """Create and manage sandboxes.

    A sandbox is a clean place to run commands, which goes away by itself.
    """
