import click

from runwatch.cli import console, exits, options
from runwatch.cli.commands.sandbox.removing import remove_each
from runwatch.cli.commands.sandbox.spec import host_option, sandbox_argument
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.sandboxes import print_sandbox, print_sandboxes, time_left
from runwatch.cli.views.times import local_time
from runwatch.core.client.blocking import Client
from runwatch.core.model.sandboxes import ExtendSandbox, GetSandbox, ListSandboxes, RemoveSandbox, Sandbox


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
        print_sandboxes(found.sandboxes)
    elif console.terminal_width():
        console.say("there are no sandboxes; make one with `runwatch sandbox create`")
    for name, problem in found.unreached.items():
        console.say(f"can't list {name}: {problem}")
    return exits.FAILURE if found.unreached else 0


@click.command("status", cls=Command, examples=["runwatch sandbox status calm-orbit"])
@sandbox_argument
@options.json_option
def status(sandbox: str, as_json: bool) -> None:
    """Show a sandbox's state, health, time left and resources.

    It is healthy if a command answers in it.
    """
    with connect() as client:
        found = client.call(GetSandbox(sandbox))
    (console.print_json if as_json else print_sandbox)(found)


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
            f"{found.target} has {time_left(found)} left, until {local_time(found.expires_at)}"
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
        return remove_each(names, lambda name: _remove(client, name, yes), as_json=as_json)


def _remove(client: Client, name: str, yes: bool) -> Sandbox:
    if not yes and console.can_ask():
        sandbox = client.call(GetSandbox(name))
        count, name = sandbox.active_runs, sandbox.id
        runs = f", and cancel its {'run' if count == 1 else f'{count} runs'}" if count else ""
        console.confirm(f"remove {sandbox.target} with its files{runs}?", yes=False)
    return client.call(RemoveSandbox(name))
