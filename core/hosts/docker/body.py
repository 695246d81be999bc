"""An answer that is read while it is written, as events and logs are."""

from runwatch.core.hosts.docker.frames import Unframed
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.docker.link import LONGEST_LINE, Link
from runwatch.core.hosts.inbox import Inbox
from runwatch.core.model.errors import HostUnreachable


class Body:
    """While nobody reads, the engine is held back."""

    def __init__(self, link: Link, head: Response) -> None:
        self._link = link
        self._chunked = "chunked" in head.headers.get("transfer-encoding", "").lower()
        self._rest = b""
        length = "" if self._chunked else head.headers.get("content-length", "")
        self._left = int(length) if length.isdecimal() else None  # a short answer may come whole
        self._ended = self._left == 0
        self._inbox = Inbox(link.hold)
        link.divert(Unframed(self._inbox))

    async def read(self) -> list[bytes]:
        """The chunks that have come; none once the answer is complete. Safe to cancel."""
        while not self._ended:
            if (piece := await self._inbox.take()) is None:
                if self._chunked or self._left:
                    raise self._link.failure()
                break
            if self._left:
                self._left -= len(piece[1])
                self._ended = self._left <= 0
            if chunks := self._split(self._rest + piece[1]) if self._chunked else [piece[1]]:
                return chunks
        return []

    def close(self) -> None:
        self._inbox.discard()
        self._link.close()

    def _split(self, data: bytes) -> list[bytes]:
        chunks, position = [], 0
        try:
            while (line_end := data.find(b"\r\n", position)) >= 0:
                size = int(data[position:line_end].partition(b";")[0], 16)
                self._ended = size <= 0
                if self._ended or (end := line_end + 2 + size) + 2 > len(data):
                    break
                chunks.append(data[line_end + 2 : end])
                position = end + 2
            if line_end < 0 and len(data) - position > LONGEST_LINE:
                raise ValueError
        except ValueError:
            raise HostUnreachable("the engine's answer is garbled; check any proxy in front of it") from None
        self._rest = data[position:]
        return chunks
