"""What a target has where an upload from outside would land, and whether a command would see that."""

import os
import tarfile
from contextlib import aclosing
from pathlib import PurePosixPath

from runwatch.core.files.place import Place
from runwatch.core.files.reader import Reader
from runwatch.core.files.script import CannotRun
from runwatch.core.files.untar import read_header
from runwatch.core.hosts.base import ROOT, FileStat, Filesystem, Mount
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.files import FileKind
from runwatch.core.model.tar import BLOCK, member_of

LISTING_BYTES = 64 << 20  # a listing brings the files' contents too, so it is given up after so many
MOST_LINKS = 40  # in one path, as for the kernel
FOLDER = FileStat(FileKind.FOLDER)


class Survey:
    """It asks the host about each path once at most. Only `resolve` takes a path by way of a link."""

    def __init__(self, files: Filesystem, place: Place, why: CannotRun) -> None:
        self.files, self._place, self._why = files, place, why
        self._mounts = {ROOT: Mount(ROOT)}
        self._entries: dict[PurePosixPath, FileStat | None] = {ROOT: FOLDER}
        self._owners: dict[PurePosixPath, tuple[int, int]] = {}
        self._tops: set[PurePosixPath] = set()  # of the listings so far
        self._listed: set[PurePosixPath] = set()  # folders of which every name is known

    @classmethod
    async def of(cls, files: Filesystem, place: Place, why: CannotRun) -> "Survey":
        survey = cls(files, place, why)
        found = [
            (mount, mount.path, None) if mount.usual else (mount, *await survey.resolve(mount.path))
            for mount in files.mounts
        ]
        survey._mounts = {path: mount._replace(path=path) for mount, path, _ in found}
        survey._entries = {path: None if mount.hidden else entry or FOLDER for mount, path, entry in found}
        return survey

    async def resolve(self, path: PurePosixPath) -> tuple[PurePosixPath, FileStat | None]:
        """Return where an absolute path leads, and what is there."""
        real, names, links = ROOT, list(path.parts[1:]), 0
        while names:
            name = names.pop(0)
            real = real.parent if name == ".." else real / name
            if (entry := await self.entry(real)) and entry.leads_to:
                if (links := links + 1) > MOST_LINKS:
                    raise self._place.failure("dangling", str(real), "")
                real, names = ROOT, [*entry.leads_to.parts[1:], *names]
        return real, await self.entry(real)

    async def entry(self, path: PurePosixPath) -> FileStat | None:
        if path in self._entries:
            return self._entries[path]
        parent, mount = await self.entry(path.parent), self._mount_of(path)
        if not parent or parent.kind is not FileKind.FOLDER or mount.hidden:
            return None
        if doubtful := self.files.hides_links and mount.path != ROOT:
            await self.list_folder(mount.path)
        if path not in self._entries:
            entry = self._entries[path] = None if path.parent in self._listed else await self.files.stat(path)
            if entry and doubtful and (info := await self._header(path)) and info.name != path.name:
                obstacle = f"{one_line(str(path))} is a link in a mount, which only a command can follow"
                raise self._why.with_obstacle(self._place, obstacle)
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
        if top in self._tops or top in self._listed:
            return
        self._tops.add(top)
        folders, left, mount = [], LISTING_BYTES, self._mount_of(top)
        async with aclosing(self.files.read(top)) as archive:
            reader, first = Reader(archive), None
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
            raise self._why.with_obstacle(self._place, f"{one_line(str(mount.path))} {mount.hidden}")
        return mount

    def require_writable(self, path: PurePosixPath) -> Mount:
        """Return the mount in which a path can be made or replaced, or raise the reason why it can't."""
        if not (mount := self.require_visible(path)).writable:
            raise self._place.failure("write", str(path), "read-only file system")
        if mount.path == path:
            obstacle = f"{one_line(str(path))} is itself a mount, which only a command can write"
            raise self._why.with_obstacle(self._place, obstacle)
        return mount

    async def _header(self, path: PurePosixPath) -> tarfile.TarInfo | None:
        async with aclosing(self.files.read(path)) as archive:
            return await read_header(Reader(archive))

    def _mount_of(self, path: PurePosixPath) -> Mount:
        return next(self._mounts[one] for one in (path, *path.parents) if one in self._mounts)
