"""An SSH connection that a master process of the user's own `ssh` holds.

Sessions and forwardings are requested over the master's control socket, as OpenSSH's PROTOCOL.mux describes.
`ssh -S` would do the same, but with a process for each stream, and would report a refusal only as text.

A master that dies ends its streams as if they were complete. So an end is believed only if the master still
answers.
"""

import asyncio
import os
import secrets
import socket
import struct
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

from runwatch.core.hosts.base import Duplex, SocketDuplex
from runwatch.core.hosts.docker.link import Link, SocketLink, read_remaining
from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.ssh.connection import ChannelRefused, Connection, Session
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.paths import socket_address

MUX_VERSION = 4
HELLO_SECONDS = 5
NO_ESCAPE = 0xFFFFFFFF
LOCAL_FORWARD, UNIX_PORT = 1, 0xFFFFFFFE

ENDED = "`ssh` lost its connection"
CLOSING_SECONDS = 2
HOLD_SECONDS = 1
Destination = tuple[str, int]  # an address and a port, or a socket's path and UNIX_PORT


class MuxMessage(IntEnum):
    """The kinds of message on a control socket."""

    HELLO = 0x00000001
    NEW_SESSION = 0x10000002
    ALIVE_CHECK = 0x10000004
    TERMINATE = 0x10000005
    OPEN_FORWARD = 0x10000006
    CLOSE_FORWARD = 0x10000007
    NEW_STDIO_FORWARD = 0x10000008
    PERMISSION_DENIED = 0x80000002
    FAILURE = 0x80000003
    EXIT_STATUS = 0x80000004


class ControlClient:
    """A connection to a master's control socket. A stream opened through it lasts until it is closed.

    Its methods raise OSError if the master has gone.
    """

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def open(cls, path: str) -> Self:
        """Connect to a control socket, and exchange greetings."""
        control = cls()
        try:
            async with asyncio.timeout(HELLO_SECONDS):
                with socket_address(path) as address:
                    await control._loop.sock_connect(control._socket, address)
                if (await control._receive())[:8] != _pack(MuxMessage.HELLO, MUX_VERSION):
                    raise ConnectionError("its control socket speaks another protocol")
            control._send(MuxMessage.HELLO, MUX_VERSION)
        except BaseException:
            control.close()
            raise
        return control

    async def request(
        self, kind: MuxMessage, *fields: int | str, streams: Sequence[socket.socket] = ()
    ) -> bytes:
        """Send a request with any streams, and return the reply's fields. Raises ChannelRefused."""
        self._send(kind, 0, *fields)
        for stream in streams:  # at once, as the master does nothing else until it has them
            socket.send_fds(self._socket, [b"\0"], [stream.fileno()])
        reply = await self._receive()
        if _number(reply) in (MuxMessage.PERMISSION_DENIED, MuxMessage.FAILURE):
            raise ChannelRefused(reply[12:].decode(errors="replace"))
        return reply[8:]

    async def master_pid(self) -> int:
        return _number(await self.request(MuxMessage.ALIVE_CHECK))

    async def start_session(self, command: str, streams: Sequence[socket.socket]) -> None:
        """Start a command on three streams, with no terminal, X11, agent or subsystem."""
        await self.request(MuxMessage.NEW_SESSION, "", 0, 0, 0, 0, NO_ESCAPE, "", command, streams=streams)

    async def wait_closed(self) -> int | None:
        """Wait until the master ends the connection, and return any exit status that it has sent."""
        status = None
        with suppress(OSError):
            while True:
                if _number(message := await self._receive()) == MuxMessage.EXIT_STATUS:
                    status = _number(message[8:])
        return status

    def close(self) -> None:
        self._socket.close()

    def _send(self, *fields: int | str) -> None:
        body = _pack(*fields)
        self._socket.sendall(_pack(len(body)) + body)

    async def _receive(self) -> bytes:
        return await self._read(_number(await self._read(4)))

    async def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await self._loop.sock_recv(self._socket, min(size - len(data), 1 << 16))):
                raise ConnectionResetError("`ssh` has ended")
            data += more
        return data


