"""Lists, reads, writes and copies the files of a target. A relative path starts at its working directory.

A copy that fails or is interrupted changes nothing. To stop one, raise from its `progress`.
"""

import io
import os
from collections.abc import Iterator
from contextlib import closing
from typing import BinaryIO

from runwatch.core.client import packing, transfer
from runwatch.core.client.blocking import Client
from runwatch.core.client.transfer import Progress
from runwatch.core.client.unpacking import Destination, as_stream
from runwatch.core.model.errors import TooLarge
from runwatch.core.model.files import (
    LARGEST_FILE,
    Copied,
    Download,
    FileKind,
    Folder,
    ListFolder,
    Location,
    Member,
    Piece,
    Upload,
)

LocalPath = str | os.PathLike[str]


def list_folder(
    client: Client, target: str, path: str = ".", *, service: str | None = None, user: str | None = None
) -> Folder:
    return client.call(ListFolder(Location(target, path, service, user)))


def read_file(
    client: Client,
    target: str,
    path: str,
    *,
    service: str | None = None,
    user: str | None = None,
    head: int | None = None,
) -> bytes:
    """Of at most 10 MiB. With `head`, only so many bytes from the start of a file of any size."""
    most = LARGEST_FILE + 1 if head is None else min(head, LARGEST_FILE + 1)
    request = Download(Location(target, path, service, user), only_file=True, head=most)
    contents = io.BytesIO()
    with transfer.receiving(client, request) as incoming:
        if head is None:
            _check_size(incoming.opened.total or 0, "download")
        as_stream(incoming, contents, b"")
    _check_size(contents.tell(), "download")
    return contents.getvalue()


def write_file(
    client: Client,
    target: str,
    path: str,
    content: bytes | str,
    *,
    service: str | None = None,
    user: str | None = None,
    mode: int | None = None,
) -> Copied:
    """Of at most 10 MiB; text is written as UTF-8. Without `mode`, a file that exists keeps its own."""
    data = content.encode() if isinstance(content, str) else content
    _check_size(len(data), "upload")
    request = Upload(Location(target, path, service, user), FileKind.FILE)
    pieces = packing.one_file(io.BytesIO(data), Member(b"", FileKind.FILE, mode))
    return transfer.send(client, request, lambda _: pieces)


def upload(
    client: Client,
    source: LocalPath | BinaryIO,
    target: str,
    path: str,
    *,
    service: str | None = None,
    user: str | None = None,
    progress: Progress | None = None,
) -> Copied:
    """By the rules of `cp -R`. A stream is a file's contents, or a tar archive where `path` is a folder."""
    location = Location(target, path, service, user)
    if not isinstance(source, str | os.PathLike):

        def read(kind: FileKind) -> Iterator[Piece]:
            if kind is FileKind.FILE:
                return packing.one_file(source, Member(b"", FileKind.FILE))
            from runwatch.core.client.archives import read_archive

            return read_archive(source)

        return transfer.send(client, Upload(location), read, progress)
    local = packing.Source(os.fspath(source))
    total = local.total() if progress else None
    with closing(local.pieces()) as pieces:
        request = Upload(location, local.kind, local.name)
        return transfer.send(client, request, lambda _: pieces, progress, total, local.path)


def download(
    client: Client,
    target: str,
    path: str,
    destination: LocalPath | BinaryIO,
    *,
    service: str | None = None,
    user: str | None = None,
    progress: Progress | None = None,
) -> Copied:
    """By the rules of `cp -R`. A stream gets a file's contents, or a folder as a tar archive."""
    request = Download(Location(target, path, service, user), measure=progress is not None)
    name = packing.name_of(path)
    with transfer.receiving(client, request, progress) as incoming:
        if not isinstance(destination, str | os.PathLike):
            as_stream(incoming, destination, (name or ".").encode())
            return incoming.copied(None)
        local = Destination(os.fspath(destination), name, incoming.opened.kind)
        local.write(incoming)
        return incoming.copied(local.path)


def _check_size(size: int, remedy: str) -> None:
    if size > LARGEST_FILE:
        raise TooLarge(
            f"the file is over the limit of {LARGEST_FILE >> 20} MiB for one request;"
            f" {remedy} it, or use `runwatch cp`"
        )
