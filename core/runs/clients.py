"""Knows a client's process again after the connection to it has gone."""

import os
from pathlib import Path


def identify(pid: int) -> str | None:
    """None once it has ended. Its start time, where there is a /proc, rules out a reused id."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        if pid <= 0 or Path("/proc/self").exists():
            return None
    else:
        return None if state == b"Z" else f"{pid}:{int(fields[18])}"
    try:
        os.kill(pid, 0)
    except OSError:
        return None
    return f"{pid}:"


def is_alive(identity: str | None) -> bool:
    return identity is not None and identify(int(identity.partition(":")[0])) == identity
