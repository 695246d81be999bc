"""Tells whether a file has changed, for the supervisor and for the SDK's process."""

import os


def file_state(path: str) -> str:
    """Return a text that changes when the file does; an empty one where no file can be seen."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
