"""An upload to a target that can run no script, where its host can write the files from outside.

A host can't rename a file there. So all of the copy is first kept on this machine, and checked against what
the target has, and only then does the host unpack it.
"""

import asyncio
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from msgspec.structs import replace

from runwatch.core.files.accounts import account_of
from runwatch.core.files.place import DISK_FULL, Place
from runwatch.core.files.reader import Ended
from runwatch.core.files.script import CannotRun
from runwatch.core.files.survey import Survey
from runwatch.core.hosts.base import FileStat
from runwatch.core.hosts.messages import cause
from runwatch.core.model.errors import HostFailed, HostUnreachable, InvalidInput, StorageFailed, Unsupported
from runwatch.core.model.files import CopyValidator, FileKind, Member, Piece, Upload, WriteUpload
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.tar import TarWriter

SPARED_BYTES = 256 << 20  # of the state folder's disk, for the logs
READ_SIZE = 1 << 20
MANY_MEMBERS = 20  # from which a folder is listed, rather than asked about name by name
PARTLY = "so the copy may be there in part, with a file cut short"

Owner = tuple[int, int]


class _Kept(NamedTuple):
    member: Member
    offset: int  # of its contents, in the spool


class _Write(NamedTuple):
    member: Member  # whose paths start at its mount
    offset: int
    owner: Owner


class StagedHere:
    def __init__(
        self, place: Place, kind: FileKind, survey: Survey, owner: Owner, spool: IO[bytes], folder: Path
    ) -> None:
        self.place, self.tree = place, CopyValidator(kind)
        self._survey, self._owner, self._spool, self._folder = survey, owner, spool, folder
        self._kept: list[_Kept] = []

    async def fill(self, writes: AsyncGenerator[WriteUpload]) -> None:
        async for write in writes:
            try:
                await asyncio.to_thread(self._keep, self.tree.admit(write.pieces))
            except OSError as error:
                raise _no_room(self._folder, cause(error)) from None
        self.tree.check_whole()

    async def commit(self) -> None:
        try:
            plan = await self._plan()
        except Ended:
            raise self.place.cut_off() from None
        for mount, writes in plan.items():
            try:
                complaint = await self._survey.files.unpack(mount, self._archive(writes))
            except HostUnreachable:
                raise HostUnreachable(
                    f"contact with {self.place} was lost, {PARTLY}; copy it again"
                ) from None
            if complaint:
                why = "its disk is full" if DISK_FULL.search(complaint) else complaint
                raise HostFailed(
                    f"can't write {self.place}: {why}, {PARTLY}; put that right, and copy it again"
                )

    def _keep(self, pieces: list[Piece]) -> None:
        if shutil.disk_usage(self._folder).free < SPARED_BYTES:
            raise _no_room(self._folder, f"it has under {SPARED_BYTES >> 20} MiB free")
        for piece in pieces:
            if isinstance(piece, Member):
                self._kept.append(_Kept(piece, self._spool.tell()))
            else:
                self._spool.write(piece)
        self._spool.flush()

    async def _plan(self) -> dict[PurePosixPath, list[_Write]]:
        """Return what to write in each mount. Raises for whatever would stop that, and changes nothing."""
        survey, top = self._survey, PurePosixPath(self.place.path)
        plan: defaultdict[PurePosixPath, list[_Write]] = defaultdict(list)
        written: dict[bytes, tuple[PurePosixPath, _Write]] = {}
        folders: dict[bytes, PurePosixPath] = {}

        def add(path: PurePosixPath, member: Member, offset: int, owner: Owner) -> None:
            mount, name = survey.require_writable(path).path, member.path
            if member.kind is FileKind.HARD_LINK:
                if member.link not in written:
                    raise InvalidInput(
                        "a hard link of the copy leads to none of its files, so nothing was copied"
                    )
                first_mount, first = written[member.link]
                linked = replace(first.member, kind=member.kind, link=first.member.path, size=None)
                member, offset, owner = (
                    linked if first_mount == mount else first.member,
                    first.offset,
                    first.owner,
                )
            write = _Write(replace(member, path=os.fsencode(path.relative_to(mount))), offset, owner)
            plan[mount].append(write)
            if member.kind in (FileKind.FILE, FileKind.LINK):
                written[name] = mount, write
            elif member.kind is FileKind.HARD_LINK:
                written[name] = first_mount, first

        for parent in reversed(top.parents):
            if not await survey.entry(parent):
                add(parent, Member(b"", FileKind.FOLDER), 0, self._owner)
        if len(self._kept) >= MANY_MEMBERS and await survey.entry(top):
            await survey.list_folder(top)
        for member, offset in self._kept:
            folder, _, name = member.path.rpartition(b"/")
            path = folders[folder] / os.fsdecode(name) if member.path else top
            survey.require_visible(path)
            there = await survey.entry(path)
            if member.kind is FileKind.FOLDER:
                if there and there.leads_to:  # a merge goes through a link, as a command's would
                    path, found = await survey.resolve(path)
                    survey.require_visible(path)
                    there = found or there
                _require_kind(self.place, path, there, FileKind.FOLDER)
                folders[member.path] = path
                if not there:
                    add(path, member, offset, self._owner)
                continue
            owner = self._owner
            if there and there.kind is not FileKind.LINK:
                _require_kind(self.place, path, there, FileKind.FILE)
                survey.require_writable(path)
                owner = await survey.owner(path) or owner
                member = replace(member, mode=there.mode) if member.mode is None else member
            if member.kind is FileKind.FILE and member.size is None:
                member = replace(member, size=self.tree.size)
            add(path, member, offset, owner)
        return plan

    async def _archive(self, writes: list[_Write]) -> AsyncGenerator[bytes]:
        tar, pending = TarWriter(b"."), bytearray()
        for member, offset, owner in writes:
            pending += tar.header(member, owner)
            end = offset + (member.size or 0 if member.kind is FileKind.FILE else 0)
            for start in range(offset, end, READ_SIZE):
                pending += os.pread(self._spool.fileno(), min(READ_SIZE, end - start), start)
                if len(pending) >= READ_SIZE:
                    yield bytes(pending)
                    pending.clear()
                    await asyncio.sleep(0)  # a fast link would never make us wait
        yield bytes(pending) + tar.ending()


