"""Whole files of a sandbox: as bytes, or as the text that JSON can carry."""

import base64
from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

import anyio.to_thread
from msgspec import Meta, Struct

from runwatch.core.client import files
from runwatch.core.client.aio import AsyncClient
from runwatch.core.client.blocking import Client
from runwatch.core.model.errors import InvalidInput, TooLarge
from runwatch.core.model.excerpt import abridge, fit_reply
from runwatch.gateway.operations.arguments import Arguments
from runwatch.gateway.operations.sandboxes import Handle, id_of

T = TypeVar("T")
FilePath = Annotated[str, Meta(min_length=1, description="Absolute, or from /sandbox")]
Encoding = Annotated[Literal["utf-8", "base64"], Meta(description="Of the content; base64 for binary files")]


class Read(Arguments, frozen=True):
    handle: Handle
    path: FilePath
    encoding: Encoding = "utf-8"
    max_bytes: (
        Annotated[int, Meta(ge=1, description="The most of a file to return; by default, what fits in 16 kB")]
        | None
    ) = None


class Write(Arguments, frozen=True):
    handle: Handle
    path: FilePath
    content: Annotated[str, Meta(description="The whole file, of at most 10 MiB")]
    encoding: Encoding = "utf-8"


class Written(Struct, frozen=True):
    path: str
    size: int


class Contents(Struct, frozen=True):
    path: str
    size: int
    encoding: Encoding
    truncated: bool
    content: str


async def read_bytes(client: AsyncClient, handle: str, path: str) -> bytes:
    target = await id_of(client, handle)
    return await _in_thread(client, lambda blocking: files.read_file(blocking, target, path))


async def write_bytes(client: AsyncClient, handle: str, path: str, data: bytes) -> Written:
    target = await id_of(client, handle)
    copied = await _in_thread(client, lambda blocking: files.write_file(blocking, target, path, data))
    return Written(copied.path, copied.size)


async def read(client: AsyncClient, asked: Read) -> Contents:
    data = await read_bytes(client, asked.handle, asked.path)
    if asked.encoding == "utf-8":
        try:
            data.decode()
        except UnicodeDecodeError:
            raise InvalidInput(
                f"{asked.path!r} is not UTF-8 text; read it with the encoding base64"
            ) from None

    def contents(room: int) -> Contents:
        text = base64.b64encode(data[:room]).decode() if asked.encoding == "base64" else abridge(data, room)
        return Contents(asked.path, len(data), asked.encoding, len(data) > room, text)

    reply = fit_reply(contents, asked.max_bytes)
    if reply.truncated and asked.encoding == "base64":  # no mark could show the cut
        raise TooLarge(f"{asked.path!r} does not fit in the result; read it with max_bytes={len(data)}")
    return reply


async def write(client: AsyncClient, asked: Write) -> Written:
    data = asked.content.encode()
    if asked.encoding == "base64":
        try:
            data = base64.b64decode(b"".join(data.split()), validate=True)
        except ValueError as error:
            raise InvalidInput(f"the content is not base64 ({error}); encode it again") from None
    return await write_bytes(client, asked.handle, asked.path, data)


async def _in_thread(client: AsyncClient, copy: Callable[[Client], T]) -> T:
    def work() -> T:
        with client.blocking() as blocking:
            return copy(blocking)

    # Not asyncio's few threads: the client needs those to connect.
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
