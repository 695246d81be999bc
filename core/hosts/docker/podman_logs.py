"""A container's output from Podman, which gives many lines one time: those of a second, or of one write.

A reader resumes from a line's time. So each line is made at least a nanosecond later than the one before it
in its second, and every read starts at the beginning of a second, in order to count alike.
"""

from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing

from runwatch.core.hosts.base import Printed
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.containers import Inspected
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.docker.logs import Messages, logs_path, raise_unless_gone
from runwatch.core.hosts.stamps import SECOND

MOST_LINES = 10**7  # Podman sets memory aside for as many as it is asked for


async def read_podman_logs(
    api: Api, container: Inspected, lines: int | None, since_ns: int | None, follow: bool
) -> AsyncGenerator[list[Printed]]:
    start = await _start_of_last(api, container, lines) if lines is not None and lines < MOST_LINES else 0
    start = max(start, since_ns or 0)
    if lines is None or lines >= MOST_LINES:  # so that a refusal comes before the empty batch
        await _start_of_last(api, container, 0)
    yield []
    async with aclosing(_numbered(api, container, start, follow)) as batches:
        async for batch in batches:
            if wanted := [piece for piece in batch if piece.time_ns >= start]:
                yield wanted


async def _start_of_last(api: Api, container: Inspected, lines: int) -> int:
    """The time of the first of the last `lines`; for none, a time just after the last.

    Podman's own last lines serve only to find the place, as it can jumble the parts of a long one.
    """
    second, later = None, 0
    async with aclosing(_read(api, container, max(lines, 1), 0, False)) as batches:
        async for batch in batches:
            second = batch[0].time_ns // SECOND if second is None else second
            later += sum(piece.time_ns // SECOND > second and _ends_line(piece) for piece in batch)
    if second is None:
        return 0
    ends = deque([second * SECOND - 1], maxlen=max(lines - later, 0) + 1)
    async with aclosing(_numbered(api, container, second * SECOND, False)) as batches:
        async for batch in batches:
            ends.extend(
                piece.time_ns for piece in batch if piece.time_ns // SECOND == second and _ends_line(piece)
            )
            if batch[-1].time_ns // SECOND > second:
                break
    return ends[0] + 1


def _ends_line(piece: Printed) -> bool:
    return piece.data.endswith(b"\n")


async def _numbered(
    api: Api, container: Inspected, start: int, follow: bool
) -> AsyncGenerator[list[Printed]]:
    previous = 0
    async with aclosing(_read(api, container, None, start - start % SECOND, follow)) as batches:
        async for batch in batches:
            for index, piece in enumerate(batch):
                if piece.time_ns <= previous and piece.time_ns // SECOND == previous // SECOND:
                    # It stays in its second, or a read that starts with the next one would miss it.
                    batch[index] = piece._replace(time_ns=previous + bool((previous + 1) % SECOND))
                previous = batch[index].time_ns
            yield batch


async def _read(
    api: Api, container: Inspected, lines: int | None, since_ns: int, follow: bool
) -> AsyncGenerator[list[Printed]]:
    # The head of the answer comes only with the first line, which may be long in coming.
    body = await api.slow_stream("GET", logs_path(container, lines, since_ns, follow))
    if isinstance(body, Response):
        raise_unless_gone(api, container, body, driver="k8s-file")
        return
    with closing(body):
        messages = Messages(framed=not container.config.tty)
        while chunks := await body.read():
            if printed := messages.parse(chunks):
                yield printed