@asynccontextmanager
async def staging_here(
    place: Place, request: Upload, why: CannotRun, folder: Path
) -> AsyncIterator[StagedHere]:
    """Keep an upload in a file with no name in `folder`. Unless the block commits it, nothing is changed."""
    try:
        files = await place.host.filesystem(
            place.target.id, running=place.target.state is TargetState.RUNNING
        )
    except Unsupported as error:
        raise why.with_obstacle(place, error.message) from None
    try:
        survey = await Survey.of(files, place, why)
        account = await account_of(place, survey)
        path, kind = await _destination(place, request, survey, account.home)
    except Ended:
        raise place.cut_off() from None
    try:
        spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    except OSError as error:
        raise _no_room(folder, cause(error)) from None
    with spool:
        yield StagedHere(place.at(str(path)), kind, survey, account.owner, spool, folder)


async def _destination(
    place: Place, request: Upload, survey: Survey, home: str
) -> tuple[PurePosixPath, FileKind]:
    """Return where a copy lands, with no link on the way, and its kind, by the rules of stage.sh."""
    given = place.path
    asked = PurePosixPath(survey.files.workdir, home + given[1:] if given.partition("/")[0] == "~" else given)
    path, there = await survey.resolve(asked)
    kind = request.kind
    if (there and there.kind is FileKind.FOLDER) or (
        kind is not FileKind.FOLDER and given.endswith(("/", "/."))
    ):
        if request.name:
            path, there = await survey.resolve(path / request.name)
        elif kind is FileKind.FILE:
            raise place.failure("is_folder", str(path), "")
        kind = kind or FileKind.FOLDER
    kind = kind or FileKind.FILE
    survey.require_visible(path)
    for parent in reversed(path.parents):
        _require_kind(place, parent, await survey.entry(parent), FileKind.FOLDER)
    _require_kind(place, path, there, kind)
    if kind is FileKind.FILE or not there:  # a folder that is there may have a writable mount in it
        survey.require_writable(path)
    return path, kind


def _require_kind(place: Place, path: PurePosixPath, there: FileStat | None, kind: FileKind) -> None:
    if there and there.kind is not kind:
        code = (
            "not_folder"
            if kind is FileKind.FOLDER
            else "is_folder"
            if there.kind is FileKind.FOLDER
            else "special"
        )
        raise place.failure(code, str(path), "")


def _no_room(folder: Path, why: str) -> StorageFailed:
    return StorageFailed(
        f"a copy to a target that runs no shell is first kept in {folder}, but {why}; nothing was copied,"
        " so free some space there"
    )
