import click

from runwatch.cli import console, exits, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.targets import in_order, print_targets, say_problems
from runwatch.core.model.requests.targets import ListTargets


@click.command("ps", cls=Command, examples=["runwatch ps", "runwatch ps prod --json"])
@click.argument("host", required=False, shell_complete=options.completing("hosts"))
@options.json_option
def command(host: str | None, as_json: bool) -> int:
    """List the targets on all hosts, or on one.

    Each host is printed as it answers. If one can't be reached, the others are still listed, and the exit
    status is 1.
    """
    with connect() as client:
        if as_json:
            listings = list(client.stream(ListTargets(host)))
            console.print_json(in_order(listings))
            complete = say_problems(listings)
        else:
            complete = print_targets(client.stream(ListTargets(host)))
    return 0 if complete else exits.FAILURE
