"""Receives the body of a request. A large one, as of an upload, goes straight into its own buffer."""

import asyncio
from typing import cast

LARGE = 512 << 10


async def read_body(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, size: int
) -> bytes | bytearray:
    """A StreamReader copies each byte three times, which would be most of an upload's cost here."""
    if size < LARGE:
        return await reader.readexactly(size)
    transport, loop = cast(asyncio.Transport, writer.transport), asyncio.get_running_loop()
    body, start = bytearray(size), await reader.read(size)  # all that the reader holds of it
    if transport.is_closing():
        raise ConnectionResetError
    body[: len(start)] = start
    rest = memoryview(body)[len(start) :]
    with transport.get_extra_info("socket").dup() as connection:
        transport.pause_reading()
        while rest:
            if not (count := await loop.sock_recv_into(connection, rest)):
                raise ConnectionResetError
            rest = rest[count:]
        transport.resume_reading()
    return body
