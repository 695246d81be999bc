"""A container's files as the engine reaches them: from outside, as root, and blind to what is in memory."""

import base64
import io
import posixpath
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import PurePosixPath
from urllib.parse import quote

import msgspec
from msgspec import Struct

from runwatch.core.hosts.base import Archive
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import NotFound, Unsupported

KERNEL_FOLDERS = ("/dev", "/proc", "/sys")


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


class _Volume(Struct, rename="pascal"):
    options: dict[str, str] | None = None


class _Stat(Struct, rename="camel"):
    mode: int = 0
    link_target: str = ""


async def read_archive(api: Api, container: str, path: str, *, running: bool) -> Archive:
    found = api.decode(await api.request("GET", f"/containers/{container}/json"), _Container)
    in_memory = [*(found.host_config.tmpfs or ())]
    in_memory += (mount.destination for mount in found.mounts or () if mount.type == "tmpfs")
    url = f"/containers/{container}/archive?path="

    # A link at a time, as any of them may lead into memory, where the engine would read what lies beneath.
    real = PurePosixPath("/")
    names = posixpath.join(found.config.working_dir, path).split("/")
    for name in filter(None, names):
        real = PurePosixPath(posixpath.normpath(real / name))
        _refuse_any([mount for mount in (*in_memory, *KERNEL_FOLDERS) if real.is_relative_to(mount)])
        response = await api.request("HEAD", url + quote(str(real)))
        if response.status >= 300:
            raise NotFound("check the path")
        real = PurePosixPath(_link_target(api, response) or real)  # the engine follows it to the end
    _refuse_any([mount for mount in (*in_memory, *KERNEL_FOLDERS) if real.is_relative_to(mount)])
    _refuse_any([mount for mount in in_memory if running and PurePosixPath(mount).is_relative_to(real)])

    async def chunks() -> AsyncGenerator[bytes]:
        if isinstance(body := await api.stream(url + quote(str(real))), Response):
            raise api.refusal(body)
        try:
            while pieces := await body.read():
                yield b"".join(pieces)
        finally:
            body.close()

    return Archive(str(real), chunks())


async def put_program(api: Api, container: str, name: str, content: bytes) -> str:
    """Puts it in the top folder, whose changes are not among the container's own."""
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
    """Unpacks one entry in the top folder. Returns the engine's refusal, if there is one."""

    async def archive() -> AsyncIterator[bytes]:
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
            tar.addfile(entry, io.BytesIO(content))
        yield buffer.getvalue()

    answer = await api.slow_stream("PUT", f"/containers/{container}/archive?path=/", upload=archive())
    if isinstance(answer, Response):
        return answer
    answer.close()
    return None


def _refuse_any(mounts: list[str]) -> None:
    if mounts:
        raise Unsupported(f"{one_line(mounts[0])} is in memory, which only a command can read")


def _link_target(api: Api, response: Response) -> str:
    try:
        stat = base64.b64decode(response.headers.get("x-docker-container-path-stat", ""))
        return msgspec.json.decode(stat, type=_Stat).link_target
    except (ValueError, msgspec.DecodeError):
        raise api.refusal(response) from None
