"""A container's files by the engine's archive calls, which `docker cp` uses."""

import base64
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import closing
from pathlib import PurePosixPath
from urllib.parse import quote

import msgspec

from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.archive import KERNEL_FOLDERS, _Container, _Stat, _Volume
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.filesystem import ROOT, Entry, Filesystem, Mount
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.files import FileKind

IN_MEMORY = "is in memory, which only a command can write"
ENGINES_FILES = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf")
PODMANS_FILES = ("/run/.containerenv", "/run/secrets")
SYSTEMD_FOLDERS = (
    "/run",
    "/tmp",
    "/var/log/journal",
    "/var/lib/journal",
)  # in memory, where Podman runs that
# Bits of Go's FileMode.
FOLDER, LINK, SPECIAL = 1 << 31, 1 << 27, 0b111 << 24 | 1 << 21 | 1 << 19


class DockerFilesystem(Filesystem):
    def __init__(
        self, api: Api, container: str, found: _Container, mounts: list[Mount], *, running: bool
    ) -> None:
        self._api, self._container = api, container
        self._binds = {PurePosixPath(one.destination) for one in found.mounts or () if one.type == "bind"}
        self.workdir, self.user, self.mounts = found.config.working_dir or "/", found.config.user, mounts
        homes = (one.removeprefix("HOME=") for one in found.config.env or () if one.startswith("HOME="))
        self.home = next(homes, None)
        self.tells_owners = not api.podman  # which gives every file to the container's user
        self.hides_links = bool(api.podman) and not running

    @classmethod
    async def of(cls, api: Api, container: str, *, running: bool) -> "DockerFilesystem":
        found = api.decode(await api.request("GET", f"/containers/{container}/json"), _Container)
        mounts = [Mount(ROOT, not found.host_config.readonly_rootfs)]
        engines = (*ENGINES_FILES, *(PODMANS_FILES if api.podman else ()))
        mounts += (Mount(PurePosixPath(path), hidden="is the engine's own", usual=True) for path in engines)
        mounts += (Mount(PurePosixPath(path), hidden=IN_MEMORY, usual=True) for path in KERNEL_FOLDERS)
        in_memory = [*(found.host_config.tmpfs or ())]
        if api.podman:  # only its own route says whether a container runs systemd
            own = api.decode(await api.request("GET", f"/libpod/containers/{container}/json"), _Container)
            in_memory += SYSTEMD_FOLDERS if own.config.systemd_mode else ()
        mounts += (Mount(PurePosixPath(path), hidden=IN_MEMORY) for path in in_memory)
        for mount in found.mounts or ():
            fleeting = mount.type == "tmpfs"
            if mount.type == "volume" and not running:  # one in memory is mounted for the copy alone
                volume = api.decode(await api.request("GET", f"/volumes/{quote(mount.name)}"), _Volume)
                fleeting = (volume.options or {}).get("type") in ("tmpfs", "ramfs")
            mounts.append(
                Mount(PurePosixPath(mount.destination), mount.writable, IN_MEMORY if fleeting else None)
            )
        return cls(api, container, found, mounts, running=running)

    async def stat(self, path: PurePosixPath) -> Entry | None:
        response = await self._api.request("HEAD", self._url(path))
        # Podman says 404 of a link that leads nowhere, and describes it all the same.
        if not (header := response.headers.get("x-docker-container-path-stat")):
            if response.status == 404:
                return None
            if path in self._binds:  # a stopped Podman container's bound file
                return Entry(FileKind.FILE)
            raise HostFailed(
                f"the engine can't look at {one_line(str(path))}; check for a loop of links there"
            )
        try:
            found = msgspec.json.decode(base64.urlsafe_b64decode(header), type=_Stat)
        except (ValueError, msgspec.DecodeError):
            raise self._api.refusal(response) from None
        if found.mode & LINK:
            return Entry(FileKind.LINK, leads_to=ROOT / found.link_target)
        if response.status == 404:
            return None
        kind = (
            FileKind.FOLDER
            if found.mode & FOLDER
            else FileKind.OTHER
            if found.mode & SPECIAL
            else FileKind.FILE
        )
        return Entry(kind, found.mode & 0o777)

    async def read(self, path: PurePosixPath) -> AsyncGenerator[bytes]:
        if isinstance(body := await self._api.stream(self._url(path)), Response):
            raise self._api.refusal(body)
        with closing(body):
            while chunks := await body.read():
                yield b"".join(chunks)

    async def unpack(self, folder: PurePosixPath, archive: AsyncIterable[bytes]) -> str | None:
        url = (
            f"{self._url(folder)}&copyUIDGID=false&noOverwriteDirNonDir=true"  # the archive names the owners
        )
        if isinstance(answer := await self._api.slow_stream("PUT", url, upload=archive), Response):
            return answer.message
        answer.close()
        return None

    def _url(self, path: PurePosixPath) -> str:
        return f"/containers/{self._container}/archive?path={quote(str(path), errors='surrogateescape')}"
