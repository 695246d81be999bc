"""Where Podman's socket is, what to do when it is not there, and what a Podman can't do."""

import asyncio
import os
from pathlib import Path

from msgspec import Struct

from runwatch.core.hosts.docker.api import Api

ROOTFUL_SOCKET = "/run/podman/podman.sock"
ROOTLESS_SOCKET = "podman/podman.sock"  # in the user's runtime folder
NO_CGROUPS = "a rootless Podman on cgroups v1 can't limit or measure CPU and memory; use cgroups v2"


class _Info(Struct, rename="pascal"):
    rootless: bool = False
    cgroup_version: str = ""


class Cgroups:
    """Whether containers get their own. A Podman that gives none still takes limits, and reports figures."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._asking = asyncio.Lock()  # it takes Podman a good part of a second
        self.lacking: bool | None = None  # until it has been asked

    async def are_lacking(self) -> bool:
        await self._api.version()
        async with self._asking:
            if self._api.podman and self.lacking is None:
                info = self._api.decode(await self._api.request("GET", "/info"), _Info)
                self.lacking = info.rootless and info.cgroup_version == "1"
        return bool(self.lacking)


def is_podmans(socket: str) -> bool:
    return Path(socket).name == "podman.sock"


def how_to_start(socket: str) -> str:
    """Podman has no daemon: its socket is a service that is off until someone turns it on."""
    rootful = socket.removeprefix("/var") == ROOTFUL_SOCKET
    return f"`{'sudo systemctl' if rootful else 'systemctl --user'} enable --now podman.socket`"


def sockets(runtime: Path | None) -> list[Path]:
    """First the one whose containers `podman ps` shows this user."""
    if not os.geteuid():
        return [Path(ROOTFUL_SOCKET)]
    return [(runtime or Path(f"/run/user/{os.geteuid()}")) / ROOTLESS_SOCKET, Path(ROOTFUL_SOCKET)]
