"""The timestamps that engines and nodes put before each line of a container's output."""

import re
import time
from datetime import datetime
from functools import lru_cache

from runwatch.core.hosts.base import Printed
from runwatch.core.model.output import Stream

STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
SECOND = 10**9


class Stamps:
    def __init__(self) -> None:
        self.time_ns = time.time_ns()

    def read(self, stream: Stream, message: bytes) -> Printed:
        """One that has none has the time of the one before."""
        if stamp := STAMP.match(message):
            second, fraction, zone = stamp.groups(b"")
            if (epoch := _epoch(second + zone)) is not None:
                self.time_ns = epoch * SECOND + int(fraction.ljust(9, b"0"))
                message = message[stamp.end() :]
        return Printed(self.time_ns, stream, message)


@lru_cache(maxsize=8)
def _epoch(second: bytes) -> int | None:
    try:
        return max(0, int(datetime.fromisoformat(second.decode()).timestamp()))
    except ValueError:
        return None
