"""The options of a run and of a sandbox as keys of a JSON body, made from their declarations."""

import hashlib
from collections.abc import Callable, Collection
from typing import Annotated, Any

from msgspec import Meta, Struct

from runwatch.core.model.options import SECRETS, STDIN, TEXT, Option, options_of
from runwatch.core.model.runs import Launch, Run, StartRun
from runwatch.core.model.sandboxes import RunFromSnapshot
from runwatch.gateway.http.routing import RequestContext, server_state

_UNITS = {"duration": " In milliseconds.", "size": " In bytes.", None: ""}


def json_key(option: Option) -> str:
    """Return an option's key. That of an amount says its unit, as `timeout_ms` does."""
    return option.field if option.kind.unit else option.name


def body_fields(spec: type[Struct], *, without: Collection[str] = ()) -> list[tuple[str, Any, Any]]:
    """Return the key, type and default of each option of a spec, for `with_fields`."""
    fields = []
    for option in options_of(spec).values():
        kind, default, description = option.type, option.default, option.help + _UNITS[option.kind.unit]
        if option.kind is STDIN:
            kind, default, description = str | None, None, "Text for the command's stdin."
        elif option.kind is SECRETS:
            description += " It must be granted to the workspace."
        elif option.kind.repeats:
            kind, description = tuple[str, ...], f"{description} Each is {option.metavar}."
        if option.field not in without:
            fields.append((json_key(option), Annotated[kind, Meta(description=description)], default))
    return fields


def spec_fields(spec: type[Struct], body: Struct, *, without: Collection[str] = ()) -> dict[str, Any]:
    """Return the fields of a spec that a body with its `body_fields` stands for."""
    return {
        name: _field_value(option, getattr(body, json_key(option)))
        for name, option in options_of(spec).items()
        if name not in without
    }


async def start(
    context: RequestContext, body: Any, request: Callable[[Launch], StartRun | RunFromSnapshot]
) -> Run:
    """Start a run with the request's idempotency key, and send it the body's `stdin`, if it has one."""
    if body.stdin is None:
        return await context.client.call(request(Launch(key=context.key)))
    stdin = body.stdin.encode()
    # With the digest, a repeat of the key with other input is refused.
    launch = Launch(key=context.key, input_digest=context.key and hashlib.sha256(stdin).hexdigest())
    return await server_state(context.connection.scope).stdin_tasks.start(
        context.client, request(launch), stdin
    )


def _field_value(option: Option, value: Any) -> Any:
    if option.kind is STDIN:
        return value is not None
    if option.kind is SECRETS:
        return tuple(dict.fromkeys(value))
    if option.kind is TEXT:
        return value or option.default
    return tuple(map(option.kind.parse, value)) if option.kind.repeats else value
