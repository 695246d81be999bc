"""SSH channels, as links to an engine."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

import asyncssh

from runwatch.core.hosts.docker.link import Link
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostUnreachable

MOST_TEXT = 64 << 10


class Carrier(NamedTuple):
    """The server's command that carries a link, where no socket is forwarded."""

    program: str
    advice: str  # for when it fails
    on_answer: Callable[[], None]


class Channel(asyncssh.SSHClientSession[bytes], asyncssh.SSHUNIXSession[bytes]):
    """A forwarded socket, or the standard streams of a carrier."""

    def __init__(self, host: str, release: Callable[[], None], carrier: Carrier | None = None) -> None:
        self.link = Link(host)
        self._host, self._release, self._carrier = host, release, carrier
        self._complaint = b""
        self._status: int | None = None

    def connection_made(self, chan: Any) -> None:
        self.link.connection_made(chan)

    def data_received(self, data: bytes, datatype: int | None) -> None:
        if datatype is not None:
            self._complaint = (self._complaint + data)[-1000:]
            return
        if self._carrier and not self.link.received:
            self._carrier.on_answer()
        self.link.data_received(data)

    def eof_received(self) -> bool:
        if self.link.received or not self._carrier:  # else wait for the command's status
            self.link.close()
        return True

    def exit_status_received(self, status: int) -> None:
        self._status = status

    def connection_lost(self, exc: Exception | None) -> None:
        self._release()
        if self._status == 127 and not self.link.received:
            exc = HostUnreachable(
                f"'{self._host}' can't forward the engine's socket, and has no `docker` command or `podman`;"
                " start the engine and set AllowStreamLocalForwarding there, or install one of them"
            )
        elif self._carrier and self._status and not self.link.received:
            last_line = self._complaint.strip().rpartition(b"\nError: ")[
                2
            ]  # Podman's own advice is for macOS
            exc = HostUnreachable(
                f"`{self._carrier.program}` fails on '{self._host}':"
                f" {one_line(last_line) or f'exit {self._status}'}; {self._carrier.advice}"
            )
        self.link.connection_lost(exc)

    def pause_writing(self) -> None:
        self.link.pause_writing()

    def resume_writing(self) -> None:
        self.link.resume_writing()


class Script(asyncssh.SSHClientSession[bytes]):
    """A session that is fed a script, and whose output is kept."""

    def __init__(self, text: str, release: Callable[[], None]) -> None:
        self._text, self._release = text, release
        self._output = b""
        self._closed = asyncio.Event()

    async def output(self) -> str:
        try:
            await self._closed.wait()
        finally:
            self._channel.abort()
        return self._output.decode(errors="replace")

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan

    def session_started(self) -> None:
        self._channel.write(self._text.encode())
        self._channel.write_eof()

    def data_received(self, data: bytes, datatype: int | None) -> None:
        if datatype is None:
            self._output = (self._output + data)[-MOST_TEXT:]

    def connection_lost(self, exc: Exception | None) -> None:
        self._release()
        self._closed.set()
