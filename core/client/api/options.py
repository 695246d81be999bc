"""The keywords of a run and of a sandbox, and the requests that they make.

The keywords follow from the declarations in `RunSpec` and `SandboxSpec`. The two TypedDicts repeat them for
type checkers and editors, which can't read those, and a test holds them to the declarations.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from msgspec import Struct

from runwatch.core.client.api.values import (
    Command,
    Duration,
    Secrets,
    Size,
    argv,
    milliseconds,
    named_secrets,
    size,
)
from runwatch.core.client.stdin import Stdin
from runwatch.core.model.options import SECRETS, STDIN, VARIABLES, Option, options_of
from runwatch.core.model.runs import Launch, RunSpec
from runwatch.core.model.sandboxes import SandboxSpec, Volume


class RunOptions(TypedDict, total=False):
    """The keywords of `run` and `start`."""

    stdin: Stdin | None
    env: Mapping[str, str] | None
    secrets: Secrets | None
    unmasked: bool
    user: str | None
    workdir: str | None
    timeout: Duration | None
    idle_timeout: Duration | None
    grace: Duration | None
    max_bytes: Size | None
    no_log: bool
    tty: bool
    bridge: bool
    key: str | None


class SandboxOptions(TypedDict, total=False):
    """The keywords of `Client.sandbox`. What is left out comes from the settings."""

    host: str | None
    image: str | None
    snapshot: str | None
    ttl: Duration | None
    flavor: str | None
    cpus: float | None
    memory: Size | None
    network: Literal["open", "public", "none"] | bool | None
    volumes: Iterable[str | Volume] | None
    env: Mapping[str, str] | None
    secrets: Secrets | None


def run_request(
    target: str, service: str | None, command: Command, options: RunOptions, has_grants: bool
) -> tuple[RunSpec, Launch]:
    """Return the spec and the launch for the keywords of `run` or `start`.

    With `has_grants`, a secret that is not in the environment is left for the supervisor to look up.
    """
    fields, secrets = _spec_fields(RunSpec, options, has_grants, without="service", also=("unmasked", "key"))
    spec = RunSpec(target=target, service=service, command=argv(command), **fields)
    return spec, Launch(secrets=secrets, key=options.get("key"))


def sandbox_request(
    name: str | None, options: SandboxOptions, has_grants: bool
) -> tuple[SandboxSpec, dict[str, str]]:
    """Return the spec for the keywords of `Client.sandbox`, and the values of its secrets."""
    fields, secrets = _spec_fields(SandboxSpec, options, has_grants, without="name")
    return SandboxSpec(name=name, **fields), secrets


def _spec_fields(
    spec: type[Struct],
    keywords: Mapping[str, Any],
    has_grants: bool,
    *,
    without: str,
    also: tuple[str, ...] = (),
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the fields of a spec that keywords stand for, and the values of its secrets.

    The option `without` is given in another way, and the keywords `also` are no part of the spec.
    """
    declared = {option.name: option for option in options_of(spec).values() if option.field != without}
    fields: dict[str, Any] = {}
    secrets: dict[str, str] = {}
    for name, value in keywords.items():
        if name not in declared and name not in also:
            known = ", ".join([*declared, *also])
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {known}")
        if value is None or not (option := declared.get(name)):
            continue
        if option.kind is SECRETS:
            fields[option.field], secrets = named_secrets(value or {}, has_grants)
        else:
            fields[option.field] = _field_value(option, value)
    return fields, secrets


def _field_value(option: Option, value: Any) -> Any:
    """Return a keyword's value as the spec holds it. The supervisor refuses one of the wrong type."""
    kind = option.kind
    if kind is STDIN:
        return True
    if kind is VARIABLES:
        return dict(value or {})
    if kind.unit:
        return (milliseconds if kind.unit == "duration" else size)(option.name, value)
    if kind.repeats:
        items = [value] if isinstance(value, str) and value else value or ()
        return tuple(kind.parse(item) if isinstance(item, str) else item for item in items)
    return kind.parse(value) if isinstance(value, str) else value
