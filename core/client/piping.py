"""Hands large files to the supervisor through an upload's pipe, by reference to the kernel's own pages.

It is only a shortcut. At any trouble the pipe is closed, and the rest is read and sent as pieces, which
meet the same trouble and can name it.
"""

import fcntl
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

PIPE_CAPACITY = 1 << 20  # the most that Linux grants by default


class Bulk(NamedTuple):
    """So many bytes from the start of a regular file. Whoever takes some moves its position past them."""

    file: BinaryIO
    size: int


def can_pipe() -> bool:
    """Not in a program that a broken pipe would end, since a failed upload breaks it."""
    return hasattr(os, "splice") and signal.getsignal(signal.SIGPIPE) == signal.SIG_IGN


class Spout:
    """The client's end of the pipe, opened when it is first needed."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._descriptors = ExitStack()
        self._is_open = False

    def ready(self) -> bool:
        if self._path and not self._is_open:
            try:
                self._open(self._path)
            except OSError:
                self.close()
        return self._is_open

    def pour(self, bulk: Bulk) -> Iterator[int]:
        """Each count of bytes that has gone."""
        done = 0
        with suppress(OSError):
            while done < bulk.size:
                # A slow disk holds the lock of the pipe that it fills, so that is never the supervisor's.
                held = _splice(bulk.file.fileno(), self._near_in, min(bulk.size - done, PIPE_CAPACITY), done)
                if not held:
                    break
                while held:
                    count = _splice(self._near_out, self._far, held)
                    held, done = held - count, done + count
                    yield count
        if done < bulk.size:
            self.close()
        if done:
            bulk.file.seek(done)

    def close(self) -> None:
        self._path, self._is_open = None, False
        self._descriptors.close()

    def _open(self, path: Path) -> None:
        self._far = os.open(path, os.O_WRONLY | os.O_NONBLOCK)  # which fails if nobody reads it
        self._descriptors.callback(os.close, self._far)
        os.set_blocking(self._far, True)
        self._near_out, self._near_in = os.pipe()
        for end in (self._near_out, self._near_in):
            self._descriptors.callback(os.close, end)
        if sys.platform == "linux":
            for end in (self._far, self._near_in):  # a smaller one would be slower than pieces
                fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, PIPE_CAPACITY)
        self._is_open = True


def _splice(source: int, sink: int, most: int, offset: int | None = None) -> int:
    if sys.platform == "linux":
        return os.splice(source, sink, most, offset)
    raise OSError("only Linux can splice")
