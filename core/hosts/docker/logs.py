"""Reads what a container's main process has printed, as Docker and Podman keep it."""

import re
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing

from runwatch.core.hosts.base import TargetLine
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.containers import InspectedContainer
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.docker.link import HEADER_SIZE, STREAMS
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.tail import SECOND_NS, TIMESTAMP, TimestampParser
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.output import Stream

MAX_TIMESTAMP_BYTES = 36
ENGINE_ERROR = 3

MAX_PODMAN_LINES = 10**7  # Podman sets memory aside for as many as it is asked for


async def read_logs(
    api: Api, container: InspectedContainer, lines: int | None, since_ns: int | None, follow: bool
) -> AsyncGenerator[list[TargetLine]]:
    """Yield a Docker container's output in batches, as `Host.output` does."""
    body = await api.stream(_logs_path(container, lines, since_ns, follow))
    if isinstance(body, Response):
        _raise_unless_gone(api, container, body, driver="local")
        return
    with closing(body):
        messages = LogParser(framed=not container.config.tty)
        yield []
        while chunks := await body.read():
            if printed := messages.parse(chunks):
                yield printed


async def read_podman_logs(
    api: Api, container: InspectedContainer, lines: int | None, since_ns: int | None, follow: bool
) -> AsyncGenerator[list[TargetLine]]:
    """Yield a Podman container's output in batches, as `Host.output` does.

    A reader resumes from a line's time, but Podman gives one time to all lines of a second, or of a write. So
    each line is made at least a nanosecond later than the one before it in its second, and every read starts
    at the beginning of a second, so that a line always gets the same time.
    """
    start = (
        await _start_of_last(api, container, lines) if lines is not None and lines < MAX_PODMAN_LINES else 0
    )
    start = max(start, since_ns or 0)
    if lines is None or lines >= MAX_PODMAN_LINES:  # so that a refusal comes before the empty batch
        await _start_of_last(api, container, 0)
    yield []
    async with aclosing(_with_distinct_times(api, container, start, follow)) as batches:
        async for batch in batches:
            if wanted := [piece for piece in batch if piece.time_ns >= start]:
                yield wanted


def _logs_path(container: InspectedContainer, lines: int | None, since_ns: int | None, follow: bool) -> str:
    query = f"stdout=1&stderr=1&timestamps=1&follow={follow:d}&tail={'all' if lines is None else lines}"
    if since_ns:
        query += f"&since={since_ns // SECOND_NS}.{since_ns % SECOND_NS:09}"
    return f"/containers/{container.id}/logs?{query}"


def _raise_unless_gone(api: Api, container: InspectedContainer, refusal: Response, *, driver: str) -> None:
    """Raise for an error response, unless the container is gone. `driver` is a log driver to suggest."""
    if refusal.status in (404, 409):  # it has been removed, or is about to be
        return
    if refusal.status == 501 or re.search("does not support reading|cannot read logs", refusal.message):
        raise Unsupported(
            f"the logging driver of {one_line(container.name.removeprefix('/'))}"
            f" ('{one_line(container.host_config.log_config.type)}') keeps nothing that can be read;"
            f" look where it sends the output, or create the container with --log-driver {driver}"
        )
    raise api.refusal(refusal)


class LogParser:
    """Splits a log stream into lines. Each message is a timestamp, then a line or a part of a long one."""

    def __init__(self, *, framed: bool) -> None:
        self.parse = self._from_frames if framed else self._from_terminal
        self._rest = b""
        self._stamps = TimestampParser()
        self._at_line_start = True

    def _from_frames(self, chunks: list[bytes]) -> list[TargetLine]:
        data, position, printed = b"".join([self._rest, *chunks]), 0, []
        while (start := position + HEADER_SIZE) <= len(data):
            kind, end = data[position], start + int.from_bytes(data[position + 4 : start])
            if kind > ENGINE_ERROR:
                raise HostFailed("the engine's output is garbled; check any proxy in front of it")
            if end > len(data):
                break
            if kind == ENGINE_ERROR:
                problem = f"the engine can't read on: {one_line(data[start:end])}"
                printed.append(TargetLine(self._stamps.time_ns, Stream.SYSTEM, f"{problem}\n".encode()))
            else:
                printed.append(self._stamps.read(STREAMS[kind], data[start:end]))
            position = end
        self._rest = data[position:]
        return printed

    def _from_terminal(self, chunks: list[bytes]) -> list[TargetLine]:
        """Parse a stream with no frames, in which a message starts at a new line or at a new HTTP chunk."""
        printed = []
        for chunk in chunks:
            data, self._rest = self._rest + chunk, b""
            for line in re.findall(rb"[^\n]*\n|[^\n]+", data):
                ended = line.endswith(b"\n")
                if (
                    self._at_line_start
                    and not ended
                    and len(line) < MAX_TIMESTAMP_BYTES
                    and not TIMESTAMP.match(line)
                ):
                    self._rest = line  # a proxy has cut the timestamp in two
                else:
                    printed.append(self._stamps.read(Stream.STDOUT, line))
                    self._at_line_start = ended
        return printed


async def _start_of_last(api: Api, container: InspectedContainer, lines: int) -> int:
    """Return the time of the first of the last `lines` lines. For 0, return a time just after the last.

    Podman's own `tail` is used only to find the place, as it can jumble the parts of a long line.
    """
    second, later = None, 0
    async with aclosing(_read_podman(api, container, max(lines, 1), 0, False)) as batches:
        async for batch in batches:
            second = batch[0].time_ns // SECOND_NS if second is None else second
            later += sum(piece.time_ns // SECOND_NS > second and _ends_line(piece) for piece in batch)
    if second is None:
        return 0
    ends = deque([second * SECOND_NS - 1], maxlen=max(lines - later, 0) + 1)
    async with aclosing(_with_distinct_times(api, container, second * SECOND_NS, False)) as batches:
        async for batch in batches:
            ends.extend(
                piece.time_ns for piece in batch if piece.time_ns // SECOND_NS == second and _ends_line(piece)
            )
            if batch[-1].time_ns // SECOND_NS > second:
                break
    return ends[0] + 1


def _ends_line(piece: TargetLine) -> bool:
    return piece.data.endswith(b"\n")


async def _with_distinct_times(
    api: Api, container: InspectedContainer, start: int, follow: bool
) -> AsyncGenerator[list[TargetLine]]:
    """Yield Podman's lines from the second that contains `start`, each with a time of its own."""
    previous = 0
    async with aclosing(_read_podman(api, container, None, start - start % SECOND_NS, follow)) as batches:
        async for batch in batches:
            for index, piece in enumerate(batch):
                if piece.time_ns <= previous and piece.time_ns // SECOND_NS == previous // SECOND_NS:
                    # It stays in its second, or a read that starts with the next one would miss it.
                    batch[index] = piece._replace(time_ns=previous + bool((previous + 1) % SECOND_NS))
                previous = batch[index].time_ns
            yield batch


async def _read_podman(
    api: Api, container: InspectedContainer, lines: int | None, since_ns: int, follow: bool
) -> AsyncGenerator[list[TargetLine]]:
    """Yield Podman's lines as it gives them."""
    # The head of the answer comes only with the first line, which may be long in coming.
    body = await api.slow_stream("GET", _logs_path(container, lines, since_ns, follow))
    if isinstance(body, Response):
        _raise_unless_gone(api, container, body, driver="k8s-file")
        return
    with closing(body):
        messages = LogParser(framed=not container.config.tty)
        while chunks := await body.read():
            if printed := messages.parse(chunks):
                yield printed
