"""What a container's first process printed, as the engine keeps it."""

import re
from collections.abc import AsyncGenerator
from contextlib import closing

from runwatch.core.hosts.base import Printed
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.containers import Inspected
from runwatch.core.hosts.docker.frames import HEADER_SIZE, STREAMS
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.stamps import SECOND, STAMP, Stamps
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.output import Stream

LONGEST_STAMP = 36
ENGINE_ERROR = 3


async def read_logs(
    api: Api, container: Inspected, lines: int | None, since_ns: int | None, follow: bool
) -> AsyncGenerator[list[Printed]]:
    body = await api.stream(logs_path(container, lines, since_ns, follow))
    if isinstance(body, Response):
        raise_unless_gone(api, container, body, driver="local")
        return
    with closing(body):
        messages = Messages(framed=not container.config.tty)
        yield []
        while chunks := await body.read():
            if printed := messages.parse(chunks):
                yield printed


def logs_path(container: Inspected, lines: int | None, since_ns: int | None, follow: bool) -> str:
    query = f"stdout=1&stderr=1&timestamps=1&follow={follow:d}&tail={'all' if lines is None else lines}"
    if since_ns:
        query += f"&since={since_ns // SECOND}.{since_ns % SECOND:09}"
    return f"/containers/{container.id}/logs?{query}"


def raise_unless_gone(api: Api, container: Inspected, refusal: Response, *, driver: str) -> None:
    """`driver` is one whose output this engine can read."""
    if refusal.status in (404, 409):  # it has been removed, or is about to be
        return
    if refusal.status == 501 or re.search("does not support reading|cannot read logs", refusal.message):
        raise Unsupported(
            f"the logging driver of {one_line(container.name.removeprefix('/'))}"
            f" ('{one_line(container.host_config.log_config.type)}') keeps nothing that can be read;"
            f" look where it sends the output, or create the container with --log-driver {driver}"
        )
    raise api.refusal(refusal)


class Messages:
    """Each is a timestamp and then a line, or a part of a long one."""

    def __init__(self, *, framed: bool) -> None:
        self.parse = self._from_frames if framed else self._from_terminal
        self._rest = b""
        self._stamps = Stamps()
        self._at_line_start = True

    def _from_frames(self, chunks: list[bytes]) -> list[Printed]:
        data, position, printed = b"".join([self._rest, *chunks]), 0, []
        while (start := position + HEADER_SIZE) <= len(data):
            kind, end = data[position], start + int.from_bytes(data[position + 4 : start])
            if kind > ENGINE_ERROR:
                raise HostFailed("the engine's output is garbled; check any proxy in front of it")
            if end > len(data):
                break
            if kind == ENGINE_ERROR:
                complaint = f"the engine can't read on: {one_line(data[start:end])}"
                printed.append(Printed(self._stamps.time_ns, Stream.SYSTEM, f"{complaint}\n".encode()))
            else:
                printed.append(self._stamps.read(STREAMS[kind], data[start:end]))
            position = end
        self._rest = data[position:]
        return printed

    def _from_terminal(self, chunks: list[bytes]) -> list[Printed]:
        """With no frames, a message starts a line, or the chunk that the engine sends it in."""
        printed = []
        for chunk in chunks:
            data, self._rest = self._rest + chunk, b""
            for line in re.findall(rb"[^\n]*\n|[^\n]+", data):
                ended = line.endswith(b"\n")
                if self._at_line_start and not ended and len(line) < LONGEST_STAMP and not STAMP.match(line):
                    self._rest = line  # a proxy has cut the timestamp in two
                else:
                    printed.append(self._stamps.read(Stream.STDOUT, line))
                    self._at_line_start = ended
        return printed
