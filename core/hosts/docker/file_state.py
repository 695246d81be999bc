"""Detects a change to a file. Both config.py and its program sdk.py use this, so it imports little."""

import os


def file_state(path: str) -> str:
    """Return a text that changes when the file does, or "" if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
