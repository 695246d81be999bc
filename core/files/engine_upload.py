"""Uploads to a target that can run no script, by having its host write the files from outside.

A host can't rename a file there. So the whole copy is first spooled on this machine and checked against what
the target has, and only then does the host unpack it.
"""

import asyncio
import os
import shutil
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from msgspec.structs import replace

from runwatch.core.files.reader import ByteReader, UnexpectedEnd, read_header, untar
from runwatch.core.files.scripts import DISK_FULL, CannotRunScripts, TargetPath
from runwatch.core.hosts.base import ROOT, FileStat, Filesystem, Mount
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.model.errors import HostFailed, HostUnreachable, InvalidInput, StorageFailed, Unsupported
from runwatch.core.model.files import CopyValidator, FileKind, Member, Piece, Upload, WriteUpload
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.tar import BLOCK, TarWriter, member_of

LISTING_BYTES = 64 << 20  # a listing brings the files' contents too, so it is given up after so many
MAX_LINKS = 40  # in one path, as for the kernel
FOLDER = FileStat(FileKind.FOLDER)

LARGEST_TABLE = 8 << 20
LARGEST_ID = (1 << 31) - 1

RESERVED_BYTES = 256 << 20  # of the state folder's disk, which an upload leaves for the logs
READ_SIZE = 1 << 20
MANY_MEMBERS = 20  # from this many on, a folder is listed, rather than asked about name by name
PARTIAL_COPY = "so the copy may be there in part, with a file cut short"

Owner = tuple[int, int]


@asynccontextmanager
async def stage_by_engine(
    location: TargetPath, request: Upload, why: CannotRunScripts, folder: Path
) -> AsyncIterator["EngineUpload"]:
    """Spool an upload in an unnamed file in `folder`. Unless the block commits it, nothing is changed."""
    try:
        files = await location.host.filesystem(
            location.target.id, running=location.target.state is TargetState.RUNNING
        )
    except Unsupported as error:
        raise why.with_obstacle(location, error.message) from None
    try:
        existing = await _TargetFiles.of(files, location, why)
        account = await _find_account(location, existing)
        path, kind = await _destination(location, request, existing, account.home)
    except UnexpectedEnd:
        raise location.connection_lost() from None
    try:
        spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    except OSError as error:
        raise _no_space(folder, cause(error)) from None
    with spool:
        yield EngineUpload(location.at(str(path)), kind, existing, account.owner, spool, folder)


async def _destination(
    location: TargetPath, request: Upload, existing: "_TargetFiles", home: str
) -> tuple[PurePosixPath, FileKind]:
    """Return where a copy lands, with no link on the way, and its kind, by the rules of stage.sh."""
    given = location.path
    asked = PurePosixPath(
        existing.files.workdir, home + given[1:] if given.partition("/")[0] == "~" else given
    )
    path, current = await existing.resolve(asked)
    kind = request.kind
    if (current and current.kind is FileKind.FOLDER) or (
        kind is not FileKind.FOLDER and given.endswith(("/", "/."))
    ):
        if request.name:
            path, current = await existing.resolve(path / request.name)
        elif kind is FileKind.FILE:
            raise location.failure("is_folder", str(path), "")
        kind = kind or FileKind.FOLDER
    kind = kind or FileKind.FILE
    existing.require_visible(path)
    for parent in reversed(path.parents):
        _require_kind(location, parent, await existing.entry(parent), FileKind.FOLDER)
    _require_kind(location, path, current, kind)
    if kind is FileKind.FILE or not current:  # a folder that is there may have a writable mount in it
        existing.require_writable(path)
    return path, kind


class _SpooledMember(NamedTuple):
    member: Member
    offset: int  # of its contents, in the spool


class _Write(NamedTuple):
    member: Member  # whose paths start at its mount
    offset: int
    owner: Owner


