"""`runwatch rerun`."""

import click
from msgspec.structs import replace

from runwatch.cli import console, options
from runwatch.cli.base import Command, connect
from runwatch.cli.batches import ForegroundBatch, find_run, get_batch
from runwatch.cli.environment import gather_launch, gather_variables
from runwatch.cli.foreground import ForegroundRun
from runwatch.core.model.batches import RerunFailed
from runwatch.core.model.display import has_failed
from runwatch.core.model.runs import GetSpec, StartRun


@click.command(
    "rerun",
    cls=Command,
    reports_run=True,
    examples=["runwatch rerun last", "runwatch rerun -i last <dump.sql", "runwatch rerun --failed last"],
)
@options.run_argument
@click.option(
    "--failed", "batch", is_flag=True, help="RUN is a batch: rerun those of its runs that did not succeed."
)
@options.parallel_option
@options.detach_option
@options.stdin_option
@options.env_options
@options.unmasked_option
@options.key_option
@options.result_json_option
def command(
    run: str,
    batch: bool,
    parallel: int | None,
    detach: bool,
    stdin: bool,
    env: tuple[str, ...],
    env_file: tuple[str, ...],
    key: str | None,
    as_json: bool,
    unmasked: bool,
) -> int:
    """Run a run's command again, or a batch's failures.

    Behaves as exec, with the same target and options. Stdin and secrets are not kept: give stdin again with
    -i, and have the secrets in your environment. Give the variables again, with -e or --env-file, if the run
    is someone else's or was pruned.
    """
    if batch and stdin:
        raise click.UsageError(options.NO_STDIN_FOR_A_BATCH)
    variables = gather_variables(env_file, env)
    if batch:
        return _rerun_failed(run, variables, parallel, detach, key, as_json, unmasked)
    with connect() as client:
        run = find_run(client, run, batch_option="--failed").id
        spec = client.call(GetSpec(run)).with_values(variables)
        if spec.stdin and not stdin:
            raise click.UsageError(f"run {run} read stdin, which is not kept; add -i and give it again")
        request = StartRun(replace(spec, stdin=stdin), gather_launch(spec, key, detach), run)
        return ForegroundRun(client, request).execute(detach=detach, as_json=as_json, unmasked=unmasked)


def _rerun_failed(
    name: str,
    env: dict[str, str],
    parallel: int | None,
    detach: bool,
    key: str | None,
    as_json: bool,
    unmasked: bool,
) -> int:
    """Start the failed runs of a batch again, as a new batch, and return the exit status."""
    with connect() as client:
        batch, runs = get_batch(client, name)
        # Not left to the supervisor, whose Conflict could as well be about the key.
        if not any(map(has_failed, runs)):
            if all(run.status.finished for run in runs):
                console.say(f"every run of batch {batch} succeeded, so there is nothing to rerun")
            else:
                console.say(f"nothing has failed so far; `runwatch wait --batch {batch}` waits for the rest")
            if as_json:
                console.print_json([])
            return 0
        spec = client.call(GetSpec(runs[0].id))
        request = RerunFailed(batch, gather_launch(spec, key, detach), parallel, env)
        return ForegroundBatch(client, request, spec).execute(
            detach=detach, as_json=as_json, unmasked=unmasked
        )
