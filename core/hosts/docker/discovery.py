"""Finds an engine's socket when Docker's configuration names none, and says how to start that engine.

On Linux it is the system's Docker, a rootless Docker or Podman. On a Mac each engine runs in a virtual
machine, and has a socket in a place of its own.
"""

import os
import re
import shlex
import shutil
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from runwatch.core.hosts.endpoints import SYSTEM_SOCKET
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.paths import socket_address

PODMAN_MACHINE = "podman-machine-default"
# For each engine: how its socket's path ends (capturing any profile or machine name), its name, and the
# command that starts it.
MACOS_ENGINES = (
    (r"colima/(?:default/|([^/]+)/)?docker\.sock", "Colima", "colima start"),
    (rf"/podman/(?:{PODMAN_MACHINE}|([^/]+))-api\.sock", "Podman's machine", "podman machine start"),
    (r"/podman\.sock", "Podman's machine", "podman machine start"),
    (r"/\.docker/run/docker\.sock", "Docker Desktop", "open -a Docker"),
    (r"/\.orbstack/run/docker\.sock", "OrbStack", "orb start"),
    (r"/\.rd/docker\.sock", "Rancher Desktop", "rdctl start"),
)

ROOTFUL_SOCKET = "/run/podman/podman.sock"
ROOTLESS_SOCKET = "podman/podman.sock"  # in the user's runtime folder


def default_socket(caller_env: CallerEnvironment) -> Path:
    """Return the socket to use. If none exists, return the likeliest, which decides the advice given."""
    system, path = Path(SYSTEM_SOCKET), caller_env.env.get("PATH", os.defpath)
    if on_macos():
        return _macos_socket(system, caller_env)
    if os.access(system, os.W_OK):
        return system
    runtime = Path(caller_env.cwd, folder) if (folder := caller_env.env.get("XDG_RUNTIME_DIR")) else None
    if runtime and os.access(runtime / "docker.sock", os.F_OK):
        return runtime / "docker.sock"
    podmans = podman_sockets(runtime)
    if usable := next((socket for socket in podmans if os.access(socket, os.W_OK)), None):
        return usable
    has_docker = os.access(system, os.F_OK) or shutil.which("docker", path=path)
    return podmans[0] if not has_docker and shutil.which("podman", path=path) else system


def on_macos() -> bool:
    """Return whether this machine is a Mac."""
    return sys.platform == "darwin"


def _macos_socket(system: Path, caller_env: CallerEnvironment) -> Path:
    """Return the first socket that answers, or else that of an engine which is installed."""
    candidates = list(_macos_candidates(caller_env))
    present = [path for path in (system, *(path for _, path in candidates)) if os.access(path, os.W_OK)]
    if present:  # a machine that was stopped can leave its socket behind
        return next(filter(_answers, present), present[0]) if present[1:] else present[0]
    programs = caller_env.env.get("PATH", os.defpath)
    return next((path for name, path in candidates if name and shutil.which(name, path=programs)), system)


def macos_not_running(path: str) -> str:
    """Return the message for a socket on a Mac at which nothing listens."""
    for pattern, engine, command in MACOS_ENGINES:
        if found := re.search(f"{pattern}$", os.path.realpath(path)):  # Docker's path may be a link to it
            start = one_line(" ".join([command, *map(shlex.quote, filter(None, found.groups()))]))
            return f"{engine} is not running at {path}; start it with `{start}`"
    return (
        f"there is no Docker engine at {path}; start Docker Desktop, or run `colima start`"
        " or `podman machine start`"
    )


def _macos_candidates(caller_env: CallerEnvironment) -> Iterator[tuple[str | None, Path]]:
    """Yield each place where a socket may be, with the program that shows its engine is installed."""

    def folder(variable: str, usual: Path) -> Path:
        return Path(caller_env.cwd, caller_env.env.get(variable) or usual)

    home = folder("HOME", Path.home())
    yield None, home / ".docker/run/docker.sock"
    for colima in (
        folder("COLIMA_HOME", home / ".colima"),
        folder("XDG_CONFIG_HOME", home / ".config") / "colima",
    ):
        yield "colima", colima / "default/docker.sock"
    yield "orb", home / ".orbstack/run/docker.sock"
    yield "rdctl", home / ".rd/docker.sock"
    runtime = folder("TMPDIR", Path("/tmp")) / "podman"  # from Podman 5 on
    yield "podman", runtime / f"{PODMAN_MACHINE}-api.sock"
    yield from (
        ("podman", path) for path in sorted(runtime.glob("*-api.sock")) if PODMAN_MACHINE not in path.name
    )
    machines = folder("XDG_DATA_HOME", home / ".local/share") / "containers/podman/machine"
    for name in ("", "qemu", PODMAN_MACHINE):
        yield "podman", machines / name / "podman.sock"


def _answers(path: Path) -> bool:
    """Return whether something listens at a socket."""
    try:
        with socket.socket(socket.AF_UNIX) as probe, socket_address(path) as address:
            probe.setblocking(False)
            probe.connect(address)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True


def is_podman_socket(socket: str) -> bool:
    """Return whether a socket is Podman's, by its name."""
    return Path(socket).name == "podman.sock"


def podman_start_command(socket: str) -> str:
    """Return the command that turns on a Podman socket, a service that is off by default."""
    rootful = socket.removeprefix("/var") == ROOTFUL_SOCKET
    return f"`{'sudo systemctl' if rootful else 'systemctl --user'} enable --now podman.socket`"


def podman_sockets(runtime: Path | None) -> list[Path]:
    """Return where Podman's sockets may be, first the one whose containers `podman ps` shows this user."""
    if not os.geteuid():
        return [Path(ROOTFUL_SOCKET)]
    return [(runtime or Path(f"/run/user/{os.geteuid()}")) / ROOTLESS_SOCKET, Path(ROOTFUL_SOCKET)]
