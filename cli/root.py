"""`runwatch` itself."""

import click

import runwatch
from runwatch.cli.parsing import Group

COMMANDS = (
    *("exec", "ps", "runs", "show", "logs", "wait", "cancel", "rerun", "watch", "tail", "shell", "cp"),
    *("expose", "sandbox", "approvals", "approve", "deny", "audit", "whoami", "host", "workspace", "token"),
    *("ssh-key", "ssh-entry", "mcp", "serve", "prune", "forget", "doctor", "supervisor", "demo"),
    "completion",
)


@click.group(
    "runwatch",
    cls=Group,
    on_demand={name: f"{name.replace('-', '_')}:command" for name in COMMANDS},
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    examples=["runwatch", "runwatch exec local/scratch -- echo hello", "runwatch exec --help"],
)
@click.version_option(runwatch.__version__, message="runwatch %(version)s")
@click.pass_context
def root(ctx: click.Context) -> None:
    """Run commands in containers, and keep their output and how they ended.

    With no command, opens the dashboard; without a terminal, prints targets and recent runs.
    """
    if ctx.invoked_subcommand is None:
        from runwatch.cli.overview import show_overview

        show_overview()