class OpensshConnection(Connection):
    """A master's connection. With `stays`, the master goes on running after `close`."""

    is_direct = False

    def __init__(self, host: str, user: str, path: str, pid: int, folder: Path, *, stays: bool) -> None:
        super().__init__(host, user)
        self.path, self._pid, self._folder, self._stays = path, pid, folder, stays
        self._forwards: dict[Destination, Path] = {}
        self._forwarding = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._streams: WeakSet[Link | _Port] = WeakSet()
        self._holding: asyncio.Task[None] | None = None

    @classmethod
    async def find(cls, host: str, user: str, path: str, folder: Path, *, stays: bool) -> Self:
        """Return the master at a control socket, or raise OSError. Forwarded sockets will be in `folder`."""
        with closing(await ControlClient.open(path)) as control:
            return cls(host, user, path, await control.master_pid(), folder, stays=stays)

    async def is_open(self) -> bool:
        try:
            with closing(await ControlClient.open(self.path)) as control:
                return await control.master_pid() == self._pid
        except OSError:
            return False

    async def start_session(self, command: str, session: Session) -> None:
        async with self._new_streams(3) as (control, ours, theirs):
            await control.start_session(command, theirs)
            streams = _SessionTransport(session, lambda: self._confirm_end(session, session.eof_received))
            await streams.connect(*ours)
        streams.waiter = self._start(self._wait_for_session(session, streams, control))
        streams.waiter.add_done_callback(lambda _: control.close())
        self._hold_for(session)
        streams.resume_reading()

    async def open_socket(self, path: str) -> Link:
        link = _ForwardedLink(self.host, self._confirm_end)
        async with self._forwarded((path, UNIX_PORT)) as here:
            await asyncio.get_running_loop().create_unix_connection(lambda: link, here)
        self._hold_for(link)
        return link

    async def open_port(self, address: str, port: int) -> Duplex:
        # Only this request says whether the server could connect, but its two directions end together.
        try:
            async with self._new_streams(2) as (control, ours, theirs):
                await control.request(MuxMessage.NEW_STDIO_FORWARD, "", address, port, streams=theirs)
        except ChannelRefused:  # the master does not pass on why
            raise ConnectionRefusedError from None
        control.close()
        for end in ours:
            end.close()
        async with self._forwarded((address, port)) as here:
            stream = _Port(self, *await asyncio.open_unix_connection(here))
        self._hold_for(stream)
        return stream

    async def close(self) -> None:
        await self._disconnect(terminate=not self._stays)

    async def terminate(self) -> None:
        """End the master, even one that a person signed in to."""
        await self._disconnect(terminate=True)

    async def _disconnect(self, *, terminate: bool) -> None:
        """Remove our forwardings from the master, and end it too if asked."""
        forwards, self._forwards = self._forwards, {}
        with suppress(OSError, ChannelRefused):
            async with asyncio.timeout(CLOSING_SECONDS):
                with closing(await ControlClient.open(self.path)) as control:
                    for there, here in forwards.items():
                        await control.request(MuxMessage.CLOSE_FORWARD, *_forwarding(here, there))
                    if terminate:
                        await control.request(MuxMessage.TERMINATE)
                        await control.wait_closed()
        for here in forwards.values():
            here.unlink(missing_ok=True)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @asynccontextmanager
    async def _forwarded(self, there: Destination) -> AsyncIterator[str]:
        """Yield the path of a local socket that the master forwards to a destination."""
        try:
            async with self._forwarding:
                if not (there in self._forwards and self._forwards[there].exists()):
                    here = self._folder / f"forward-{secrets.token_hex(4)}"
                    with closing(await ControlClient.open(self.path)) as control:
                        await control.request(MuxMessage.OPEN_FORWARD, *_forwarding(here, there))
                    self._forwards[there] = here
            yield str(self._forwards[there])
        except ChannelRefused:
            raise HostFailed(
                f"`ssh` would not listen in {self._folder}; check that folder, and allow it if `ssh` asks"
            ) from None
        except (OSError, KeyError):
            raise self.broken(ENDED) from None

    @asynccontextmanager
    async def _new_streams(
        self, count: int
    ) -> AsyncIterator[tuple[ControlClient, tuple[socket.socket, ...], tuple[socket.socket, ...]]]:
        """Yield a control connection, our ends of `count` streams, and the ends to hand to the master.

        If the block fails, all of them are closed.
        """
        try:
            with ExitStack() as undo, ExitStack() as handed_over:
                control = undo.enter_context(closing(await ControlClient.open(self.path)))
                ours, theirs = zip(*(socket.socketpair() for _ in range(count)), strict=True)
                for our_end, their_end in zip(ours, theirs, strict=True):
                    undo.enter_context(our_end)
                    handed_over.enter_context(their_end)
                yield control, ours, theirs
                undo.pop_all()
        except OSError as error:
            raise self.broken(ENDED if not await self.is_open() else cause(error)) from None

    async def _wait_for_session(
        self, session: Session, streams: "_SessionTransport", control: ControlClient
    ) -> None:
        """Wait for a session's exit status and the rest of its output, and then close it."""
        error: HostUnreachable | None = self.broken("it was closed")
        try:
            session.status = await control.wait_closed()
            # The status comes at once, and the master may die before it has written all of the output.
            await streams.wait_read()
            error = None if await self.is_open() else self.broken(ENDED)
        finally:
            session.connection_lost(error)

    def _hold_for(self, stream: "Link | _Port") -> None:
        """Keep the master alive until a stream is closed, as a user's own may exit when it has none."""

        async def hold() -> None:
            with suppress(OSError), closing(await ControlClient.open(self.path)):
                while not all(stream.closed for stream in self._streams):
                    await asyncio.sleep(HOLD_SECONDS)

        self._streams.add(stream)
        if self._stays and (not self._holding or self._holding.done()):
            self._holding = self._start(hold())

    def _confirm_end(self, link: Link, on_end: Callable[[], object]) -> None:
        """Pass on the end of a link's input, unless it came because the master has died."""

        async def confirm() -> None:
            whole = False
            try:
                whole = await self.is_open()
            finally:
                if whole:
                    on_end()
                else:
                    link.close(self.broken(ENDED))

        if not link.closed:
            self._start(confirm())

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a task that `close` will cancel."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _forwarding(here: Path, there: Destination) -> tuple[int | str, ...]:
    """Return the fields of a request to open or close a forwarding."""
    return LOCAL_FORWARD, str(here), UNIX_PORT, *there


