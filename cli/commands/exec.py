from pathlib import Path
from typing import Any

import click

from runwatch.cli import options
from runwatch.cli.connection import connect
from runwatch.cli.environment import gather_variables
from runwatch.cli.following.foreground import start_run
from runwatch.cli.parsing import Command
from runwatch.core.model.runs import DEFAULT_GRACE_MS, RunSpec


@click.command(
    "exec",
    cls=Command,
    reports_run=True,
    takes_program=True,
    examples=[
        "runwatch exec local/scratch -- echo hello",
        "runwatch exec --timeout 10m prod/web -c './migrate.sh | tail'",
        "runwatch exec -i prod/db -- psql shop <dump.sql",
    ],
)
@click.argument("target", shell_complete=options.completing("targets"))
@click.argument("program", nargs=-1, metavar="[-- PROGRAM [ARG]...]")
@click.option("-c", "--command", "shell_text", metavar="TEXT", help="Run TEXT with sh -c.")
@options.detach_option
@options.stdin_option
@click.option("-u", "--user", metavar="USER", help="Run as this user: NAME or UID[:GID].")
@click.option("-w", "--workdir", metavar="DIR", help="Run in this directory of the target.")
@click.option("-e", "--env", metavar="NAME[=VALUE]", multiple=True, help="Set a variable, or pass on yours.")
@click.option(
    "--env-file",
    metavar="FILE",
    type=click.Path(path_type=Path, readable=False),
    multiple=True,
    help="Set the variables in FILE.",
)
@click.option("--secret", metavar="NAME", multiple=True, help="Pass on your variable, masked in the output.")
@click.option("--service", metavar="NAME", help="The service, where TARGET is a Compose project.")
@click.option(
    "--timeout", "timeout_ms", type=options.TIME_LIMIT, help="Stop it after D, such as 90 or 1h30m."
)
@click.option(
    "--idle-timeout", "idle_timeout_ms", type=options.TIME_LIMIT, help="Stop it after D of silence."
)
@click.option(
    "--grace",
    "grace_ms",
    type=options.DURATION,
    default=DEFAULT_GRACE_MS,
    help="When stopping, wait D between TERM and KILL (default 5s).",
)
@click.option(
    "--max-bytes", type=options.SIZE_LIMIT, help="Keep only N of output, such as 5MB: start and end."
)
@click.option("--no-log", is_flag=True, help="Print the output without keeping it.")
@options.key_option
@click.option("--json", "as_json", is_flag=True, help="Print the run and its output as JSON, at the end.")
def command(
    program: tuple[str, ...],
    shell_text: str | None,
    env: tuple[str, ...],
    env_file: tuple[Path, ...],
    secret: tuple[str, ...],
    detach: bool,
    key: str | None,
    as_json: bool,
    **spec_fields: Any,
) -> int:
    """Run a command in a target.

    Prints the command's stdout and stderr, and exits with its status. TARGET is HOST/NAME, a NAME that only
    one target has, or a Compose project. Ctrl-C cancels the run; closing the terminal leaves it going.
    """
    if shell_text is not None and program:
        raise click.UsageError("there is both -c TEXT and a program; put the whole text in quotes")
    if shell_text is None and not program:
        raise click.UsageError("there is nothing to run; after the target, add -- PROGRAM or -c TEXT")
    spec = RunSpec(
        command=program if shell_text is None else ("sh", "-c", shell_text),
        env=gather_variables(env_file, env),
        secret_names=tuple(dict.fromkeys(secret)),
        **spec_fields,
    )
    with connect() as client:
        return start_run(client, spec, detach=detach, as_json=as_json, key=key)
