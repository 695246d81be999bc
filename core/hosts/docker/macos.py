"""Engines on a Mac, each in a virtual machine: where their sockets are, and how to start them."""

import os
import re
import shlex
import shutil
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from runwatch.core.hosts.messages import one_line
from runwatch.core.model.hosts import Ambient
from runwatch.core.paths import socket_address

PODMAN_MACHINE = "podman-machine-default"
# The end of a socket's path, with any name of a profile or a machine; whose it is; and what starts it.
ENGINES = (
    (r"colima/(?:default/|([^/]+)/)?docker\.sock", "Colima", "colima start"),
    (rf"/podman/(?:{PODMAN_MACHINE}|([^/]+))-api\.sock", "Podman's machine", "podman machine start"),
    (r"/podman\.sock", "Podman's machine", "podman machine start"),
    (r"/\.docker/run/docker\.sock", "Docker Desktop", "open -a Docker"),
    (r"/\.orbstack/run/docker\.sock", "OrbStack", "orb start"),
    (r"/\.rd/docker\.sock", "Rancher Desktop", "rdctl start"),
)


def is_this_machine() -> bool:
    return sys.platform == "darwin"


def default_socket(system: Path, ambient: Ambient) -> Path:
    """Return the first socket that answers, or else that of an engine which is installed."""
    candidates = list(_candidates(ambient))
    present = [path for path in (system, *(path for _, path in candidates)) if os.access(path, os.W_OK)]
    if present:  # a machine that was stopped can leave its socket behind
        return next(filter(_answers, present), present[0]) if present[1:] else present[0]
    programs = ambient.env.get("PATH", os.defpath)
    return next((path for name, path in candidates if name and shutil.which(name, path=programs)), system)


def not_running(path: str) -> str:
    """Return what to say of a socket at which nothing listens."""
    for pattern, engine, command in ENGINES:
        if found := re.search(f"{pattern}$", os.path.realpath(path)):  # Docker's path may be a link to it
            start = one_line(" ".join([command, *map(shlex.quote, filter(None, found.groups()))]))
            return f"{engine} is not running at {path}; start it with `{start}`"
    return (
        f"there is no Docker engine at {path}; start Docker Desktop, or run `colima start`"
        " or `podman machine start`"
    )


def _candidates(ambient: Ambient) -> Iterator[tuple[str | None, Path]]:
    """Yield each place where a socket may be, after the program that shows its engine to be installed."""

    def folder(variable: str, usual: Path) -> Path:
        return Path(ambient.cwd, ambient.env.get(variable) or usual)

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
    try:
        with socket.socket(socket.AF_UNIX) as probe, socket_address(path) as address:
            probe.setblocking(False)
            probe.connect(address)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True
