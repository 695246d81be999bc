"""Finds a socket where Docker's configuration names none: the system's, a rootless one, Podman's."""

import os
import shutil
from pathlib import Path

from runwatch.core.hosts.docker import macos, podman
from runwatch.core.hosts.endpoints import SYSTEM_SOCKET
from runwatch.core.model.hosts import Ambient


def default_socket(ambient: Ambient) -> Path:
    """Return the socket to use. With none, the one that is missed decides which advice is given."""
    system, path = Path(SYSTEM_SOCKET), ambient.env.get("PATH", os.defpath)
    if macos.is_this_machine():
        return macos.default_socket(system, ambient)
    if os.access(system, os.W_OK):
        return system
    runtime = Path(ambient.cwd, folder) if (folder := ambient.env.get("XDG_RUNTIME_DIR")) else None
    if runtime and os.access(runtime / "docker.sock", os.F_OK):
        return runtime / "docker.sock"
    podmans = podman.sockets(runtime)
    if usable := next((socket for socket in podmans if os.access(socket, os.W_OK)), None):
        return usable
    has_docker = os.access(system, os.F_OK) or shutil.which("docker", path=path)
    return podmans[0] if not has_docker and shutil.which("podman", path=path) else system
