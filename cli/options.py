"""Options, arguments and value types that several commands share."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.units import parse_duration, parse_size

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

LARGEST_COUNT = 1_000_000_000
EVERY_LINE = -1
NO_STDIN_FOR_A_BATCH = "a batch can't share one stdin; leave out -i, or name one target"


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """A value that a function of ours reads. Its complaint is wrong usage."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self.parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except InvalidInput as error:
            names = [name for name in param.opts if len(name) > 2] if param else []
            raise click.UsageError(f"{'/'.join(names) or self.name}: {error.message}") from None


def _not_zero(parse: Callable[[str], int]) -> Callable[[str], int]:
    def parse_limit(text: str) -> int:
        if not (amount := parse(text)):
            raise InvalidInput("it must be more than 0; for no limit, leave the option out")
        return amount

    return parse_limit


def whole_number(least: int, most: int = LARGEST_COUNT) -> Parsed:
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


def _cpus(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidInput(f"{text[:40]!r} is not a number of CPUs; write one as 2 or 0.5") from None


CPUS = Parsed("N", _cpus)
DURATION = Parsed("D", parse_duration)
TIME_LIMIT = Parsed("D", _not_zero(parse_duration))
TIME_AGO = Parsed("D", _time_ago)
LINE_COUNT = Parsed("N", _line_count)
SIZE = Parsed("N", parse_size)
SIZE_LIMIT = Parsed("N", _not_zero(parse_size))


def command_of(program: tuple[str, ...], shell_text: str | None, *, after: str) -> tuple[str, ...]:
    if shell_text is not None and program:
        raise click.UsageError("there is both -c TEXT and a program; put the whole text in quotes")
    if shell_text is None and not program:
        raise click.UsageError(f"there is nothing to run; after {after}, add -- PROGRAM or -c TEXT")
    return program if shell_text is None else ("sh", "-c", shell_text)


def target_side(side: str) -> tuple[str, str] | None:
    """The target and path, unless this side of a copy is local. No target's name starts as local paths do."""
    target, colon, path = side.partition(":")
    return (target, path) if colon and target and not target.startswith(("/", ".", "~")) else None


def completing(kind: str) -> Callable[[click.Context, click.Parameter, str], "list[CompletionItem[str]]"]:
    """Completes one of the kinds in suggestions.py. Only a shell's Tab pays for the import."""

    def complete(ctx: click.Context, param: click.Parameter, start: str) -> "list[CompletionItem[str]]":
        from runwatch.cli.commands.completion import suggest

        return suggest("batches" if kind in ("runs", "waiting") and ctx.params.get("batch") else kind, start)

    return complete


def _service_option(*short: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        *short,
        "--service",
        "--container",
        metavar="NAME",
        shell_complete=completing("services"),
        help="The service of a Compose project, or the container of a pod.",
    )


def always_so(*names: str, help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a flag that other tools need, for what a command here does anyway."""
    return click.option(*names, is_flag=True, expose_value=False, help=f"Changes nothing: {help}.")


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
run_argument = click.argument("run", shell_complete=completing("runs"))
batch_flag = click.option("--batch", is_flag=True, help="RUN is a batch: its id, one of its runs, or `last`.")
target_argument = click.argument("target", shell_complete=completing("targets"))
service_option = _service_option()
short_service_option = _service_option("-c")  # where that can't be taken for shell text
user_option = click.option("-u", "--user", metavar="USER", help="Run as this user: NAME or UID[:GID].")
workdir_option = click.option("-w", "--workdir", metavar="DIR", help="Run in this directory of the target.")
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
stdin_option = click.option("-i", "--stdin", "--interactive", is_flag=True, help="Send stdin to the command.")
key_option = click.option(
    "--key", metavar="KEY", help="Make a retry safe: the same key gives the first run, and starts nothing."
)
shell_text_option = click.option("-c", "--command", "shell_text", metavar="TEXT", help="Run TEXT with sh -c.")
timeout_option = click.option(
    "--timeout", "timeout_ms", type=TIME_LIMIT, help="Stop it after D, such as 90 or 1h30m."
)
result_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the run and its output as JSON, at the end."
)
unmasked_option = click.option(
    "--unmasked", is_flag=True, help="Leave your own secrets in stdout, as is done when that is a file."
)
env_option = click.option(
    "-e", "--env", metavar="NAME[=VALUE]", multiple=True, help="Set a variable, or pass on yours."
)
env_file_option = click.option(
    "--env-file",
    metavar="FILE",
    type=click.Path(readable=False),
    multiple=True,
    help="Set the variables in FILE.",
)
secret_option = click.option(
    "--secret",
    metavar="NAME",
    multiple=True,
    help="Pass on your variable, or your workspace's secret, masked in the output.",
)
