"""A process on this machine, behind three pipes."""

import asyncio
import fcntl
import os
import struct
import termios
from collections.abc import Callable, Sequence

from runwatch.core.hosts.base import Process
from runwatch.core.hosts.inbox import Inbox
from runwatch.core.hosts.local.children import Child
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.output import Stream

READ_SIZE = 64 << 10  # what a pipe holds
# As with Docker, a daemon that inherited the pipes keeps the output open only this long.
LINGER_SECONDS = 2


class LocalProcess(Process):
    def __init__(self, start: Callable[[Sequence[int]], Child]) -> None:
        self._loop = asyncio.get_running_loop()
        ours: list[int] = []
        theirs: list[int] = []
        try:
            for number in range(3):
                reading, writing = os.pipe()
                ours.append(reading if number else writing)
                theirs.append(writing if number else reading)
                os.set_blocking(ours[-1], False)
            self._child = start(theirs)
        except BaseException:
            theirs += ours
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self._stdin: int | None = ours[0]
        self._outputs = {ours[1]: Stream.STDOUT, ours[2]: Stream.STDERR}
        self._writing = asyncio.Lock()
        self._writable = asyncio.Event()
        self._inbox = Inbox(self._hold)
        self._hold(False)
        self._child.exit.add_done_callback(self._on_exit)

    async def confirm_started(self) -> None:
        """A failure to start was raised by the constructor."""

    async def read(self) -> tuple[Stream, bytes] | None:
        return await self._inbox.take()

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        async with self._writing:
            while self._stdin is not None:
                try:
                    rest = rest[os.write(self._stdin, rest) :]
                except BlockingIOError:
                    self._writable.clear()
                    self._loop.add_writer(self._stdin, self._on_writable)
                    await self._writable.wait()
                except BrokenPipeError:
                    self._end_stdin()
                else:
                    if not rest:
                        return
        raise HostUnreachable("the process on 'local' takes no more input")

    async def close_stdin(self) -> None:
        async with self._writing:
            self._end_stdin()

    async def exit_code(self) -> int | None:
        return await asyncio.shield(self._child.exit)

    def close(self) -> None:
        self._end_stdin()
        for descriptor in list(self._outputs):
            self._end_output(descriptor)
        self._inbox.discard()

    def _hold(self, held: bool) -> None:
        for descriptor in self._outputs:
            if held:
                self._loop.remove_reader(descriptor)
            else:
                self._loop.add_reader(descriptor, self._on_readable, descriptor)

    def _on_readable(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, READ_SIZE)
        except BlockingIOError:
            return
        if data:
            self._inbox.put(self._outputs[descriptor], data)
        else:
            self._end_output(descriptor)

    def _on_writable(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin)
        self._writable.set()

    def _on_exit(self, _: object) -> None:
        self._end_stdin()
        if self._outputs:
            self._loop.call_later(LINGER_SECONDS, self._stop_lingering)

    def _stop_lingering(self) -> None:
        for descriptor, stream in list(self._outputs.items()):
            (unread,) = struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
            if unread:
                self._inbox.put(stream, os.read(descriptor, unread))
            self._end_output(descriptor)

    def _end_stdin(self) -> None:
        if self._stdin is not None:
            self._on_writable()
            os.close(self._stdin)
            self._stdin = None

    def _end_output(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        os.close(descriptor)
        del self._outputs[descriptor]
        if not self._outputs:
            self._inbox.end()
