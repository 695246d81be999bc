"""The request handlers, a module for each subject."""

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
    handle: AnyHandler
    changes: bool  # it is carried through even if its client leaves
    needs_settings: bool  # a broken settings file must not stand between anyone and a run under way


_registered: dict[type[Request], Operation] = {}


def handles(
    request: type[Request], *, changes: bool = False, needs_settings: bool = True
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _registered[request] = Operation(handler, changes, needs_settings)
        return handler

    return register


@cache
def operations() -> dict[type[Request], Operation]:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return _registered
