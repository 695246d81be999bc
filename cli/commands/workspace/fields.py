"""The options that set the fields of a workspace."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from runwatch.cli import options
from runwatch.cli.words import split_words
from runwatch.core.model.access import ANY_ARGUMENTS, Approval, Workspace
from runwatch.core.model.errors import InvalidInput

Function = TypeVar("Function", bound=Callable[..., Any])
_DEFAULTS = Workspace(name="")


def _clearable(kind: options.Parsed) -> options.Parsed:
    return options.Parsed(kind.name, lambda text: kind.parse(text) if text else "")


class _ClearableChoice(click.Choice):  # type: ignore[type-arg]  # generic only in the newest click
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value and super().convert(value, param, ctx)


def _allow_rule(text: str) -> tuple[str, ...]:
    """Split a rule into words. Three dots in quotes are an argument like any other."""
    words = split_words(text)
    if words[-1:] == ["\N{HORIZONTAL ELLIPSIS}"]:
        raise InvalidInput("the rule ends in an ellipsis character; type three dots for further arguments")
    if words[-1:] == [ANY_ARGUMENTS] and not re.search(r"(?<!\S)\.\.\.(\s+#.*)?\s*\Z", text):
        words[-1] = "\\" + ANY_ARGUMENTS
    return tuple(words)


_COUNT = _clearable(options.whole_number(0))
_OPTIONS = (
    click.option(
        "--target",
        "targets",
        metavar="GLOB",
        multiple=True,
        shell_complete=options.completing("targets"),
        help="Its containers or Compose projects, as HOST/NAME or a glob. Repeat for several.",
    ),
    click.option(
        "--sandbox-host",
        metavar="HOST",
        shell_complete=options.completing("hosts"),
        help="Where its sandboxes go (default: it has none).",
    ),
    click.option(
        "--image",
        "images",
        metavar="IMAGE",
        multiple=True,
        help="An image for its sandboxes. Repeat for several; the first is the default.",
    ),
    click.option(
        "--max-sandboxes", type=_COUNT, help=f"At most N sandboxes (default {_DEFAULTS.max_sandboxes})."
    ),
    click.option(
        "--max-snapshots", type=_COUNT, help=f"At most N snapshots (default {_DEFAULTS.max_snapshots})."
    ),
    click.option("--cpus", type=_clearable(options.CPUS), help="At most N CPUs for a sandbox."),
    click.option(
        "--memory",
        "memory_bytes",
        type=_clearable(options.SIZE),
        help="At most N bytes of memory for a sandbox, such as 2GiB.",
    ),
    click.option(
        "--max-ttl", "max_ttl_ms", type=_clearable(options.DURATION), help="A sandbox lives for at most D."
    ),
    click.option(
        "--network",
        type=_ClearableChoice(["open", "public", "none", "default"]),
        help="Its sandboxes reach what their host does, public addresses (the default), or nothing.",
    ),
    click.option("--previews/--no-previews", help="Let its people open previews, or not (the default)."),
    click.option(
        "--approval",
        type=_ClearableChoice([approval.value for approval in Approval]),
        help="Whether a run waits for an admin (default never).",
    ),
    click.option(
        "--allow",
        metavar="COMMAND",
        type=options.Parsed("COMMAND", _allow_rule),
        multiple=True,
        help="Exactly this command needs no approval. End it with ... to take further arguments."
        " Repeat for several.",
    ),
)


def field_options(function: Function) -> Function:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def given_fields(fields: dict[str, Any]) -> dict[str, Any]:
    source = click.get_current_context().get_parameter_source
    typed = (name for name in fields if source(name) is ParameterSource.COMMANDLINE)
    given = {name: _field(name, fields[name]) for name in typed}
    if "network" in given:
        given |= {"network": fields["network"] != "none", "public_only": fields["network"] != "open"}
    return given


def _field(name: str, value: Any) -> object:
    if value == "":
        return getattr(_DEFAULTS, name)
    if isinstance(value, tuple):
        return tuple(dict.fromkeys(filter(None, value)))
    return Approval(value) if name == "approval" else value
