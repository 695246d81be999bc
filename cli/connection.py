"""The command line's way to the supervisor."""

import os

from runwatch.core.client.blocking import Client


def connect(home: os.PathLike[str] | None = None, *, start: bool = True) -> Client:
    return Client(home, via="cli", start=start)
