"""The named pipe of an upload, through which a client on this machine sends the contents of large files."""

import asyncio
import fcntl
import os
import shutil
import sys
import termios
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager

from runwatch.core.hosts.base import Process
from runwatch.core.paths import Paths


class Pipe:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def pass_on(self, size: int, process: Process) -> AsyncIterator[int]:
        """Each count of bytes that has gone. They add up to less only if the client closes its end."""
        while size > 0 and (count := min(size, await self._held())):
            await process.pour(self._descriptor, count)
            size -= count
            yield count

    async def _held(self) -> int:
        """Waits for some bytes, or for the end."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._descriptor, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._descriptor)
        return int.from_bytes(fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)


@contextmanager
def named_pipe(paths: Paths, name: str) -> Iterator[Pipe | None]:
    """None where one can't be made, as on a full disk. The upload then does without."""
    path, pipe = paths.pipes_dir / name, None
    with ExitStack() as made:
        try:
            paths.pipes_dir.mkdir(mode=0o700, exist_ok=True)
            os.mkfifo(path, 0o600)
            made.callback(path.unlink, missing_ok=True)
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            made.close()
        else:
            made.callback(os.close, descriptor)
            pipe = Pipe(descriptor)
        yield pipe


def sweep(paths: Paths) -> None:
    """Removes what a supervisor that was killed has left. No upload may be under way."""
    shutil.rmtree(paths.pipes_dir, ignore_errors=True)
