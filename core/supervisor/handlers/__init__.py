"""The request handlers, in a module for each subject. Each handler registers itself with `handles`."""

import importlib
import pkgutil
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from runwatch.core.model.request import Request
from runwatch.core.supervisor.services import Session

AnyHandler = Callable[[Session, Any], Awaitable[object] | AsyncGenerator[object, None]]
Handler = TypeVar("Handler", bound=AnyHandler)


class Operation(NamedTuple):
    """A request's handler, and how the connection is to call it."""

    handle: AnyHandler
    changes: bool  # it changes something, so it is carried through even if its client leaves
    needs_settings: bool  # it is refused while the settings file is broken


_operations: dict[type[Request], Operation] = {}


def handles(
    request: type[Request], *, changes: bool = False, needs_settings: bool = True
) -> Callable[[Handler], Handler]:
    """Register the decorated function as the one handler of a type of request.

    A coroutine gives one reply, and an async generator a stream of them. Pass `needs_settings=False` for
    whatever concerns a run under way, which a broken settings file must not put out of reach.
    """

    def register(handler: Handler) -> Handler:
        _operations[request] = Operation(handler, changes, needs_settings)
        return handler

    return register


@cache
def operations() -> dict[type[Request], Operation]:
    """Import every module of handlers, and return the operation for each type of request."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return _operations
