"""An answer that is read while it is written, as events and logs are."""

import h11

from runwatch.core.hosts.docker.frames import Unframed
from runwatch.core.hosts.docker.http import Response, end_of_stream
from runwatch.core.hosts.docker.link import Link
from runwatch.core.hosts.inbox import Inbox
from runwatch.core.model.errors import HostUnreachable


class Body:
    """While nobody reads, the engine is held back."""

    def __init__(self, link: Link, head: Response) -> None:
        assert head.parser
        self._link, self._parser = link, head.parser
        self._chunked = "transfer-encoding" in head.headers  # h11 takes no other encoding
        self._pieces: list[bytes] = []  # of a chunk that has not all come
        self._ended = False
        self._inbox = Inbox(link.hold)
        link.divert(Unframed(self._inbox))

    async def read(self) -> list[bytes]:
        """Return the chunks that have come, each whole; none once the answer is complete. Safe to cancel."""
        while not (chunks := self._parse()) and not self._ended:
            if piece := await self._inbox.take():
                self._parser.receive_data(piece[1])
            else:
                end_of_stream(self._link, self._parser)
                self._ended = True
        return chunks

    def close(self) -> None:
        self._inbox.discard()
        self._link.close()

    def _parse(self) -> list[bytes]:
        chunks = []
        try:
            while not self._ended and (event := self._parser.next_event()) is not h11.NEED_DATA:
                if not isinstance(event, h11.Data):
                    self._ended = True
                    break
                self._pieces.append(event.data)
                if event.chunk_end or not self._chunked:
                    chunks.append(b"".join(self._pieces))
                    self._pieces.clear()
        except h11.RemoteProtocolError:
            raise HostUnreachable("the engine's answer is garbled; check any proxy in front of it") from None
        return chunks
