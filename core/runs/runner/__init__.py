"""The runner: the shell script that a run's target is fed."""

from functools import cache
from pathlib import Path

PARTS = ("shell", "keep", "launch", "pump", "send", "stop", "input", "sweep")


@cache
def script() -> bytes:
    """Without comments and indents: some shells read their input a byte at a time."""
    text = "".join((Path(__file__).parent / f"{part}.sh").read_text() for part in PARTS)
    lines = (line.strip() for line in text.splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#")).encode()
