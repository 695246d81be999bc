"""Where Podman's socket is, what to do when it is not there, and what a Podman can't do."""

import os
from pathlib import Path

ROOTFUL_SOCKET = "/run/podman/podman.sock"
ROOTLESS_SOCKET = "podman/podman.sock"  # in the user's runtime folder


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
