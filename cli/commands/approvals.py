import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.approvals import inbox_row, inbox_table, print_request, request_fields
from runwatch.core.client.blocking import Client
from runwatch.core.model.approvals import GetPending, ListPending, WatchPending
from runwatch.core.model.display import approver, status_label
from runwatch.core.model.runs import GetRun

BELL = b"\a"


@click.command(
    "approvals",
    cls=Command,
    examples=["runwatch approvals", "runwatch approvals 3f9a", "runwatch approvals --watch --json"],
)
@click.argument("run", required=False, shell_complete=options.completing("waiting"))
@click.option("--watch", is_flag=True, help="Keep printing each request as it comes.")
@options.json_option
def command(run: str | None, watch: bool, as_json: bool) -> None:
    """List the runs that wait for approval, or show one.

    With RUN, shows exactly what would run: each argument, the container, user, directory, variables and all
    of stdin, with invisible characters named.
    """
    if watch and run is not None:
        raise click.UsageError("--watch follows the whole list; leave out RUN, or use `runwatch wait RUN`")
    with connect() as client:
        if watch:
            _watch(client, as_json)
            return
        found = client.call(ListPending()) if run is None else client.call(GetPending(run))
    if as_json:
        console.print_json(found)
    elif not isinstance(found, list):
        print_request(request_fields(found))
    elif found:
        inbox_table().print(map(inbox_row, found))
    else:
        console.say("no run waits for approval")


def _watch(client: Client, as_json: bool) -> None:
    table = inbox_table()
    known: set[str] = set()
    for turn, inbox in enumerate(client.stream(WatchPending())):
        new = [pending for pending in inbox if pending.run.id not in known]
        before, known = known, {pending.run.id for pending in inbox}
        if as_json:
            for pending in new:
                console.print_json(pending, one_line=True)
            continue
        if not turn and not inbox:
            console.say("no run waits for approval; watching for one")
        for run in (client.call(GetRun(gone)) for gone in sorted(before - known)):
            outcome = f"approved by {approver(run)}" if run.approved_by else run.reason or status_label(run)
            console.say(f"run {run.id}: {outcome}")
        table.print(map(inbox_row, new))
        if turn and new and console.terminal_width():
            console.write(BELL)