class EngineUpload:
    """An upload into a spool on this machine: `fill` it, and then `commit` it."""

    def __init__(
        self,
        location: TargetPath,
        kind: FileKind,
        existing: "_TargetFiles",
        owner: Owner,
        spool: IO[bytes],
        folder: Path,
    ) -> None:
        self.location, self.validator = location, CopyValidator(kind)
        self._existing, self._owner, self._spool, self._folder = existing, owner, spool, folder
        self._spooled: list[_SpooledMember] = []

    async def fill(self, writes: AsyncGenerator[WriteUpload]) -> None:
        """Write the client's pieces to the spool."""
        async for write in writes:
            try:
                await asyncio.to_thread(self._spool_pieces, self.validator.admit(write.pieces))
            except OSError as error:
                raise _no_space(self._folder, cause(error)) from None
        self.validator.check_whole()

    async def commit(self) -> None:
        """Check the copy against the target, and have the host unpack it, one mount at a time."""
        try:
            plan = await self._plan()
        except UnexpectedEnd:
            raise self.location.connection_lost() from None
        for mount, writes in plan.items():
            try:
                stderr = await self._existing.files.unpack(mount, self._archive(writes))
            except HostUnreachable:
                raise HostUnreachable(
                    f"contact with {self.location} was lost, {PARTIAL_COPY}; copy it again"
                ) from None
            if stderr:
                why = "its disk is full" if DISK_FULL.search(stderr) else stderr
                raise HostFailed(
                    f"can't write {self.location}: {why}, {PARTIAL_COPY}; put that right, and copy it again"
                )

    def _spool_pieces(self, pieces: list[Piece]) -> None:
        if shutil.disk_usage(self._folder).free < RESERVED_BYTES:
            raise _no_space(self._folder, f"it has under {RESERVED_BYTES >> 20} MiB free")
        for piece in pieces:
            if isinstance(piece, Member):
                self._spooled.append(_SpooledMember(piece, self._spool.tell()))
            else:
                self._spool.write(piece)
        self._spool.flush()

    async def _plan(self) -> dict[PurePosixPath, list[_Write]]:
        """Return what to write in each mount. Raise for whatever would stop that, and change nothing."""
        existing, top = self._existing, PurePosixPath(self.location.path)
        plan: defaultdict[PurePosixPath, list[_Write]] = defaultdict(list)
        written: dict[bytes, tuple[PurePosixPath, _Write]] = {}
        folders: dict[bytes, PurePosixPath] = {}

        def add(path: PurePosixPath, member: Member, offset: int, owner: Owner) -> None:
            mount, name = existing.require_writable(path).path, member.path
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
            if not await existing.entry(parent):
                add(parent, Member(b"", FileKind.FOLDER), 0, self._owner)
        if len(self._spooled) >= MANY_MEMBERS and await existing.entry(top):
            await existing.list_folder(top)
        for member, offset in self._spooled:
            folder, _, name = member.path.rpartition(b"/")
            path = folders[folder] / os.fsdecode(name) if member.path else top
            existing.require_visible(path)
            current = await existing.entry(path)
            if member.kind is FileKind.FOLDER:
                if current and current.leads_to:  # a merge goes through a link, as a command's would
                    path, found = await existing.resolve(path)
                    existing.require_visible(path)
                    current = found or current
                _require_kind(self.location, path, current, FileKind.FOLDER)
                folders[member.path] = path
                if not current:
                    add(path, member, offset, self._owner)
                continue
            owner = self._owner
            if current and current.kind is not FileKind.LINK:
                _require_kind(self.location, path, current, FileKind.FILE)
                existing.require_writable(path)
                owner = await existing.owner(path) or owner
                member = replace(member, mode=current.mode) if member.mode is None else member
            if member.kind is FileKind.FILE and member.size is None:
                member = replace(member, size=self.validator.size)
            add(path, member, offset, owner)
        return plan

    async def _archive(self, writes: list[_Write]) -> AsyncGenerator[bytes]:
        """Yield a tar archive of these writes, with their contents from the spool."""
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


