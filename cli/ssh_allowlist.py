"""The commands and options that someone who comes by SSH may use. Anything that is not listed is refused.

An option is safe if nothing of it is looked up on this machine. What a role allows is the supervisor's call.
A test wants a decision for each command and option. This module is the `CommandFilter` of a session.
"""

from collections.abc import Callable
from contextlib import suppress
from difflib import get_close_matches
from typing import NoReturn

import click
from msgspec import Struct

from runwatch.cli.base import connect
from runwatch.cli.options import target_side
from runwatch.core.model.access import ReportRefusal
from runwatch.core.model.display import printable
from runwatch.core.model.errors import NotAllowed, StorageFailed
from runwatch.core.model.options import options_of
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.sandboxes import SandboxSpec


def _declared(spec: type[Struct], *without: str) -> str:
    """Return the flags of a spec's options. They are all offered, since the supervisor acts on them.

    One whose value the command line looks up on this machine needs an entry in VALUE_RULES.
    """
    options = (option for option in options_of(spec).values() if option.field not in without)
    return " ".join(
        next(flag for flag in option.flags.split() if flag.startswith("--")) for option in options
    )


_RUN = "program --command --detach --unmasked --key --json"
_AUDIT = "--principal --workspace --via --target --action --outcome --run --text --since --until --json"
_VERDICT = "names --batch --reason --yes --json"

# Each command, with its arguments and options.
OFFERED = {
    "": "--version",
    "exec": f"target {_RUN} {_declared(RunSpec)} --parallel --yes",
    "ps": "host --quiet --all --json",
    "runs": "--status --failed --target --batch --principal --text --since --limit --json",
    "show": "run --batch --json",
    "logs": "run --batch --follow --after --tail --json",
    "wait": "run --batch --json",
    "cancel": "run --batch --abandon --yes --json",
    "rerun": "run --failed --parallel --detach --stdin --env --unmasked --key --json",
    "watch": "names --batch",
    "tail": "target --follow --lines --all --service --json",
    "shell": "target --user --workdir --service",
    "cp": "source destination --user --service --quiet --recursive --follow-link --json",
    "expose": "target port --service --all-accounts --list --close --json",
    "sandbox": "",
    "sandbox create": f"name {_declared(SandboxSpec, 'name')} --key --json",
    "sandbox ls": "--host --json",
    "sandbox status": "sandbox --json",
    "sandbox extend": "sandbox duration --ttl --json",
    "sandbox rm": "names --yes --json",
    "sandbox snapshot": "sandbox --json",
    "sandbox snapshots": "--host --json",
    "sandbox snapshots rm": "names --yes --json",
    "sandbox run": f"{_RUN} {_declared(RunSpec, 'service')} "
    f"{_declared(SandboxSpec, 'name', 'ttl_ms')} --fresh",
    "approvals": "run --watch --json",
    "approve": _VERDICT,
    "deny": _VERDICT,
    "audit": f"{_AUDIT} --limit",
    "audit export": f"{_AUDIT} --format",
    "whoami": "--json",
    "mcp": "",
}

WITHHELD_COMMANDS = (
    *("host", "workspace", "token", "ssh-key", "ssh-entry", "audit verify", "audit head"),
    *("serve", "prune", "forget", "doctor", "supervisor", "demo", "completion"),
)
WITHHELD_OPTIONS = {
    "--env-file": "would read a file of the server; write -e NAME=VALUE",
    "--local-port": "would pick a port of the server; leave it out",
}


def _is_named_volume(text: str) -> bool:
    source = text.partition(":")[0]
    return "/" not in source and not source.startswith(("~", "."))


_COPY_SIDE_RULE = (
    lambda side: side == "-" or target_side(side) is not None,
    "would be a path of the server; write - for it, and redirect ssh's stdin or stdout",
)
# What each value must be like, and what is wrong with it otherwise.
VALUE_RULES: dict[str, tuple[Callable[[str], bool], str]] = {
    "--env": (lambda text: "=" in text, "with no value would read the server's; write -e NAME=VALUE"),
    "--volume": (_is_named_volume, "would mount a path of the server; name a volume"),
    "source": _COPY_SIDE_RULE,
    "destination": _COPY_SIDE_RULE,
}


def allows_command(ctx: click.Context, name: str) -> bool:
    """Return whether a group's subcommand is offered."""
    return f"{_command_path(ctx)} {name}".strip() in OFFERED and name.split() == [name]


def check(ctx: click.Context, args: list[str]) -> None:
    """Refuse a command line that is not offered, before any of its values is converted or looked up.

    It uses click's own parser, so that no spelling of an option means one thing here and another there.
    """
    path = _command_path(ctx)
    if path not in OFFERED:
        refuse(path, f"`{path}` is not offered over SSH; `help` lists what is")
    values, rest, given = ctx.command.make_parser(ctx).parse_args(list(args))
    for param in given:
        name = spelling(param)
        if name != "--help" and name not in OFFERED[path].split():
            refuse(path, f"over SSH, {name} {WITHHELD_OPTIONS.get(name, 'is not offered; leave it out')}")
        if name in VALUE_RULES:
            is_safe, complaint = VALUE_RULES[name]
            value = values[param.name or ""]
            texts = value if isinstance(value, list | tuple) else [value]
            if not all(is_safe(text) for text in texts if isinstance(text, str)):  # else it is missing
                refuse(path, f"over SSH, {name if name.startswith('-') else f'the {name}'} {complaint}")
    if isinstance(ctx.command, click.Group) and rest and not allows_command(ctx, rest[0]):
        _refuse_command(ctx, ctx.command, rest[0])


def refuse(command: str, reason: str) -> NoReturn:
    """Record a refusal in the audit trail, and raise it.

    Only the command's name is recorded: its arguments may hold the values of variables.
    """
    with suppress(StorageFailed), connect() as client:
        client.call(ReportRefusal(tuple(command.split()), reason))
    raise NotAllowed(reason)


def spelling(param: click.Parameter) -> str:
    """Return how the lists above name a parameter: an argument's name, or an option's first long form."""
    return next((name for name in param.opts if name.startswith("--")), param.opts[0])


def _refuse_command(ctx: click.Context, group: click.Group, word: str) -> NoReturn:
    """Refuse a subcommand that is withheld or unknown, and say which it is."""
    name = printable(f"{_command_path(ctx)} {word.partition('=')[0][:60]}".strip())
    if name in WITHHELD_COMMANDS:
        refuse(name, f"`{name}` is for the server's owner, and not offered over SSH; `help` lists what is")
    close = get_close_matches(word, group.list_commands(ctx), 1, 0.7)
    advice = f"did you mean {close[0]!r}?" if close else "`help` lists them"
    refuse(name, f"this key runs only commands of runwatch, and `{name}` is not one; {advice}")


def _command_path(ctx: click.Context) -> str:
    """Return a command's name without `runwatch`, as `sandbox create`."""
    return f"{_command_path(ctx.parent)} {ctx.info_name}".strip() if ctx.parent else ""
