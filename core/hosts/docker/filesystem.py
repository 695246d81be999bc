"""Reads and writes a container's files from outside, by the archive calls that `docker cp` uses.

The engine acts as root, and can't see mounts that are in memory: it would use the folder beneath them.
"""

import base64
import io
import posixpath
import tarfile
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import closing
from pathlib import PurePosixPath
from urllib.parse import quote

import msgspec
from msgspec import Struct

from runwatch.core.hosts.base import ROOT, Archive, FileStat, Filesystem, Mount
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, NotFound, Unsupported
from runwatch.core.model.files import FileKind

KERNEL_FOLDERS = ("/dev", "/proc", "/sys")

IN_MEMORY = "is in memory, which only a command can write"
ENGINE_FILES = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf")
PODMAN_FILES = ("/run/.containerenv", "/run/secrets")
# Podman mounts these in memory for a container that runs systemd.
SYSTEMD_FOLDERS = ("/run", "/tmp", "/var/log/journal", "/var/lib/journal")
# Bits of Go's FileMode.
FOLDER, LINK, SPECIAL = 1 << 31, 1 << 27, 0b111 << 24 | 1 << 21 | 1 << 19


class _Mount(Struct, rename="pascal"):
    type: str = ""
    name: str = ""
    destination: str = ""
    writable: bool = msgspec.field(default=True, name="RW")


class _Config(Struct, frozen=True, rename="pascal"):
    working_dir: str = ""
    user: str = ""
    env: list[str] | None = None
    systemd_mode: bool = False


class _HostConfig(Struct, frozen=True, rename="pascal"):
    tmpfs: dict[str, str] | None = None
    readonly_rootfs: bool = False


class _Container(Struct, rename="pascal"):
    config: _Config = _Config()
    host_config: _HostConfig = _HostConfig()
    mounts: list[_Mount] | None = None


class DockerFilesystem(Filesystem):
    """The files of one container."""

    def __init__(
        self, api: Api, container: str, found: _Container, mounts: list[Mount], *, running: bool
    ) -> None:
        self._api, self._container = api, container
        self._binds = {PurePosixPath(one.destination) for one in found.mounts or () if one.type == "bind"}
        self.workdir, self.user, self.mounts = found.config.working_dir or "/", found.config.user, mounts
        homes = (one.removeprefix("HOME=") for one in found.config.env or () if one.startswith("HOME="))
        self.home = next(homes, None)
        self.tells_owners = not api.podman  # Podman names the container's user for every file
        self.hides_links = bool(api.podman) and not running

    @classmethod
    async def of(cls, api: Api, container: str, *, running: bool) -> "DockerFilesystem":
        """Inspect a container, and return its filesystem with every mount that a write must avoid."""
        found = api.decode(await api.request("GET", f"/containers/{container}/json"), _Container)
        mounts = [Mount(ROOT, not found.host_config.readonly_rootfs)]
        managed = (*ENGINE_FILES, *(PODMAN_FILES if api.podman else ()))
        mounts += (Mount(PurePosixPath(path), hidden="is the engine's own", usual=True) for path in managed)
        mounts += (Mount(PurePosixPath(path), hidden=IN_MEMORY, usual=True) for path in KERNEL_FOLDERS)
        in_memory = [*(found.host_config.tmpfs or ())]
        if api.podman:  # only Podman's own API says whether a container runs systemd
            own = api.decode(await api.request("GET", f"/libpod/containers/{container}/json"), _Container)
            in_memory += SYSTEMD_FOLDERS if own.config.systemd_mode else ()
        mounts += (Mount(PurePosixPath(path), hidden=IN_MEMORY) for path in in_memory)
        for mount in found.mounts or ():
            temporary = mount.type == "tmpfs"
            if mount.type == "volume" and not running:  # a volume in memory would last only for the copy
                volume = api.decode(await api.request("GET", f"/volumes/{quote(mount.name)}"), _Volume)
                temporary = (volume.options or {}).get("type") in ("tmpfs", "ramfs")
            mounts.append(
                Mount(PurePosixPath(mount.destination), mount.writable, IN_MEMORY if temporary else None)
            )
        return cls(api, container, found, mounts, running=running)

    async def stat(self, path: PurePosixPath) -> FileStat | None:
        response = await self._api.request("HEAD", self._url(path))
        # Podman says 404 of a link that leads nowhere, and describes it all the same.
        if not (header := response.headers.get("x-docker-container-path-stat")):
            if response.status == 404:
                return None
            if path in self._binds:  # a stopped Podman container's bound file
                return FileStat(FileKind.FILE)
            raise HostFailed(
                f"the engine can't look at {one_line(str(path))}; check for a loop of links there"
            )
        try:
            found = msgspec.json.decode(base64.urlsafe_b64decode(header), type=_Stat)
        except (ValueError, msgspec.DecodeError):
            raise self._api.refusal(response) from None
        if found.mode & LINK:
            return FileStat(FileKind.LINK, leads_to=ROOT / found.link_target)
        if response.status == 404:
            return None
        kind = FileKind.OTHER if found.mode & SPECIAL else FileKind.FILE
        if found.mode & FOLDER:
            kind = FileKind.FOLDER
        return FileStat(kind, found.mode & 0o777)

    async def read(self, path: PurePosixPath) -> AsyncGenerator[bytes]:
        if isinstance(body := await self._api.stream(self._url(path)), Response):
            raise self._api.refusal(body)
        with closing(body):
            async for piece in body:
                yield piece

    async def unpack(self, folder: PurePosixPath, archive: AsyncIterable[bytes]) -> str | None:
        # The archive itself names the owners.
        url = f"{self._url(folder)}&copyUIDGID=false&noOverwriteDirNonDir=true"
        if isinstance(answer := await self._api.slow_stream("PUT", url, upload=archive), Response):
            return answer.message
        answer.close()
        return None

    def _url(self, path: PurePosixPath) -> str:
        return f"/containers/{self._container}/archive?path={quote(str(path), errors='surrogateescape')}"