class _TargetFiles:
    """What a target has where an upload would land, and whether a command there would see what is written.

    It asks the host about each path once at most. Only `resolve` follows links.
    """

    def __init__(self, files: Filesystem, location: TargetPath, why: CannotRunScripts) -> None:
        self.files, self._location, self._why = files, location, why
        self._mounts = {ROOT: Mount(ROOT)}
        self._entries: dict[PurePosixPath, FileStat | None] = {ROOT: FOLDER}
        self._owners: dict[PurePosixPath, tuple[int, int]] = {}
        self._listing_tried: set[PurePosixPath] = set()
        self._listed: set[PurePosixPath] = set()  # folders of which every name is known

    @classmethod
    async def of(cls, files: Filesystem, location: TargetPath, why: CannotRunScripts) -> "_TargetFiles":
        """Return the view of a target's files, with the paths of its mounts resolved."""
        existing = cls(files, location, why)
        found = [
            (mount, mount.path, None) if mount.usual else (mount, *await existing.resolve(mount.path))
            for mount in files.mounts
        ]
        existing._mounts = {path: mount._replace(path=path) for mount, path, _ in found}
        existing._entries = {path: None if mount.hidden else entry or FOLDER for mount, path, entry in found}
        return existing

    async def resolve(self, path: PurePosixPath) -> tuple[PurePosixPath, FileStat | None]:
        """Return where an absolute path leads, and what is there."""
        real, names, links = ROOT, list(path.parts[1:]), 0
        while names:
            name = names.pop(0)
            real = real.parent if name == ".." else real / name
            if (entry := await self.entry(real)) and entry.leads_to:
                if (links := links + 1) > MAX_LINKS:
                    raise self._location.failure("dangling", str(real), "")
                real, names = ROOT, [*entry.leads_to.parts[1:], *names]
        return real, await self.entry(real)

    async def entry(self, path: PurePosixPath) -> FileStat | None:
        """Return what is at a path that has no link on its way, or None if nothing is."""
        if path in self._entries:
            return self._entries[path]
        parent, mount = await self.entry(path.parent), self._mount_of(path)
        if not parent or parent.kind is not FileKind.FOLDER or mount.hidden:
            return None
        if may_be_link := self.files.hides_links and mount.path != ROOT:
            await self.list_folder(mount.path)
        if path not in self._entries:
            entry = self._entries[path] = None if path.parent in self._listed else await self.files.stat(path)
            if entry and may_be_link and (info := await self._header(path)) and info.name != path.name:
                obstacle = f"{one_line(str(path))} is a link in a mount, which only a command can follow"
                raise self._why.with_obstacle(self._location, obstacle)
        return self._entries[path]

    async def owner(self, file: PurePosixPath) -> tuple[int, int] | None:
        """Return the ids of a file's user and group, where the host tells them."""
        if not self.files.tells_owners:
            return None
        if file not in self._owners and (info := await self._header(file)):
            return info.uid, info.gid
        return self._owners.get(file)

    async def list_folder(self, top: PurePosixPath) -> None:
        """Learn what is in a folder and below it by one request, since a host can take 50 ms for each."""
        if top in self._listing_tried or top in self._listed:
            return
        self._listing_tried.add(top)
        folders, left, mount = [], LISTING_BYTES, self._mount_of(top)
        async with aclosing(self.files.read(top)) as archive:
            reader, first = ByteReader(archive), None
            while info := await read_header(reader):
                first = os.fsencode(info.name) if first is None else first
                member = member_of(info, first)
                if self._mount_of(path := top / os.fsdecode(member.path).lstrip("/")) is mount:
                    kind = FileKind.FILE if member.kind is FileKind.HARD_LINK else member.kind
                    leads_to = path.parent / info.linkname if kind is FileKind.LINK else None
                    self._entries[path] = FileStat(kind, info.mode & 0o777, leads_to)
                    self._owners[path] = info.uid, info.gid
                    if kind is FileKind.FOLDER:
                        folders.append(path)
                size = member.size or 0
                if (left := left - BLOCK - size) < 0:
                    return
                async for _ in reader.pieces(size + -size % BLOCK):
                    pass
        self._listed.update(folders)

    def require_visible(self, path: PurePosixPath) -> Mount:
        """Return a path's mount. Raises Unsupported where a command would not see what is written."""
        if (mount := self._mount_of(path)).hidden:
            raise self._why.with_obstacle(self._location, f"{one_line(str(mount.path))} {mount.hidden}")
        return mount

    def require_writable(self, path: PurePosixPath) -> Mount:
        """Return the mount in which a path can be made or replaced, or raise the reason why it can't."""
        if not (mount := self.require_visible(path)).writable:
            raise self._location.failure("write", str(path), "read-only file system")
        if mount.path == path:
            obstacle = f"{one_line(str(path))} is itself a mount, which only a command can write"
            raise self._why.with_obstacle(self._location, obstacle)
        return mount

    async def _header(self, path: PurePosixPath) -> tarfile.TarInfo | None:
        async with aclosing(self.files.read(path)) as archive:
            return await read_header(ByteReader(archive))

    def _mount_of(self, path: PurePosixPath) -> Mount:
        return next(self._mounts[one] for one in (path, *path.parents) if one in self._mounts)


