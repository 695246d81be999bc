"""`runwatch` itself. A command's file is imported only when it is used, since `exec` must start fast."""

from importlib import import_module

import click

import runwatch
from runwatch.cli.parsing import Group, Invocation

COMMANDS = (
    *("exec", "ps", "runs", "show", "logs", "wait", "cancel", "rerun", "watch", "tail", "shell", "cp"),
    *("expose", "sandbox", "approvals", "approve", "deny", "audit", "whoami", "host", "workspace", "token"),
    *("ssh-key", "ssh-entry", "mcp", "serve", "prune", "doctor", "supervisor", "demo", "completion"),
)


class _Root(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        gate = ctx.ensure_object(Invocation).gate
        return [name for name in COMMANDS if not gate or gate.offers(ctx, name)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"runwatch.cli.commands.{cmd_name.replace('-', '_')}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            advice = "".join(f"; did you mean {name!r}?" for name in get_close_matches(args[0], COMMANDS, 1))
            raise click.UsageError(f"no such command {args[0]!r}{advice}")
        return super().resolve_command(ctx, args)


@click.group(
    "runwatch",
    cls=_Root,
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
