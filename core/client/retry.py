"""What both clients do to ride through a restart of the supervisor."""

import os
import time
from typing import TypeVar

from msgspec.structs import replace

from runwatch.core import wire
from runwatch.core.model.errors import SupervisorUnavailable, TooLarge
from runwatch.core.model.request import Request
from runwatch.core.model.runs import Launch

R = TypeVar("R", bound=Request)

MOST_QUICK_BREAKS = 8
QUICK_SECONDS = 2


def keyed(request: R) -> R:
    """Gives a start a key of its own, so that sending it twice starts one run."""
    if isinstance(launch := getattr(request, "launch", None), Launch) and launch.key is None:
        return replace(request, launch=replace(launch, key=os.urandom(16).hex()))
    return request


def request_frame(request: Request) -> bytearray:
    frame = wire.encode(wire.Kind.REQUEST, request)
    if len(frame) > wire.LARGEST_REQUEST:
        raise TooLarge("the request is over the limit of 16 MiB; send large input on stdin")
    return frame


class Breaks:
    """Counts the breaks of one request, to give up on a supervisor that keeps dying."""

    def __init__(self) -> None:
        self._quick = 0
        self._last = 0.0

    def pause_after(self, request: Request) -> float:
        now = time.monotonic()
        self._quick = self._quick + 1 if now - self._last < QUICK_SECONDS else 0
        self._last = now
        if not request.repeatable or self._quick >= MOST_QUICK_BREAKS:
            raise SupervisorUnavailable(
                "the supervisor stopped before it answered; check whether the request took effect, "
                "and see supervisor.log in the state folder"
            )
        return 0.02 * self._quick
