"""Holds a command line to what the SSH entry offers, before any of its values is converted or looked up."""

from contextlib import suppress
from difflib import get_close_matches
from typing import NoReturn

import click

from runwatch.cli.connection import connect
from runwatch.cli.ssh.offered import OFFERED, VALUE_RULES, WITHHELD_COMMANDS, WITHHELD_OPTIONS
from runwatch.core.model.access import ReportRefusal
from runwatch.core.model.display import printable
from runwatch.core.model.errors import NotAllowed, StorageFailed


def spelling(param: click.Parameter) -> str:
    """An argument's name, or an option's first long form."""
    return next((name for name in param.opts if name.startswith("--")), param.opts[0])


def offers(ctx: click.Context, name: str) -> bool:
    return f"{_path(ctx)} {name}".strip() in OFFERED and name.split() == [name]


def check(ctx: click.Context, args: list[str]) -> None:
    """With click's own parser, so that no spelling of an option means one thing here and another there."""
    path = _path(ctx)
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
    if isinstance(ctx.command, click.Group) and rest and not offers(ctx, rest[0]):
        _refuse_command(ctx, ctx.command, rest[0])


def refuse(command: str, reason: str) -> NoReturn:
    """Only the command's name goes to the audit trail: its arguments may hold the values of variables."""
    with suppress(StorageFailed), connect() as client:
        client.call(ReportRefusal(tuple(command.split()), reason))
    raise NotAllowed(reason)


def _refuse_command(ctx: click.Context, group: click.Group, word: str) -> NoReturn:
    name = printable(f"{_path(ctx)} {word.partition('=')[0][:60]}".strip())
    if name in WITHHELD_COMMANDS:
        refuse(name, f"`{name}` is for the server's owner, and not offered over SSH; `help` lists what is")
    close = get_close_matches(word, group.list_commands(ctx), 1, 0.7)
    advice = f"did you mean {close[0]!r}?" if close else "`help` lists them"
    refuse(name, f"this key runs only commands of runwatch, and `{name}` is not one; {advice}")


def _path(ctx: click.Context) -> str:
    return f"{_path(ctx.parent)} {ctx.info_name}".strip() if ctx.parent else ""
