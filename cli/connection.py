"""The command line's way to the supervisor."""

from pathlib import Path

from runwatch.core.client.blocking import Client


def connect(home: Path | None = None, *, start: bool = True) -> Client:
    return Client(home, via="cli", start=start)
