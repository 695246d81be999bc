"""The commands for sandboxes that exist, and for their snapshots."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import click

from runwatch.cli import console, exits, options
from runwatch.cli.base import Command, Group, connect
from runwatch.cli.commands.sandbox.create import host_option, sandbox_argument
from runwatch.cli.tables import Cell, Column, Table, ago, detail_cell, local_time, print_details
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.descriptions import NOT_ISOLATED, Detail, describe_sandbox, sandbox_state
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.sandboxes import (
    ExtendSandbox,
    GetSandbox,
    ListSandboxes,
    ListSnapshots,
    RemoveSandbox,
    RemoveSnapshot,
    Sandbox,
    Snapshot,
    TakeSnapshot,
)
from runwatch.core.model.units import format_duration, format_size


@click.command("ls", cls=Command, examples=["runwatch sandbox ls", "runwatch sandbox ls --host prod --json"])
@host_option
@options.json_option
def ls(host: str | None, as_json: bool) -> int:
    """List the live sandboxes.

    Those that another machine made on your hosts are listed too.
    """
    with connect() as client:
        found = client.call(ListSandboxes(host))
    if as_json:
        console.print_json(found.sandboxes)
    elif found.sandboxes:
        _print_sandboxes(found.sandboxes)
    elif console.terminal_width():
        console.say("there are no sandboxes; make one with `runwatch sandbox create`")
    for name, problem in found.unreached.items():
        console.say(f"can't list {name}: {problem}")
    return exits.FAILURE if found.unreached else 0


def _print_sandboxes(sandboxes: Iterable[Sandbox]) -> None:
    table = Table(
        Column("SANDBOX"),
        Column("TARGET", min_width=20),
        Column("STATE"),
        Column("TIME LEFT"),
        Column("IMAGE", min_width=12, optional=True),
        Column("CREATOR", optional=True),
        Column("CREATED", optional=True),
    )
    table.print(
        (one.id, one.target, _state_cell(one), _time_left(one), one.image, one.principal, ago(one.created_at))
        for one in sandboxes
    )


def _state_cell(sandbox: Sandbox) -> Cell:
    if not sandbox.isolated:
        return Cell(f"{sandbox.state}, {NOT_ISOLATED}", "yellow")
    return detail_cell(sandbox_state(sandbox))


def _time_left(sandbox: Sandbox) -> str:
    """Return the time that a sandbox has left, rounded up to seconds."""
    if not sandbox.time_left_ms and sandbox.active_runs:
        return "until its runs end"
    return format_duration((sandbox.time_left_ms + 999) // 1000 * 1000)


@click.command("status", cls=Command, examples=["runwatch sandbox status calm-orbit"])
@sandbox_argument
@options.json_option
def status(sandbox: str, as_json: bool) -> None:
    """Show a sandbox's state, health, time left and resources.

    It is healthy if a command answers in it.
    """
    with connect() as client:
        found = client.call(GetSandbox(sandbox))
    (console.print_json if as_json else _print_sandbox)(found)


def _print_sandbox(sandbox: Sandbox) -> None:
    details = describe_sandbox(sandbox, now=datetime.now(UTC), format_time=local_time)
    print_details([Detail("sandbox", sandbox.id), Detail("target", sandbox.target), *details])


@click.command(
    "extend", cls=Command, examples=["runwatch sandbox extend calm-orbit", "runwatch sandbox extend build 3h"]
)
@sandbox_argument
@click.argument("duration", metavar="[D]", type=options.DURATION, required=False)
@click.option("--ttl", "--by", type=options.DURATION, help="The same as D.")
@options.json_option
def extend(sandbox: str, duration: int | None, ttl: int | None, as_json: bool) -> None:
    """Give a sandbox more time.

    Adds D (default 1h) to its time left, up to its maximum age.
    """
    if duration is not None and ttl is not None:
        raise click.UsageError("there are two durations; give one")
    with connect() as client:
        found = client.call(ExtendSandbox(sandbox, ttl if duration is None else duration))
    if as_json:
        console.print_json(found)
    else:
        console.print_line(
            f"{found.target} has {_time_left(found)} left, until {local_time(found.expires_at)}"
        )


@click.command(
    "rm", cls=Command, examples=["runwatch sandbox rm calm-orbit", "runwatch sandbox rm -y one two"]
)
@click.argument(
    "names", metavar="SANDBOX...", nargs=-1, required=True, shell_complete=options.completing("sandboxes")
)
@options.yes_option
@options.json_option
def rm(names: tuple[str, ...], yes: bool, as_json: bool) -> int:
    """Remove sandboxes, with their files.

    Their unfinished runs are cancelled first. Logs, audit entries, snapshots and named volumes stay.
    """
    with connect() as client:
        return _remove_each(names, lambda name: _remove_sandbox(client, name, yes), as_json=as_json)


def _remove_sandbox(client: SupervisorClient, name: str, yes: bool) -> Sandbox:
    """Remove a sandbox, after asking. Once it has been shown, it is named by its id."""
    if not yes and console.can_ask():
        sandbox = client.call(GetSandbox(name))
        count, name = sandbox.active_runs, sandbox.id
        runs = f", and cancel its {'run' if count == 1 else f'{count} runs'}" if count else ""
        console.confirm(f"remove {sandbox.target} with its files{runs}?", yes=False)
    return client.call(RemoveSandbox(name))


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
        _print_snapshots(found)
    elif console.terminal_width():
        console.say("there are no snapshots; take one with `runwatch sandbox snapshot SANDBOX`")


def _print_snapshots(snapshots: Iterable[Snapshot]) -> None:
    table = Table(
        Column("SNAPSHOT"),
        Column("OF", min_width=20),
        Column("TAKEN"),
        Column("SIZE"),
        Column("IMAGE", min_width=12, optional=True),
        Column("BY", optional=True),
    )
    table.print(
        (
            one.id,
            f"{one.host}/{one.sandbox}",
            ago(one.created_at) + (", for a day" if one.expires_at else ""),
            format_size(one.size_bytes),
            one.image,
            f"run {one.run_id}" if one.automatic else one.principal,
        )
        for one in snapshots
    )


@snapshots.command("rm", examples=["runwatch sandbox snapshots rm snap-3f9a"])
@click.argument(
    "names", metavar="SNAPSHOT...", nargs=-1, required=True, shell_complete=options.completing("snapshots")
)
@options.yes_option
@options.json_option
def remove_snapshots(names: tuple[str, ...], yes: bool, as_json: bool) -> int:
    """Remove snapshots, named by their ids or the starts of them."""
    console.confirm(f"remove {', '.join(names)}?", yes=yes)
    with connect() as client:
        return _remove_each(names, lambda name: client.call(RemoveSnapshot(name)), as_json=as_json)


def _remove_each(names: tuple[str, ...], remove: Callable[[str], object], *, as_json: bool) -> int:
    """Remove each thing that is named, even after one fails, and return the exit status."""
    removed = []
    for name in dict.fromkeys(names):
        try:
            removed.append(remove(name))
            if not as_json:
                console.print_line(f"removed {printable(name)}")
        except RunwatchError as error:
            if len(names) == 1:
                raise
            console.say(error.message)
    if as_json:
        console.print_json(removed[0] if len(names) == 1 else removed)
    return 0 if len(removed) == len(set(names)) else exits.FAILURE