async def read_archive(api: Api, container: str, path: str, *, running: bool) -> Archive:
    """Return a path as a tar archive, as `Host.archive` does."""
    found = api.decode(await api.request("GET", f"/containers/{container}/json"), _Container)
    in_memory = [*(found.host_config.tmpfs or ())]
    in_memory += (mount.destination for mount in found.mounts or () if mount.type == "tmpfs")
    url = f"/containers/{container}/archive?path="

    # Resolve one name at a time, as any link may lead into a mount that is in memory.
    real = PurePosixPath("/")
    names = posixpath.join(found.config.working_dir, path).split("/")
    for name in filter(None, names):
        real = PurePosixPath(posixpath.normpath(real / name))
        _refuse_in_memory([mount for mount in (*in_memory, *KERNEL_FOLDERS) if real.is_relative_to(mount)])
        response = await api.request("HEAD", url + quote(str(real)))
        if response.status >= 300:
            raise NotFound("check the path")
        real = PurePosixPath(_link_target(api, response) or real)  # the engine follows it to the end
    _refuse_in_memory([mount for mount in (*in_memory, *KERNEL_FOLDERS) if real.is_relative_to(mount)])
    _refuse_in_memory([mount for mount in in_memory if running and PurePosixPath(mount).is_relative_to(real)])

    async def chunks() -> AsyncGenerator[bytes]:
        if isinstance(body := await api.stream(url + quote(str(real))), Response):
            raise api.refusal(body)
        with closing(body):
            async for piece in body:
                yield piece

    return Archive(str(real), chunks())


async def put_program(api: Api, container: str, name: str, content: bytes) -> str:
    """Write a program into the container's root folder, and return its path.

    Unlike any other folder, that one is not listed as changed afterwards.
    """
    entry = tarfile.TarInfo(name)
    entry.mode, entry.size = 0o755, len(content)
    if refusal := await put_entry(api, container, entry, content):
        if "read-only" in refusal.message:
            raise Unsupported("its files are read-only")
        raise Unsupported(f"the engine could not write to it ({refusal.message})")
    return f"/{name}"


async def put_entry(
    api: Api, container: str, entry: tarfile.TarInfo, content: bytes = b""
) -> Response | None:
    """Unpack one tar entry in the container's root folder. Return the engine's error response, if any."""
    archive = tar_of(entry, content)
    answer = await api.slow_stream("PUT", f"/containers/{container}/archive?path=/", upload=archive)
    if isinstance(answer, Response):
        return answer
    answer.close()
    return None


class _Volume(Struct, rename="pascal"):
    options: dict[str, str] | None = None


class _Stat(Struct, rename="camel"):
    mode: int = 0
    link_target: str = ""


async def tar_of(entry: tarfile.TarInfo, content: bytes) -> AsyncIterator[bytes]:
    """Yield a tar archive with one entry, for an upload."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        tar.addfile(entry, io.BytesIO(content))
    yield buffer.getvalue()


def _refuse_in_memory(mounts: list[str]) -> None:
    """Raise Unsupported if there are any of these mounts, which the engine can't read."""
    if mounts:
        raise Unsupported(f"{one_line(mounts[0])} is in memory, which only a command can read")


def _link_target(api: Api, response: Response) -> str:
    """Return where the path that a response describes leads, or "" if it is not a link."""
    try:
        stat = base64.urlsafe_b64decode(response.headers.get("x-docker-container-path-stat", ""))
        return msgspec.json.decode(stat, type=_Stat).link_target
    except (ValueError, msgspec.DecodeError):
        raise api.refusal(response) from None
