"""`runwatch exec`."""

import re
from typing import Any

import click

from runwatch.cli import console, options
from runwatch.cli.base import Command, Invocation, connect
from runwatch.cli.environment import gather_launch
from runwatch.cli.foreground import ForegroundRun
from runwatch.core.model.runs import RunSpec, StartRun

BATCH_SIGNS = ",*?["  # a target with any of these is a list or a glob
CONTAINER_NAME = r"[a-z0-9][a-z0-9_.-]*"


@click.command(
    "exec",
    cls=Command,
    reports_run=True,
    takes_program=True,
    examples=[
        "runwatch exec local/scratch -- echo hello",
        "runwatch exec --timeout 10m prod/web -c './migrate.sh | tail'",
        "runwatch exec -i prod/db -- psql shop <dump.sql",
        "runwatch exec --parallel 4 '*/shop-*' -- ./check.sh",
    ],
)
@options.target_argument
@click.argument("program", nargs=-1, metavar="[-- PROGRAM [ARG]...]")
@options.shell_text_option
@options.detach_option
@options.spec_options(RunSpec)
@options.unmasked_option
@options.key_option
@options.parallel_option
@options.yes_option
@options.result_json_option
@click.pass_obj
def command(
    invocation: Invocation,
    /,
    target: str,
    program: tuple[str, ...],
    shell_text: str | None,
    detach: bool,
    key: str | None,
    parallel: int | None,
    yes: bool,
    as_json: bool,
    unmasked: bool,
    **values: Any,
) -> int:
    """Run a command in a target, or in many.

    Prints the command's stdout and stderr, and exits with its status. TARGET is HOST/NAME, a NAME that only
    one target has, or a Compose project. Ctrl-C cancels the run; closing the terminal leaves it going.

    A glob or a comma list as TARGET runs it in each match, as one batch. On a terminal, the matches are
    listed first for you to confirm.

    As with kubectl, -c NAME before -- PROGRAM picks the container of a pod.
    """
    has_both = shell_text and program and invocation.typed_separator
    if has_both and not values["service"] and re.fullmatch(CONTAINER_NAME, shell_text or ""):
        values["service"], shell_text = shell_text, None
    argv = options.command_of(program, shell_text, after="the target")
    spec = RunSpec(target=target, command=argv, **options.spec_fields(RunSpec, values))
    is_batch = any(sign in spec.target for sign in BATCH_SIGNS)
    if is_batch and spec.stdin:
        raise click.UsageError(options.NO_STDIN_FOR_A_BATCH)
    if spec.stdin and spec.tty and console.can_ask():
        console.say("what you type is sent a line at a time; `runwatch shell` gives a full terminal")
    launch = gather_launch(spec, key, detach)
    with connect() as client:
        if not is_batch:
            return ForegroundRun(client, StartRun(spec, launch)).execute(
                detach=detach, as_json=as_json, unmasked=unmasked
            )
        from runwatch.cli.batches import ForegroundBatch, confirm_targets
        from runwatch.core.model.batches import StartBatch

        request = StartBatch(confirm_targets(client, spec, yes=yes), spec, launch, parallel)
        return ForegroundBatch(client, request, spec).execute(
            detach=detach, as_json=as_json, unmasked=unmasked
        )
