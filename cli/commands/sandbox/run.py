"""`runwatch sandbox run`."""

from typing import Any

import click

from runwatch.cli import options
from runwatch.cli.base import Command, connect
from runwatch.cli.commands.sandbox.create import gather_spec
from runwatch.cli.environment import gather_secrets
from runwatch.core.model.runs import Launch, RunSpec
from runwatch.core.model.sandboxes import RunFromSnapshot, SandboxSpec


@click.command(
    "run",
    cls=Command,
    reports_run=True,
    takes_program=True,
    examples=[
        "runwatch sandbox run -- pip install requests",
        "runwatch sandbox run -c 'python fetch.py >out'",
    ],
)
@click.argument("program", nargs=-1, metavar="[-- PROGRAM [ARG]...]")
@options.shell_text_option
@click.option("-d", "--detach", is_flag=True, help="Print the run's id, and leave it going.")
# The sandbox has this one run, so its variables and secrets are the run's.
@options.spec_options(RunSpec, without=["service", "env", "secret_names"])
@click.option("--fresh", is_flag=True, help="Start from the image, whatever snapshots there are.")
@options.spec_options(SandboxSpec, without=["name", "ttl_ms"])
@options.unmasked_option
@options.key_option
@options.result_json_option
def run(
    program: tuple[str, ...],
    shell_text: str | None,
    detach: bool,
    fresh: bool,
    key: str | None,
    as_json: bool,
    unmasked: bool,
    **values: Any,
) -> int:
    """Run a command with the files that the last one left.

    Makes a sandbox from the host's latest snapshot, or from the image if there is none; runs the command as
    `exec` does; takes the next snapshot; and removes the sandbox. Calls that overlap take turns. With
    --image, only the snapshots of that image count.
    """
    from runwatch.cli.foreground import ForegroundRun

    command = options.command_of(program, shell_text, after="the options")
    sandbox = gather_spec(values)
    spec = RunSpec(target="", command=command, **options.spec_fields(RunSpec, values))
    launch = Launch(secrets=gather_secrets(sandbox.secret_names), key=key, attach=not detach)
    with connect() as client:
        request = RunFromSnapshot(spec, sandbox, fresh, launch)
        return ForegroundRun(client, request).execute(detach=detach, as_json=as_json, unmasked=unmasked)
