"""What a container's first process printed, as its node keeps it: both streams as one."""

import time
from collections.abc import AsyncGenerator

from runwatch.core.hosts.base import Printed
from runwatch.core.hosts.kubernetes.api import Api
from runwatch.core.hosts.kubernetes.names import Identity
from runwatch.core.hosts.kubernetes.refusals import Refused
from runwatch.core.hosts.stamps import SECOND, Stamps
from runwatch.core.model.output import Stream

LONGEST_PIECE = 64 << 10


async def read_logs(
    api: Api, identity: Identity, lines: int | None, since_ns: int | None, follow: bool
) -> AsyncGenerator[list[Printed]]:
    query: list[tuple[str, object]] = [
        ("container", identity.container),
        ("timestamps", 1),
        ("follow", int(follow)),
    ]
    if lines is not None:
        query.append(("tailLines", lines))
    if since_ns:
        query.append(("sinceTime", time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(since_ns // SECOND))))
    stamps, rest = Stamps(), b""
    try:
        async with api.stream(f"{api.pods}/{identity.pod}/log", query) as read:
            yield []
            while (data := await read()) or rest:
                pieces, rest = _split(rest + data) if data else ([rest], b"")
                printed = (stamps.read(Stream.STDOUT, piece) for piece in pieces)
                if batch := [one for one in printed if one.time_ns >= (since_ns or 0)]:
                    yield batch
    except Refused as refused:
        if refused.status not in (400, 404):  # it has not started yet, or is gone
            raise
        yield []


def _split(data: bytes) -> tuple[list[bytes], bytes]:
    """The same pieces however the data arrived, since a reader that resumes counts them."""
    pieces, start = list[bytes](), 0
    while True:
        end = data.find(b"\n", start, start + LONGEST_PIECE) + 1 or start + LONGEST_PIECE
        if end > len(data):
            return pieces, data[start:]
        pieces.append(data[start:end])
        start = end
