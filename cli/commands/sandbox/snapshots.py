import click

from runwatch.cli import console, options
from runwatch.cli.commands.sandbox.removing import remove_each
from runwatch.cli.commands.sandbox.spec import host_option, sandbox_argument
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command, Group
from runwatch.cli.views.sandboxes import print_snapshots
from runwatch.core.model.sandboxes import ListSnapshots, RemoveSnapshot, TakeSnapshot


@click.command(
    "snapshot",
    cls=Command,
    examples=["runwatch sandbox snapshot build", "runwatch sandbox create --from latest"],
)
@sandbox_argument
@options.json_option
def snapshot(sandbox: str, as_json: bool) -> None:
    """Save a sandbox's files, and print the snapshot's id.

    Its volumes, variables and secrets are left out.
    """
    with connect() as client:
        taken = client.call(TakeSnapshot(sandbox))
    if as_json:
        console.print_json(taken)
    else:
        console.print_line(taken.id)


@click.group("snapshots", cls=Group, invoke_without_command=True, examples=["runwatch sandbox snapshots"])
@host_option
@options.json_option
@click.pass_context
def snapshots(ctx: click.Context, host: str | None, as_json: bool) -> None:
    """List snapshots, newest first, or remove some."""
    if ctx.invoked_subcommand:
        return
    with connect() as client:
        found = client.call(ListSnapshots(host))
    if as_json:
        console.print_json(found)
    elif found:
        print_snapshots(found)
    elif console.terminal_width():
        console.say("there are no snapshots; take one with `runwatch sandbox snapshot SANDBOX`")


@snapshots.command("rm", examples=["runwatch sandbox snapshots rm snap-3f9a"])
@click.argument(
    "names", metavar="SNAPSHOT...", nargs=-1, required=True, shell_complete=options.completing("snapshots")
)
@options.yes_option
@options.json_option
def rm(names: tuple[str, ...], yes: bool, as_json: bool) -> int:
    """Remove snapshots, named by their ids or the starts of them."""
    console.confirm(f"remove {', '.join(names)}?", yes=yes)
    with connect() as client:
        return remove_each(names, lambda name: client.call(RemoveSnapshot(name)), as_json=as_json)
