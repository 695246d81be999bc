"""As much of HTTP/1.1 as an engine speaks.

A general client would not do: an exec takes over the stream, with no byte lost, and the stream may be an
SSH channel.
"""

from collections.abc import AsyncIterable, Mapping
from typing import NamedTuple

import msgspec

from runwatch.core.hosts.docker.link import Link
from runwatch.core.hosts.messages import one_line

SWITCHED = 101


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes = b""

    @property
    def message(self) -> str:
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
    """Raises ValueError if the answer is not HTTP. With `stream`, the body of a success is left unread."""
    content = b"" if body is None else msgspec.json.encode(body)
    head = f"{method} {path} HTTP/1.1\r\nHost: docker\r\nUser-Agent: runwatch\r\n"
    if body is not None:
        head += f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n"
    if upgrade:
        head += "Connection: Upgrade\r\nUpgrade: tcp\r\n"
    if upload:
        head += "Content-Type: application/x-tar\r\nTransfer-Encoding: chunked\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    await link.send(f"{head}\r\n".encode() + content)
    if upload:
        async for piece in upload:
            await link.send(b"%x\r\n%b\r\n" % (len(piece), piece))
        await link.send(b"0\r\n\r\n")

    if (opening := await link.read_exactly(5)) != b"HTTP/":
        raise ValueError(f"it answered {opening!r}")
    first, *lines = (await link.read_until(b"\r\n\r\n")).decode("latin-1").split("\r\n")
    status = int(first.partition(" ")[2][:3])
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if upgrade and status in (SWITCHED, 200):  # some engines and proxies take over the stream with a 200
        return Response(SWITCHED, headers)
    if stream and status == 200:
        return Response(status, headers)
    empty = status in (204, 304) or method == "HEAD"
    response = Response(status, headers, b"" if empty else await _read_body(link, headers))
    if headers.get("connection", "").lower() == "close":
        link.close()
    return response


async def _read_body(link: Link, headers: dict[str, str]) -> bytes:
    if "chunked" in headers.get("transfer-encoding", "").lower():
        chunks = []
        while size := int((await link.read_until(b"\r\n")).partition(b";")[0], 16):
            chunks.append(await link.read_exactly(size))
            await link.read_exactly(2)
        while await link.read_until(b"\r\n"):  # trailers
            pass
        return b"".join(chunks)
    if "content-length" in headers:
        return await link.read_exactly(int(headers["content-length"]))
    return await link.read_to_end()
