"""From a tar archive in a stream to the pieces of an upload."""

import tarfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from runwatch.core.client.packing import READ_SIZE
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.files import FileKind, Member, Piece
from runwatch.core.model.tar import ENCODING, member_of


def read_archive(stream: BinaryIO) -> Iterator[Piece]:
    """It may be compressed, and may leave its folders out."""
    known = {b""}
    yield Member(b"", FileKind.FOLDER)
    try:
        with tarfile.open(fileobj=stream, mode="r|*", encoding=ENCODING, bufsize=64 << 10) as archive:
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it would keep them all
                if not (member := member_of(info)).path:
                    continue
                parts = member.path.split(b"/")
                for depth in range(1, len(parts)):
                    if (folder := b"/".join(parts[:depth])) not in known:
                        known.add(folder)
                        yield Member(folder, FileKind.FOLDER)
                known.add(member.path)  # a link too, which must not pass for a missing folder
                yield member
                if member.kind is FileKind.FILE and (contents := archive.extractfile(info)):
                    while data := contents.read(READ_SIZE):
                        yield memoryview(data)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InvalidInput(
            f"the destination is a folder, and the input is no whole tar archive ({error});"
            " to write one file, add its name to the destination"
        ) from None
