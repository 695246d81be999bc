"""What every command is built from: its click classes, and its connection to the supervisor."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, Protocol

import click

from runwatch.cli import console
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import InvalidInput


class CommandFilter(Protocol):
    """Narrows the command line, for someone who came by SSH."""

    def allows_command(self, ctx: click.Context, name: str) -> bool:
        """Return whether a group's subcommand may be used."""

    def check(self, ctx: click.Context, args: list[str]) -> None:
        """Raise an error unless the command may be used with these arguments."""


class Invocation:
    """What `main` must know to report an error, even one in the arguments."""

    command_path = "runwatch"
    wants_json = False
    reports_run = False
    typed_separator = False  # any program came after a `--` of the caller's own
    command_filter: CommandFilter | None = None


def _print_help(ctx: click.Context, param: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        console.print_line(ctx.get_help())
        ctx.exit()


_HELP_OPTION = click.Option(
    ["-h", "--help"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_help,
    help="Show this message and exit.",
)


class Command(click.Command):
    """A command whose help ends in examples.

    With `reports_run`, it exits with a run's status. With `takes_program`, its arguments end in a program to
    run, after any target.
    """

    def __init__(
        self,
        *args: Any,
        examples: Sequence[str],
        reports_run: bool = False,
        takes_program: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples
        self._reports_run = reports_run
        self._takes_program = takes_program

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Note in the `Invocation` how to report errors, apply its filter, and then parse."""
        invocation = ctx.ensure_object(Invocation)
        if self._takes_program:
            typed, args = args, self._with_separator(args)
            invocation.typed_separator = args == typed
        invocation.command_path = ctx.command_path
        invocation.reports_run = self._reports_run
        invocation.wants_json = "--json" in (args[: args.index("--")] if "--" in args else args)
        if invocation.command_filter:
            invocation.command_filter.check(ctx, args)
        return super().parse_args(ctx, args)

    def get_help_option(self, ctx: click.Context) -> click.Option:
        """Return `--help`. Click's own searches the disk for a translation of its text at every start."""
        return _HELP_OPTION

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  {example}\n")

    def _with_separator(self, args: list[str]) -> list[str]:
        """Put `--` before the program, so that in `exec web ls -d` the option belongs to ls."""
        options = [param for param in self.params if isinstance(param, click.Option)]
        valued = {name for option in options if not option.is_flag for name in option.opts}
        has_target, is_value = all(param.name != "target" for param in self.params), False
        for at, word in enumerate(args):
            if is_value:
                is_value = False
            elif word == "--":
                break
            elif word.startswith("--"):
                is_value = word in valued
            elif word.startswith("-") and len(word) > 1:
                takes_value = [f"-{letter}" in valued for letter in word[1:]]
                is_value = takes_value[-1] and not any(takes_value[:-1])
            elif has_target:
                return [*args[:at], "--", *args[at:]]
            else:
                has_target = True
        return args


class Group(Command, click.Group):
    """A command with subcommands.

    `lazy_commands` has some as MODULE:NAME in `cli.commands`, so that each loads without the rest. `sections`
    has their names under the headings that the help shows.
    """

    command_class = Command

    def __init__(
        self,
        *args: Any,
        lazy_commands: Mapping[str, str] | None = None,
        sections: Mapping[str, Iterable[str]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, no_args_is_help=False, **kwargs)
        self._lazy_commands = lazy_commands or {}
        self._sections = sections

    def list_commands(self, ctx: click.Context) -> list[str]:
        only = ctx.ensure_object(Invocation).command_filter
        return [
            name
            for name in (*self._lazy_commands, *self.commands)
            if not only or only.allows_command(ctx, name)
        ]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._lazy_commands:
            return super().get_command(ctx, cmd_name)
        module, _, name = self._lazy_commands[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"runwatch.cli.commands.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands under their headings. A heading with none that the caller may use is left out."""
        if not self._sections:
            super().format_commands(ctx, formatter)
            return
        commands = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        indent = max(map(len, commands))  # the same in every section
        for heading, names in self._sections.items():
            rows = [
                (name.ljust(indent), command.get_short_help_str(formatter.width - indent - 6))
                for name in names
                if (command := commands.get(name))
            ]
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the subcommand, or suggest what to type in place of an unknown one."""
        if not ctx.resilient_parsing and not self.get_command(ctx, args[0]):
            from difflib import get_close_matches

            from runwatch.cli.hints import advise_on_command

            if not ctx.parent and (instead := advise_on_command(args[0])):
                raise click.UsageError(f"no such command {args[0]!r}; {instead}")
            names = get_close_matches(args[0], self.list_commands(ctx), 1)
            advice = "".join(f"; did you mean {name!r}?" for name in names)
            raise click.UsageError(f"no such command {args[0]!r}{advice}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand, or name them all if none was given."""
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if error.ctx is ctx and error.message.startswith("Missing command"):
                names = ", ".join(self.list_commands(ctx))
                raise click.UsageError(f"missing command; add one of {names}") from None
            raise


def usage_error(error: click.UsageError, invocation: Invocation) -> InvalidInput:
    """Reword one of click's errors as a single line that ends in what to do next."""
    if isinstance(error, click.NoSuchOption):
        from runwatch.cli.hints import advise_on_option

        if instead := advise_on_option(invocation.command_path.partition(" ")[2], error.option_name):
            return InvalidInput(f"no such option {error.option_name!r}; {instead}")
    message = " ".join(error.format_message().split())
    if message[1:2].islower():
        message = message[0].lower() + message[1:]
    message = re.sub(r"\.? \(?Did you mean (.*\?)\)?$", r"; did you mean \1", message)
    message = message.replace(". Choose from:", "; choose from").rstrip(".")
    if ";" not in message:
        message += f"; see `{invocation.command_path} --help`"
    return InvalidInput(message)


def connect(home: os.PathLike[str] | None = None, *, start: bool = True) -> SupervisorClient:
    """Return a client of the supervisor. Unless `start` is false, it starts one if none is running."""
    return SupervisorClient(home, via="cli", start=start)
