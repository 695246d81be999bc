import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.verdicts import Verdicts, named_runs, reason_option, runs_argument
from runwatch.core.model.approvals import DenyRun
from runwatch.core.model.display import command_text, counted
from runwatch.core.model.runs import GetRun


@click.command("deny", cls=Command, examples=["runwatch deny 3f9a --reason 'not during the sale'"])
@runs_argument
@options.batch_flag
@reason_option
@options.yes_option
@options.json_option
def command(names: tuple[str, ...], batch: bool, reason: str | None, yes: bool, as_json: bool) -> int:
    """Refuse runs that wait for approval."""
    with connect() as client:
        runs = named_runs(client, names, batch)
        if not yes and console.can_ask():
            what = counted(len(runs), "run")
            if len(runs) == 1:
                one = client.call(GetRun(runs[0]))
                runs, what = [one.id], f"{one.principal} `{command_text(one.command)[:60]}` in {one.target}"
            console.confirm(f"deny {what}?", yes=False)
        verdicts = Verdicts(client, "denied", several=batch or len(names) > 1, as_json=as_json)
        for run in runs:
            verdicts.send(DenyRun(run, reason))
        return verdicts.finish()
