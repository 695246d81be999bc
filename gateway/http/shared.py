"""What the routes of one server share."""

from typing import Any, NamedTuple

from starlette.types import Scope

from runwatch.gateway.operations.feeding import Feeder

SCOPE_KEY = "runwatch.shared"


class Shared(NamedTuple):
    feeder: Feeder
    heartbeat_seconds: float
    openapi: dict[str, Any]


def shared(scope: Scope) -> Shared:
    found: Shared = scope[SCOPE_KEY]
    return found
