"""What the server says of itself, and of the caller."""

from typing import Any, Literal

from msgspec import Struct

from runwatch.core.model.access import Identity
from runwatch.gateway.http.guard import HEALTH_PATH, admitted
from runwatch.gateway.http.routing import Asked, Route
from runwatch.gateway.http.shared import shared


class Alive(Struct, frozen=True):
    status: Literal["ok"]


async def get_health(asked: Asked) -> Alive:
    """Say that the server is up. It needs no token, and contacts nothing."""
    return Alive("ok")


async def get_openapi(asked: Asked) -> dict[str, Any]:
    """Get this document."""
    return shared(asked.connection.scope).openapi


async def get_identity(asked: Asked) -> Identity:
    """Show this token's principal, role and workspace, and the secrets that it may name."""
    return admitted(asked.connection.scope).identity


ROUTES = [
    Route("GET", HEALTH_PATH, get_health),
    Route("GET", "/openapi.json", get_openapi),
    Route("GET", "/api/whoami", get_identity),
]
