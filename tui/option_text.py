"""The options of a run and of a sandbox as a form's text, and the secrets that a form names."""

import shlex
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from runwatch.core.client.credentials import is_remote, secrets_from_environment
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.options import SECRETS, STDIN, SWITCH, VARIABLES, Option, options_of
from runwatch.core.model.shell import split_list
from runwatch.tui.access import rights
from runwatch.tui.form_input import field_errors, parse_names, parse_variables


def blank_values(spec: type[Struct]) -> dict[str, str | bool]:
    """Return what the field of each option of a spec holds in an empty form."""
    return {name: format_option(option, option.default) for name, option in options_of(spec).items()}


def format_option(option: Option, value: Any) -> str | bool:
    """Return what an option's field holds for a value. For the default, a text field is empty."""
    if option.kind is SWITCH:
        return bool(value)
    if option.kind is STDIN or value == option.default:
        return ""
    if option.kind is VARIABLES:
        return " ".join(f"{shlex.quote(name)}={shlex.quote(text)}" for name, text in value.items())
    if option.kind is SECRETS:
        return " ".join(value)
    return shlex.join(map(option.kind.format, value)) if option.kind.repeats else option.kind.format(value)


def parse_option(option: Option, typed: str | bool) -> Any:
    """Return the value that an option's field stands for. An error names that `field` in its details."""
    if isinstance(typed, bool):
        return typed
    with field_errors(option.field):
        if option.kind is VARIABLES:
            return parse_variables(typed)
        if option.kind is SECRETS:
            return parse_names(typed)
        if option.kind.repeats:
            return tuple(map(option.kind.parse, split_list(typed, f"the list of {option.label.lower()}")))
        return option.kind.parse(typed.strip()) if typed.strip() else option.default


def option_hint(option: Option) -> str:
    """Return what an option's empty field shows: what it means when it is empty, and an example."""
    default = option.kind.format(option.default) if option.default else "none"
    hint = option.hint or default + (f"; or {option.example}" if option.example else "")
    return secrets_hint(hint) if option.kind is SECRETS else hint


def secret_values(names: Iterable[str]) -> dict[str, str]:
    """Return the secrets' values, from the dashboard's own environment. They are never stored.

    Those that are granted to the workspace and not set here are left for the supervisor to fill in.
    """
    names = list(names)
    values = {} if _only_granted() else secrets_from_environment(names)
    for name in names:
        if problem := _problem(name, values.get(name)):
            raise InvalidInput(problem, field="secret_names")
    return values


def secrets_hint(otherwise: str) -> str:
    """Return the names of the workspace's secrets, for an empty field to show."""
    return " ".join(_granted()) or ("none are granted" if _only_granted() else otherwise)


def _only_granted() -> bool:
    """Say whether only the workspace's secrets can be used.

    Over SSH the environment is the server's. Under approval, a value of one's own would go unseen.
    """
    return is_remote() or rights().needs_approval


def _granted() -> tuple[str, ...]:
    identity = rights().identity
    return identity.secret_names if identity else ()


def _problem(name: str, value: str | None) -> str | None:
    """Return why a secret can't be used, or None if it can."""
    remedy = "ask the owner to grant it" if _only_granted() else "export it, then open the dashboard again"
    if "=" in name:
        return f"a secret is only a name; {remedy}"
    if value is None and name not in _granted():
        remedy += f", or use one of {', '.join(_granted())}" if _granted() else ""
        return f"the secret {name[:60]!r} is not {'granted' if _only_granted() else 'set'}; {remedy}"
    if any("\ud800" <= character <= "\udfff" for character in value or ""):
        return f"the value of {name[:60]!r} is not valid UTF-8; encode it, or send it on stdin"
    return None
