"""Reads a file or a folder of a target: with send.sh, or by the engine where no script can run."""

import re
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from runwatch.core.files.reader import ByteReader, UnexpectedEnd, untar
from runwatch.core.files.scripts import CannotRunScripts, Script, TargetPath, error_lines, run_scripts
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, NotFound, Unsupported
from runwatch.core.model.files import CopyStarted, Download, FileKind, Member, Piece
from runwatch.core.model.hosts import TargetState

# GNU tar ends with 1 for these, though each file that it sent is whole.
_HARMLESS = re.compile(
    "file changed as we read it|file removed before we read it|socket ignored", re.IGNORECASE
)


async def download(location: TargetPath, request: Download) -> AsyncGenerator[CopyStarted | Piece]:
    """Yield what is being copied, and then its pieces."""
    try:
        async with aclosing(_download_by_script(location, request)) as pieces:
            async for piece in pieces:
                yield piece
    except CannotRunScripts as why:  # this is raised before any piece
        async with aclosing(_download_by_engine(location, request, why)) as pieces:
            async for piece in pieces:
                yield piece


async def _download_by_script(location: TargetPath, request: Download) -> AsyncGenerator[CopyStarted | Piece]:
    """Read as a command would. Random marks, which no file will hold, show where contents end."""
    mark, file_mark = (f"@{secrets.token_hex(24)}" for _ in range(2))
    flags = ("1" if flag else "" for flag in (request.only_file, request.measure))
    async with run_scripts(location, ("send", location.path, mark, file_mark, *flags)) as (script,):
        form, path, stat = [await script.reader.text() for _ in range(3)]
        script.location = location = location.at(path)
        body = script.reader.until(mark.encode())
        parsed = True
        if form == "file":
            member = _parse_member(b"", stat)
            yield CopyStarted(location.target.target, location.path, FileKind.FILE, member.size)
            yield replace(member, size=None)  # a log grows, and a file of /proc has none
            async for data in body:
                yield memoryview(data)
        else:
            total = int(stat) if re.fullmatch(r"[0-9]{1,18}", stat) else None
            yield CopyStarted(location.target.target, location.path, FileKind.FOLDER, total)
            pieces = (
                untar(ByteReader(body))
                if form == "archive"
                else _parse_walk(ByteReader(body), file_mark.encode())
            )
            try:
                async with aclosing(pieces):
                    async for piece in pieces:
                        yield piece
            except UnexpectedEnd:
                parsed = False
            async for _ in body:
                pass
        await _check_status(script)
        if not parsed:
            raise HostFailed(f"what was sent of {location} is no whole archive; check the target's `tar`")


async def _check_status(script: Script) -> None:
    """Read the exit status of the script's `cat` or `tar`, and raise its error if it failed."""
    if (status := await script.reader.text()) == "0":
        return
    await script.finish()
    lines = error_lines(script.stderr)
    errors = [line for line in lines if not _HARMLESS.search(line)]
    if status == "1" and lines and not errors:
        return
    error = errors[0] if errors else f"its reader ended with status {one_line(status)}"
    named = re.search(r"[ ']\./([^:']+)", f" {error}")
    raise script.location.failure("read", f"{script.location.path}/{named[1]}" if named else "", error)


async def _parse_walk(reader: ByteReader, mark: bytes) -> AsyncGenerator[Piece]:
    """Yield the pieces of a folder as send.sh lists it in an image that has no tar."""
    while not await reader.at_end():
        path, stat = await reader.field(), await reader.text()
        member = replace(_parse_member(path[2:], stat), link=await reader.field())
        yield member
        if member.kind is FileKind.FILE:
            left = member.size or 0  # as in tar, what a file gains while it is read is left out
            async for data in reader.until(mark):
                if left > 0:
                    yield memoryview(data)[:left]
                left -= len(data)


def _parse_member(path: bytes, stat: str) -> Member:
    """Return a member from its `stat` line: the mode in hexadecimal, the size and the time."""
    if not (found := re.fullmatch(r"([0-9a-fA-F]{1,8}) ([0-9]{1,18}) (-?[0-9]{1,18})", stat)):
        return Member(path, FileKind.FILE)  # the image has no `stat`
    mode = int(found[1], 16)
    return Member(path, FileKind.of_mode(mode), mode & 0o777, int(found[3]), int(found[2]))


async def _download_by_engine(
    location: TargetPath, request: Download, why: CannotRunScripts
) -> AsyncGenerator[CopyStarted | Piece]:
    """Read the archive that the host makes from outside the target."""
    cause, remedy = f"{location.target.target} {why.details['cause']}", why.details["remedy"]
    if location.user:
        raise Unsupported(f"{cause}, so nothing can be read as a user of it; leave out --user, or {remedy}")
    running = location.target.state is not TargetState.STOPPED
    try:
        archive = await location.host.archive(location.target.id, location.path, running=running)
    except NotFound:
        raise NotFound(f"there is no {location}; check the path") from None
    except Unsupported as error:
        raise why.with_obstacle(location, error.message) from None
    location = location.at(archive.path)
    try:
        async with aclosing(archive.chunks), aclosing(untar(ByteReader(archive.chunks))) as pieces:
            if not isinstance(top := await anext(pieces, None), Member):
                raise UnexpectedEnd
            if top.kind is FileKind.FOLDER and request.only_file:
                raise location.failure("is_folder", "", "")
            if top.kind not in (FileKind.FILE, FileKind.FOLDER):
                raise location.failure("special", "", "")
            yield CopyStarted(location.target.target, location.path, top.kind, top.size)
            yield top
            async for piece in pieces:
                yield piece
    except UnexpectedEnd:
        raise location.connection_lost() from None
