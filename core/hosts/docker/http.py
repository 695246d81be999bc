"""One HTTP request to an engine and its response, written and parsed by h11."""

from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from typing import NamedTuple

import h11
import msgspec

from runwatch.core.hosts.docker.link import Link, RawDecoder
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.output_buffer import OutputBuffer
from runwatch.core.model.errors import HostUnreachable

SWITCHED = 101
HTTP_PREFIX = b"HTTP/"


class Response(NamedTuple):
    """An engine's response."""

    status: int
    headers: dict[str, str]
    body: bytes = b""
    parser: h11.Connection | None = None  # set if the body is still to be read, by a StreamingBody

    @property
    def message(self) -> str:
        """Return the engine's error message, as one line."""
        try:
            return one_line(str(msgspec.json.decode(self.body)["message"]))
        except (msgspec.DecodeError, LookupError, TypeError):
            return one_line(self.body) or f"HTTP status {self.status}"


async def exchange(
    link: Link,
    method: str,
    path: str,
    body: object = None,
    *,
    upgrade: bool = False,
    stream: bool = False,
    headers: Mapping[str, str] | None = None,
    upload: AsyncIterable[bytes] | None = None,
) -> Response:
    """Send a request and return the response. Raises ValueError if what comes back is not HTTP.

    `body` is sent as JSON, and `upload` as a tar archive. With `stream`, the body of a success is left
    unread. With `upgrade`, a success leaves the link at the first byte after the response's head.
    """
    content = b"" if body is None else msgspec.json.encode(body)
    fields = {"Host": "docker", "User-Agent": "runwatch", **(headers or {})}
    if body is not None:
        fields |= {"Content-Type": "application/json", "Content-Length": str(len(content))}
    if upgrade:
        fields |= {"Connection": "Upgrade", "Upgrade": "tcp"}
    if upload:
        fields |= {"Content-Type": "application/x-tar", "Transfer-Encoding": "chunked"}
    parser = h11.Connection(h11.CLIENT)
    try:
        request = h11.Request(method=method, target=path, headers=list(fields.items()))
        if upload:
            await _upload(link, parser, request, upload)
        else:
            await link.send(parser.send(request) + parser.send(h11.Data(content)) + _end(parser))
        return await _receive(link, parser, upgrade=upgrade, stream=stream)
    except h11.ProtocolError as error:
        raise ValueError(str(error)) from None


class StreamingBody:
    """A response body that is read while the engine writes it, such as events or logs.

    While nobody reads, the engine is made to wait.
    """

    def __init__(self, link: Link, head: Response) -> None:
        assert head.parser
        self._link, self._parser = link, head.parser
        self._chunked = "transfer-encoding" in head.headers  # h11 takes no other encoding
        self._pieces: list[bytes] = []  # the parts of an incomplete chunk
        self._ended = False
        self._output = OutputBuffer(link.set_paused)
        link.set_sink(RawDecoder(self._output))

    async def read(self) -> list[bytes]:
        """Return the whole chunks that have arrived, or [] once the body is complete. Safe to cancel."""
        while not (chunks := self._parse()) and not self._ended:
            if piece := await self._output.take():
                self._parser.receive_data(piece[1])
            else:
                _end_of_stream(self._link, self._parser)
                self._ended = True
        return chunks

    async def __aiter__(self) -> AsyncGenerator[bytes]:
        """Yield the rest of the body in pieces of any size."""
        while chunks := await self.read():
            yield b"".join(chunks)

    def close(self) -> None:
        self._output.discard()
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


def _end(parser: h11.Connection) -> bytes:
    return parser.send(h11.EndOfMessage())


async def _upload(
    link: Link, parser: h11.Connection, request: h11.Request, pieces: AsyncIterable[bytes]
) -> None:
    """Send a body for as long as the engine takes it. To refuse, an engine responds early and hangs up."""
    received = link.received

    async def send(data: bytes) -> bool:
        try:
            await link.send(data)
        except HostUnreachable:
            if link.received == received:
                raise
        return not link.closed

    await send(parser.send(request))
    async for piece in pieces:
        if piece and not await send(parser.send(h11.Data(piece))):
            return
    await send(_end(parser))


async def _receive(link: Link, parser: h11.Connection, *, upgrade: bool, stream: bool) -> Response:
    # h11 would wait for a whole head, which a server of another kind may never send.
    data = await link.read()
    if not HTTP_PREFIX.startswith(data[: len(HTTP_PREFIX)]):
        raise ValueError(f"it answered {data[: len(HTTP_PREFIX)]!r}")
    link.unread(data)

    head = await _next_event(link, parser)
    while isinstance(head, h11.InformationalResponse) and head.status_code != SWITCHED:
        head = await _next_event(link, parser)
    assert isinstance(head, h11.InformationalResponse | h11.Response)
    status = head.status_code
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    if upgrade and status in (SWITCHED, 200):  # some engines and proxies take over the stream with a 200
        link.unread(parser.trailing_data[0])
        return Response(SWITCHED, headers)
    if stream and status == 200:
        return Response(status, headers, parser=parser)
    pieces = []
    while isinstance(event := await _next_event(link, parser), h11.Data):
        pieces.append(event.data)
    if parser.their_state is not h11.DONE or parser.trailing_data[0]:
        link.close()
    return Response(status, headers, b"".join(pieces))


async def _next_event(link: Link, parser: h11.Connection) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        if not (data := await link.read()):
            return _end_of_stream(link, parser)
        parser.receive_data(data)
    return event


def _end_of_stream(link: Link, parser: h11.Connection) -> object:
    """Handle a closed link: return the end of a body that lasts until then, or raise for one cut short."""
    parser.receive_data(b"")
    try:
        return parser.next_event()
    except h11.RemoteProtocolError:
        raise link.failure() from None
