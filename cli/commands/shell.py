import os

import click

from runwatch.cli import console, exits, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.core.client.credentials import is_remote


@click.command(
    "shell",
    cls=Command,
    reports_run=True,
    examples=["runwatch shell prod/web", "runwatch shell -u root -w /srv shop --service db"],
)
@options.target_argument
@options.user_option
@options.workdir_option
@options.service_option
def command(target: str, user: str | None, workdir: str | None, service: str | None) -> int:
    """Open an interactive shell in a target.

    Exits with the shell's status. Opening and closing are audited; what is typed and printed is not kept.
    """
    if not (os.isatty(console.STDIN) and os.isatty(console.STDOUT)):
        remedy = "use `ssh -t`" if is_remote() else "for a script, use `runwatch exec -i TARGET -- sh`"
        raise click.UsageError(f"a shell needs a terminal; {remedy}")
    from runwatch.core.client.terminal import run_shell

    with connect() as client:
        status = run_shell(client, target, service=service, user=user, workdir=workdir)
    if status is None:
        console.say("the shell ended with no exit status; check its target with `runwatch ps`")
        return exits.RUNWATCH_FAILED
    return status
