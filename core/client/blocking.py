"""The blocking client. One thread uses one client."""

import os
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable
from itertools import chain
from typing import Any, Self

from runwatch.core import wire
from runwatch.core.client.connection import (
    Disconnected,
    Retries,
    connect,
    receive,
    request_frame,
    send,
    supervisor_alive,
    with_start_key,
)
from runwatch.core.model.errors import Conflict, InvalidInput, SupervisorUnavailable
from runwatch.core.model.request import Call, Feed, Reply, Request
from runwatch.core.model.runs import WriteInput
from runwatch.core.paths import Paths

PIPELINED_BYTES = 4096


class SupervisorClient:
    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        via: str = "python",
        start: bool = True,
        token: str | None = None,
    ) -> None:
        self.paths = Paths.find(home)
        self._via = via
        self._start = start
        self.token = token  # None: that of RUNWATCH_TOKEN, if any
        self._idle: socket.socket | None = None

    def open(self) -> None:
        """Connects now, where the first request would."""
        self._keep(self._take())

    def call(self, request: Call[Reply]) -> Reply:
        replies: list[Reply] = list(self._exchange(with_start_key(request)))
        return replies[0]

    def stream(self, request: Feed[Reply]) -> Generator[Reply, None, None]:
        return self._exchange(with_start_key(request))

    def twin(self, *, start: bool = True) -> "SupervisorClient":
        """For another thread: the same supervisor, and the same principal."""
        twin = SupervisorClient(
            self.paths.state_dir, via=self._via, start=start and self._start, token=self.token
        )
        twin.paths = self.paths
        return twin

    def write_input(self, run: str, chunks: Iterable[bytes]) -> None:
        """Sends a run its stdin, and then the end of it. Chunks of up to 1 MiB are the fastest."""
        with self.twin() as writer:
            try:
                pipelining, wanted = True, writer.call(WriteInput(run, 0, pipelined=True))
            except InvalidInput:  # from an older supervisor; any other cause is raised again
                pipelining, wanted = False, writer.call(WriteInput(run, 0))
            if wanted is False:
                return
            kept: deque[WriteInput] = deque()  # until confirmed, as a restart of the supervisor loses those
            offset = 0
            for chunk in chain(chunks, [None]):
                data = chunk or b""
                # A small piece by itself may be a question whose answer is awaited, so it is seen to arrive.
                pipelined = pipelining and (len(data) >= PIPELINED_BYTES or bool(kept))
                kept.append(WriteInput(run, offset, data, end=chunk is None, pipelined=pipelined))
                offset += len(data)
                if not writer._deliver(kept):
                    return

    def _deliver(self, kept: deque[WriteInput]) -> bool:
        """Sends the newest piece, after any that were lost. Returns false if the command takes no more."""
        due = deque([kept[-1]])
        while due:
            piece = due.popleft()
            if (reply := self.call(piece)) is False:
                return False
            if reply is not True and reply.resume_at < piece.offset:
                if reply.resume_at < kept[0].offset:
                    raise Conflict(f"run {piece.run} has lost some of its stdin; cancel it")
                due = deque(one for one in kept if one.offset + len(one.data) >= reply.resume_at)
        confirmed = piece.offset + len(piece.data) if isinstance(reply, bool) else reply.confirmed
        while kept and kept[0].offset + len(kept[0].data) <= confirmed:
            kept.popleft()
        return True

    def stop_supervisor(self) -> bool:
        """Returns once its process has ended: false if none was running."""
        from runwatch.core.model.supervisor import GetStatus, StopSupervisor

        start, self._start = self._start, False
        try:
            pid = self.call(GetStatus()).pid
            self.call(StopSupervisor())
        except SupervisorUnavailable:
            return False
        finally:
            self._start = start
            self.close()
        # A follower may start the next one at once, so the lock alone does not tell.
        while supervisor_alive(self.paths) and self.paths.supervisor_lock.read_text().strip() == str(pid):
            time.sleep(0.01)
        return True

    def close(self) -> None:
        if self._idle:
            self._idle.close()
            self._idle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self, request: Request) -> Generator[Any, None, None]:
        decoder = wire.reply_decoder(type(request))
        breaks = Retries()
        while True:
            connection = self._take(fresh=not request.repeatable)
            try:
                send(connection, request_frame(request))
                kind, body = receive(connection)
                while kind is wire.Kind.REPLY and isinstance(request, Feed):
                    reply = decoder.decode(body)
                    request = request.resumed(reply)
                    yield reply
                    kind, body = receive(connection)
                break
            except BaseException as error:
                connection.close()
                if not isinstance(error, Disconnected):
                    raise
                time.sleep(breaks.pause_after(request))
        self._keep(connection)
        if kind is wire.Kind.ERROR:
            raise wire.decode_error(body)
        if kind is wire.Kind.REPLY:
            yield decoder.decode(body)

    def _take(self, *, fresh: bool = False) -> socket.socket:
        if fresh:
            self.close()
        connection, self._idle = self._idle, None
        return connection or connect(self.paths, self._via, start=self._start, token=self.token)

    def _keep(self, connection: socket.socket) -> None:
        self.close()
        self._idle = connection


def start_without_signals(thread: threading.Thread) -> None:
    """Only the main thread runs handlers, and a signal that another one takes does not wake it."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()  # it inherits the mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
