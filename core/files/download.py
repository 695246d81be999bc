"""A file or a folder of a target, as a command there reads it."""

import re
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from runwatch.core.files.reader import ByteReader, UnexpectedEnd, untar
from runwatch.core.files.scripts import CannotRun, Script, TargetPath, faults_in, run_scripts
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, NotFound, Unsupported
from runwatch.core.model.files import CopyStarted, Download, FileKind, Member, Piece
from runwatch.core.model.hosts import TargetState

# GNU tar ends with 1 for these, though each file that it sent is whole.
_HARMLESS = re.compile(
    "file changed as we read it|file removed before we read it|socket ignored", re.IGNORECASE
)


async def download(place: TargetPath, request: Download) -> AsyncGenerator[CopyStarted | Piece]:
    try:
        async with aclosing(_download_by_script(place, request)) as pieces:
            async for piece in pieces:
                yield piece
    except CannotRun as why:  # which comes before any piece
        async with aclosing(_download_by_engine(place, request, why)) as pieces:
            async for piece in pieces:
                yield piece


async def _download_by_script(place: TargetPath, request: Download) -> AsyncGenerator[CopyStarted | Piece]:
    mark, file_mark = (f"@{secrets.token_hex(24)}" for _ in range(2))
    flags = ("1" if flag else "" for flag in (request.only_file, request.measure))
    async with run_scripts(place, ("send", place.path, mark, file_mark, *flags)) as (script,):
        form, path, facts = [await script.reader.text() for _ in range(3)]
        script.place = place = place.at(path)
        body = script.reader.until(mark.encode())
        understood = True
        if form == "file":
            member = _member(b"", facts)
            yield CopyStarted(place.target.target, place.path, FileKind.FILE, member.size)
            yield replace(member, size=None)  # a log grows, and a file of /proc has none
            async for data in body:
                yield memoryview(data)
        else:
            total = int(facts) if re.fullmatch(r"[0-9]{1,18}", facts) else None
            yield CopyStarted(place.target.target, place.path, FileKind.FOLDER, total)
            pieces = (
                untar(ByteReader(body)) if form == "archive" else _walk(ByteReader(body), file_mark.encode())
            )
            try:
                async with aclosing(pieces):
                    async for piece in pieces:
                        yield piece
            except UnexpectedEnd:
                understood = False
            async for _ in body:
                pass
        await _check_status(script)
        if not understood:
            raise HostFailed(f"what was sent of {place} is no whole archive; check the target's `tar`")


async def _check_status(script: Script) -> None:
    if (status := await script.reader.text()) == "0":
        return
    await script.leave()
    lines = faults_in(script.complaint)
    faults = [line for line in lines if not _HARMLESS.search(line)]
    if status == "1" and lines and not faults:
        return
    fault = faults[0] if faults else f"its reader ended with status {one_line(status)}"
    named = re.search(r"[ ']\./([^:']+)", f" {fault}")
    raise script.place.failure("read", f"{script.place.path}/{named[1]}" if named else "", fault)


async def _walk(reader: ByteReader, mark: bytes) -> AsyncGenerator[Piece]:
    while not await reader.at_end():
        path, facts = await reader.field(), await reader.text()
        member = replace(_member(path[2:], facts), link=await reader.field())
        yield member
        if member.kind is FileKind.FILE:
            left = member.size or 0  # as in tar, what a file gains while it is read is left out
            async for data in reader.until(mark):
                if left > 0:
                    yield memoryview(data)[:left]
                left -= len(data)


def _member(path: bytes, facts: str) -> Member:
    if not (found := re.fullmatch(r"([0-9a-fA-F]{1,8}) ([0-9]{1,18}) (-?[0-9]{1,18})", facts)):
        return Member(path, FileKind.FILE)  # the image has no `stat`
    mode = int(found[1], 16)
    return Member(path, FileKind.of_mode(mode), mode & 0o777, int(found[3]), int(found[2]))


async def _download_by_engine(
    place: TargetPath, request: Download, why: CannotRun
) -> AsyncGenerator[CopyStarted | Piece]:
    cause, remedy = f"{place.target.target} {why.details['cause']}", why.details["remedy"]
    if place.user:
        raise Unsupported(f"{cause}, so nothing can be read as a user of it; leave out --user, or {remedy}")
    running = place.target.state is not TargetState.STOPPED
    try:
        archive = await place.host.archive(place.target.id, place.path, running=running)
    except NotFound:
        raise NotFound(f"there is no {place}; check the path") from None
    except Unsupported as error:
        raise why.with_obstacle(place, error.message) from None
    place = place.at(archive.path)
    try:
        async with aclosing(archive.chunks), aclosing(untar(ByteReader(archive.chunks))) as pieces:
            if not isinstance(top := await anext(pieces, None), Member):
                raise UnexpectedEnd
            if top.kind is FileKind.FOLDER and request.only_file:
                raise place.failure("is_folder", "", "")
            if top.kind not in (FileKind.FILE, FileKind.FOLDER):
                raise place.failure("special", "", "")
            yield CopyStarted(place.target.target, place.path, top.kind, top.size)
            yield top
            async for piece in pieces:
                yield piece
    except UnexpectedEnd:
        raise place.cut_off() from None
