"""Makes what was written survive a loss of power."""

import fcntl
import os
import sys


def sync(descriptor: int, *, data_only: bool = False) -> None:
    """Wait until a file is on the disk. With `data_only`, its times may lag behind."""
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError:  # a network share lacks it, and fsync meets any real fault again
            os.fsync(descriptor)
    elif data_only:
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)
