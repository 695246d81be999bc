"""A download from a target that can run no script, where its host can read the files from outside."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from runwatch.core.files.place import Place
from runwatch.core.files.reader import Ended, Reader
from runwatch.core.files.script import CannotRun
from runwatch.core.files.untar import untar
from runwatch.core.model.errors import NotFound, Unsupported
from runwatch.core.model.files import CopyStarted, Download, FileKind, Member, Piece
from runwatch.core.model.hosts import TargetState


async def from_outside(
    place: Place, request: Download, why: CannotRun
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
        async with aclosing(archive.chunks), aclosing(untar(Reader(archive.chunks))) as pieces:
            if not isinstance(top := await anext(pieces, None), Member):
                raise Ended
            if top.kind is FileKind.FOLDER and request.only_file:
                raise place.failure("is_folder", "", "")
            if top.kind not in (FileKind.FILE, FileKind.FOLDER):
                raise place.failure("special", "", "")
            yield CopyStarted(place.target.target, place.path, top.kind, top.size)
            yield top
            async for piece in pieces:
                yield piece
    except Ended:
        raise place.cut_off() from None
