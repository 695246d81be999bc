"""The options, arguments and types of value that several commands share.

The flags of a run and of a sandbox are made here, from their declarations in `RunSpec` and `SandboxSpec`.
"""

from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click
from msgspec import Struct

from runwatch.cli.environment import gather_variables
from runwatch.core.model import options as declared
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.options import Kind, Option, options_of
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.shell import shell_command
from runwatch.core.model.units import parse_duration

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

LARGEST_COUNT = 1_000_000_000
EVERY_LINE = -1
NO_STDIN_FOR_A_BATCH = "a batch can't share one stdin; leave out -i, or name one target"


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """A type of value that one of our functions parses. Its InvalidInput is reported as wrong usage."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self.parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except InvalidInput as error:
            names = [name for name in param.opts if len(name) > 2] if param else []
            raise click.UsageError(f"{'/'.join(names) or self.name}: {error.message}") from None


def whole_number(least: int, most: int = LARGEST_COUNT) -> Parsed:
    """Return the type of a whole number in a range."""

    def parse(text: str) -> int:
        digits = text.strip().removeprefix("-")
        if not (digits.isdecimal() and len(digits) < 20 and least <= int(text) <= most):
            raise InvalidInput(f"{text[:40]!r} won't do; give a whole number from {least} to {most}")
        return int(text)

    return Parsed("N", parse)


def _line_count(text: str) -> object:
    if text in ("all", "-1"):  # as docker and kubectl spell it
        return EVERY_LINE
    if text[:1].isalpha():  # as in kubectl's `-n NAMESPACE`
        raise InvalidInput(
            f"{text[:40]!r} is no number of lines; give one, or `all`. A namespace is the HOST of HOST/NAME"
        )
    return whole_number(0).parse(text)


def _time_ago(text: str) -> datetime:
    return datetime.now(UTC) - timedelta(milliseconds=parse_duration(text))


def _type_of(kind: Kind) -> Parsed:
    return Parsed(kind.metavar, kind.parse)


CPUS = _type_of(declared.CPUS)
DURATION = _type_of(declared.DURATION)
SIZE = _type_of(declared.SIZE)
TIME_AGO = Parsed("D", _time_ago)
LINE_COUNT = Parsed("N", _line_count)


def spec_options(spec: type[Struct], *, without: Collection[str] = ()) -> Decorator:
    """Return a decorator that gives a command a flag for each option of a spec, except those `without`.

    The command gets each value under the name of its field, and hands them to `spec_fields`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options_of(spec).values()):
            if option.field not in without:
                function = _flag(option)(function)
        return function

    return decorate


def spec_fields(spec: type[Struct], values: dict[str, Any]) -> dict[str, Any]:
    """Take the values of a spec's options out of a command's `values`, and return them as its fields."""
    fields = {}
    for name, option in options_of(spec).items():
        if name not in values:
            continue
        value = values.pop(name)
        if option.kind is declared.VARIABLES:
            value = gather_variables(values.pop("env_file"), value)
        elif option.kind is declared.SECRETS:
            value = tuple(dict.fromkeys(value))
        elif option.kind.choices:
            value = option.default if value == "default" else option.kind.parse(value)
        fields[name] = value
    return fields


def _flag(option: Option, *more_flags: str) -> Decorator:
    """Return the click decorator for a declared option."""
    kind, help = option.kind, option.help
    settings: dict[str, Any] = {"metavar": option.metavar}
    if kind in (declared.SWITCH, declared.STDIN):
        settings = {"is_flag": True}
    elif kind is declared.VARIABLES:
        settings["multiple"], help = True, f"{help} With only a NAME, pass on yours."
    elif kind is declared.SECRETS:
        settings["multiple"], help = True, f"{help} It is your variable of that name, or your workspace's."
    elif kind.choices:
        settings = {"type": click.Choice([*kind.choices, "default"]), "default": "default"}
    else:
        settings |= {"type": _type_of(kind), "multiple": kind.repeats, "default": option.default}
        example = f", such as {option.example}" if option.example else ""
        default = f" (default {kind.format(option.default)})" if option.default else ""
        help = f"{help.removesuffix('.')}{example}{default}."
    if option.completes:
        settings["shell_complete"] = completing(option.completes)
    flag = click.option(*more_flags, *option.flags.split(), option.field, help=help, **settings)
    if kind is declared.VARIABLES:
        return lambda function: flag(_env_file_option(function))
    return flag