def _pack(*fields: int | str) -> bytes:
    """Encode numbers as four bytes, and strings after their length."""
    encoded = (os.fsencode(field) if isinstance(field, str) else field for field in fields)
    return b"".join(
        struct.pack(">I", one) if isinstance(one, int) else struct.pack(">I", len(one)) + one
        for one in encoded
    )


def _number(data: bytes) -> int:
    return int.from_bytes(data[:4])


class _ForwardedLink(SocketLink):
    """A link through a forwarded socket, whose end counts only if the master is still alive."""

    def __init__(self, host: str, confirm_end: Callable[[Link, Callable[[], object]], None]) -> None:
        super().__init__(host)
        self._confirm_end = confirm_end

    def eof_received(self) -> bool:
        self._confirm_end(self, self.close)
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed:
            read_remaining(self._socket, self.data_received)
            self._confirm_end(self, self.close)


class _SessionTransport(asyncio.Protocol):
    """Joins a session's three sockets into the one transport that its link expects.

    It is also the protocol of the socket for stdin.
    """

    waiter: asyncio.Task[None] | None = None

    def __init__(self, session: Session, on_eof: Callable[[], object]) -> None:
        self._session = session
        self._outputs = [
            _Output(session.data_received, on_eof),
            _Output(session.stderr_received),
        ]

    async def connect(self, *sockets: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            for protocol, one in zip([self, *self._outputs], sockets, strict=True):
                await loop.create_unix_connection(lambda: protocol, sock=one)  # noqa: B023
        except BaseException:
            self.abort()
            raise

    def connection_made(self, transport: Any) -> None:
        self.stdin: asyncio.Transport = transport
        self._session.connection_made(self)

    def pause_writing(self) -> None:
        self._session.pause_writing()

    def resume_writing(self) -> None:
        self._session.resume_writing()

    def set_write_buffer_limits(self, high: int, low: int) -> None:
        self.stdin.set_write_buffer_limits(high, low)

    def write(self, data: bytes) -> None:
        if self.stdin.is_closing():
            raise BrokenPipeError("its input was closed")
        self.stdin.write(data)

    def write_eof(self) -> None:
        self.stdin.write_eof()

    def pause_reading(self) -> None:
        for output in self._outputs:
            output.transport.pause_reading()

    def resume_reading(self) -> None:
        for output in self._outputs:
            output.transport.resume_reading()

    async def wait_read(self) -> None:
        for output in self._outputs:
            await output.ended.wait()

    def abort(self) -> None:
        for transport in (
            getattr(self, "stdin", None),
            *(getattr(o, "transport", None) for o in self._outputs),
        ):
            if transport:
                transport.abort()
        if self.waiter and self.waiter is not asyncio.current_task():
            self.waiter.cancel()


class _Output(asyncio.Protocol):
    """The protocol of a session's stdout or stderr."""

    def __init__(self, on_data: Callable[[bytes], None], on_end: Callable[[], object] = lambda: None) -> None:
        self._on_data, self._on_end = on_data, on_end
        self.ended = asyncio.Event()

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport
        transport.pause_reading()  # until the session has all of its parts

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()
        self._on_end()


class _Port(SocketDuplex):
    """A forwarded TCP connection, whose end counts only if the master is still alive."""

    def __init__(
        self, connection: Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        super().__init__(reader, writer)
        self._connection, self.closed = connection, False

    async def close(self) -> None:
        self.closed = True
        await super().close()

    async def read(self) -> bytes:
        if not (data := await super().read()) and not await self._connection.is_open():
            raise self._connection.broken(ENDED)
        return data
