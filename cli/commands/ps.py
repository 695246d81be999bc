import click

from runwatch.cli import console, exits, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.targets import in_order, print_targets, say_problems
from runwatch.core.model.display import printable
from runwatch.core.model.hosts import ListTargets


@click.command("ps", cls=Command, examples=["runwatch ps", "runwatch ps prod --json"])
@click.argument("host", required=False, shell_complete=options.completing("hosts"))
@click.option("-q", "--quiet", is_flag=True, help="Print only each target's HOST/NAME.")
@options.always_so("-a", "--all", help="stopped targets are always listed")
@options.json_option
def command(host: str | None, quiet: bool, as_json: bool) -> int:
    """List the targets on all hosts, or on one.

    Each host is printed as it answers. If one can't be reached, the others are still listed, and the exit
    status is 1.
    """
    if quiet and as_json:
        raise click.UsageError("--quiet and --json both say what to print; give one of them")
    with connect() as client:
        if as_json or quiet:
            listings = list(client.stream(ListTargets(host)))
            if as_json:
                console.print_json(in_order(listings))
            else:
                for target in in_order(listings):
                    console.print_line(printable(target.target))
            complete = say_problems(listings)
        else:
            complete = print_targets(client.stream(ListTargets(host)))
    return 0 if complete else exits.FAILURE