def command_of(program: tuple[str, ...], shell_text: str | None, *, after: str) -> tuple[str, ...]:
    """Return the command that -c TEXT or a program stands for. `after` says where one was expected."""
    if shell_text is not None and program:
        raise click.UsageError("there is both -c TEXT and a program; put the whole text in quotes")
    if shell_text is None and not program:
        raise click.UsageError(f"there is nothing to run; after {after}, add -- PROGRAM or -c TEXT")
    return program if shell_text is None else shell_command(shell_text)


def target_side(side: str) -> tuple[str, str] | None:
    """Return the target and the path of one side of a copy, or None if that side is local.

    No target's name starts as a local path does.
    """
    target, colon, path = side.partition(":")
    return (target, path) if colon and target and not target.startswith(("/", ".", "~")) else None


def completing(kind: str) -> Callable[[click.Context, click.Parameter, str], "list[CompletionItem[str]]"]:
    """Return the callback that completes one kind of name. Only a shell's Tab pays for its import."""

    def complete(ctx: click.Context, param: click.Parameter, start: str) -> "list[CompletionItem[str]]":
        from runwatch.cli.commands.completion import suggest

        return suggest("batches" if kind in ("runs", "waiting") and ctx.params.get("batch") else kind, start)

    return complete


def _complete_file(ctx: click.Context, param: click.Parameter, start: str) -> "list[CompletionItem[str]]":
    """Have the shell complete a file's name. click.Path would too, but loads translations at every start."""
    from click.shell_completion import CompletionItem

    return [CompletionItem(start, type="file")]


def always_so(*names: str, help: str) -> Decorator:
    """Return a flag that is accepted and ignored: other tools need it for what runwatch does anyway."""
    return click.option(*names, is_flag=True, expose_value=False, help=f"Changes nothing: {help}.")


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
run_argument = click.argument("run", shell_complete=completing("runs"))
batch_flag = click.option("--batch", is_flag=True, help="RUN is a batch: its id, one of its runs, or `last`.")
target_argument = click.argument("target", shell_complete=completing("targets"))
parallel_option = click.option("--parallel", type=whole_number(1), help="In a batch, run at most N at once.")
since_option = click.option("--since", type=TIME_AGO, help="Only from the last D, such as 12h.")
limit_option = click.option(
    "-n", "--limit", type=whole_number(1), default=50, help="At most the newest N (default 50)."
)
target_option = click.option(
    "--target", metavar="TARGET", shell_complete=completing("targets"), help="Only this target, or glob."
)
detach_option = click.option(
    "-d", "--detach", is_flag=True, help="Print the run's or the batch's id, and leave it going."
)
key_option = click.option(
    "--key", metavar="KEY", help="Make a retry safe: the same key gives the first run, and starts nothing."
)
shell_text_option = click.option("-c", "--command", "shell_text", metavar="TEXT", help="Run TEXT with sh -c.")
result_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the run and its output as JSON, at the end."
)
unmasked_option = click.option(
    "--unmasked", is_flag=True, help="Leave your own secrets in stdout, as is done when that is a file."
)
_env_file_option = click.option(
    "--env-file",
    metavar="FILE",
    shell_complete=_complete_file,
    multiple=True,
    help="Set the variables in FILE.",
)

# Options of a run that other commands have too.
_RUN = options_of(RunSpec)
stdin_option = _flag(_RUN["stdin"])
user_option = _flag(_RUN["user"])
workdir_option = _flag(_RUN["workdir"])
env_options = _flag(_RUN["env"])  # -e and --env-file
service_option = _flag(_RUN["service"])
short_service_option = _flag(_RUN["service"], "-c")  # for commands where -c can't be taken for shell text
