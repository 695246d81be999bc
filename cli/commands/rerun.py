import click
from msgspec.structs import replace

from runwatch.cli import options
from runwatch.cli.connection import connect
from runwatch.cli.following.foreground import start_run
from runwatch.cli.parsing import Command
from runwatch.core.model.requests.runs import GetRun, GetSpec


@click.command(
    "rerun",
    cls=Command,
    reports_run=True,
    examples=["runwatch rerun last", "runwatch rerun -i last <dump.sql"],
)
@options.run_argument
@options.detach_option
@options.stdin_option
@options.key_option
@options.json_option
def command(run: str, detach: bool, stdin: bool, key: str | None, as_json: bool) -> int:
    """Run a run's command again.

    Behaves as exec, with the same target and options. Stdin and secrets are not kept: give stdin again with
    -i, and have the secrets in your environment.
    """
    with connect() as client:
        run = client.call(GetRun(run)).id
        spec = client.call(GetSpec(run))
        if spec.stdin and not stdin:
            raise click.UsageError(f"run {run} read stdin, which is not kept; add -i and give it again")
        spec = replace(spec, stdin=stdin)
        return start_run(client, spec, detach=detach, as_json=as_json, key=key, rerun_of=run)
