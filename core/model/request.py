"""What all requests have in common. A `Call` has one reply; a `Feed` has a stream of them."""

from typing import Any, ClassVar, Generic, TypeVar

from msgspec import Struct

Reply = TypeVar("Reply")


class Request(Struct, frozen=True, tag=True, omit_defaults=True, forbid_unknown_fields=True):
    repeatable: ClassVar[bool] = True  # safe to send again when the reply never came


class Call(Request, Generic[Reply], frozen=True):
    pass


class Feed(Request, Generic[Reply], frozen=True):
    def resumed(self, last: Reply) -> "Feed[Reply]":
        """The request that carries on after `last`, should the supervisor restart."""
        return self


def reply_type(request: type[Request]) -> Any:
    return request.__orig_bases__[0].__args__[0]  # type: ignore[attr-defined]
