"""JSON replies, and the status that each error gets."""

import json
import logging

import msgspec
from msgspec import Struct
from starlette.responses import Response

from runwatch.core.model import errors
from runwatch.core.model.errors import RunwatchError

logger = logging.getLogger(__name__)


class WrongMethod(RunwatchError):
    """The route does not take this method. The detail `allow` lists those that it does."""

    code = "wrong_method"


class Stopping(RunwatchError):
    """The server is shutting down."""

    code = "server_stopping"


STATUSES: dict[type[RunwatchError], int] = {
    errors.InvalidInput: 400,
    errors.Unsupported: 400,
    errors.NotAuthenticated: 401,
    errors.NotAllowed: 403,
    errors.NotFound: 404,
    WrongMethod: 405,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.TooMany: 429,
    RunwatchError: 500,
    errors.HostFailed: 502,
    errors.SupervisorUnavailable: 503,
    Stopping: 503,
}


class Problem(Struct, frozen=True):
    code: str
    message: str


class Failure(Struct, frozen=True):
    error: Problem


def encode(value: object) -> bytes:
    """Encode JSON as pure ASCII, so that nothing in it acts on a terminal or ends a line of an event."""
    encoded = msgspec.json.encode(value)
    if encoded.isascii():
        return encoded
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def json_reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(value) + b"\n", status, headers, "application/json")


def status_of(error: RunwatchError) -> int:
    """Return the HTTP status of an error's nearest class in STATUSES."""
    return next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)


def problem(error: RunwatchError) -> Problem:
    """Return an error as a caller may see it."""
    if isinstance(error, errors.SupervisorUnavailable):  # its message is for the owner, and names paths
        logger.error("%s", error.message)
        return Problem(error.code, "the supervisor did not answer; try again, or tell the server's owner")
    return Problem(error.code, error.message)


def error_reply(error: RunwatchError) -> Response:
    """Return the response for an error, with the headers that its status calls for."""
    status = status_of(error)
    headers = {
        401: {"WWW-Authenticate": "Bearer"},
        405: {"Allow": error.details.get("allow", "")},
        429: {"Retry-After": "1"},
    }
    return json_reply(Failure(problem(error)), status, headers.get(status))
