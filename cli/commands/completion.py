import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from runwatch.cli import console
from runwatch.cli.parsing import Command

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command(
    "completion",
    cls=Command,
    examples=[
        'eval "$(runwatch completion bash)"  # in ~/.bashrc',
        'eval "$(runwatch completion zsh)"   # in ~/.zshrc, after compinit',
        "runwatch completion fish >~/.config/fish/completions/runwatch.fish",
    ],
)
@click.argument("shell", metavar="SHELL", type=click.Choice(list(_SHELLS)))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the completion script for bash, zsh or fish.

    It completes commands and options, and also the names and ids of targets, hosts, runs and the like.
    """
    console.print_line(_SHELLS[shell](ctx.find_root().command, {}, "runwatch", "_RUNWATCH_COMPLETE").source())