class _Account(NamedTuple):
    owner: tuple[int, int]  # the ids of the user and the group
    home: str


async def _find_account(location: TargetPath, existing: _TargetFiles) -> _Account:
    """Return the account that a command would run as, by the rules of `docker exec --user`."""
    user, _, group = (location.user or existing.files.user).partition(":")
    user = user or "0"
    row = await _find_row(existing, "/etc/passwd", user, fields=6) or [
        user,
        "",
        "0" if user == "root" else user,
        "0",
        "",
        "/",
    ]
    group_id = group or row[3]
    if not group_id.isdecimal() and (found := await _find_row(existing, "/etc/group", group, fields=3)):
        group_id = found[2]
    for what, name, number in (("user", user, row[2]), ("group", group, group_id)):
        if not (number.isdecimal() and len(number) <= 10 and int(number) <= LARGEST_ID):
            raise HostFailed(
                f"{location.target.target} has no {what} '{one_line(name)}'; name another, or its number"
            )
    return _Account((int(row[2]), int(group_id)), existing.files.home or row[5])


async def _find_row(existing: _TargetFiles, table: str, name: str, *, fields: int) -> list[str] | None:
    """Return the row of /etc/passwd or /etc/group that has this name or id."""
    path, entry = await existing.resolve(PurePosixPath(table))
    if not entry or entry.kind is not FileKind.FILE:
        return None
    text = bytearray()
    async with aclosing(existing.files.read(path)) as archive, aclosing(untar(ByteReader(archive))) as pieces:
        async for piece in pieces:
            if isinstance(piece, memoryview) and len(text := text + piece) > LARGEST_TABLE:
                break
    rows = (line.strip().split(":") for line in text.decode(errors="replace").splitlines())
    return next((row for row in rows if len(row) >= fields and name in (row[0], row[2])), None)


def _require_kind(
    location: TargetPath, path: PurePosixPath, current: FileStat | None, kind: FileKind
) -> None:
    """Raise Conflict if what is at a path is not of this kind."""
    if current and current.kind is not kind:
        found = "is_folder" if current.kind is FileKind.FOLDER else "special"
        code = "not_folder" if kind is FileKind.FOLDER else found
        raise location.failure(code, str(path), "")


def _no_space(folder: Path, why: str) -> StorageFailed:
    return StorageFailed(
        f"a copy to a target that runs no shell is first kept in {folder}, but {why}; nothing was copied,"
        " so free some space there"
    )
