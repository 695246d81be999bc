"""The files that an isolated process sees, as bubblewrap's options."""

import os
import pwd
from contextlib import suppress
from pathlib import Path

from runwatch.core.paths import Paths

WORK_FOLDER = "/home/scratch"
# Inside the target, and the folder of ours that stands there.
WRITABLE = {WORK_FOLDER: "work", "/tmp": "tmp", "/var/tmp": "var-tmp", "/dev/shm": "shm"}
# People's files, and the sockets of services that act for whoever connects.
PRIVATE = (
    "/home",
    "/root",
    "/run",
    "/var/run",
    "/var/lib/docker",
    "/var/lib/containers",
    "/var/lib/incus",
    "/var/snap",
    "/mnt/wsl",
    "/mnt/wslg",
    "/mnt/c/Users",
)
# Needed to resolve names and find programs, though they may lie in a hidden folder.
NEEDED = ("/etc/resolv.conf", "/run/current-system")


def view_options(paths: Paths, folder: Path) -> list[str]:
    """Everything but /dev, which the caller mounts first."""
    hidden = _hidden(paths)
    options = ["--proc", "/proc"]
    for path in hidden:
        options += ["--tmpfs", str(path)]
    for name in NEEDED:
        real = Path(name).resolve()
        for place in {real, Path(name)}:
            if real.exists() and any(place.is_relative_to(path) for path in hidden):
                options += ["--ro-bind", str(real), str(place)]
    for inside, ours in WRITABLE.items():
        options += [
            "--bind",
            str(folder / ours),
            inside if inside == "/dev/shm" else os.path.realpath(inside),
        ]
    # Each process has mounts of its own, so a file written to one of these would be seen by no other.
    for path in hidden:
        options += ["--remount-ro", str(path)]
    return options


def _hidden(paths: Paths) -> list[Path]:
    names: list[str | Path] = [*PRIVATE, *paths, os.environ.get("HOME", "/")]
    with suppress(KeyError):
        names.append(pwd.getpwuid(os.getuid()).pw_dir)
    covered = [Path(name).resolve() for name in ("/tmp", "/var/tmp", "/dev", "/proc")]
    hidden: list[Path] = []
    for path in sorted({Path(name).resolve() for name in names} - {Path("/")}):
        if not any(path.is_relative_to(other) for other in covered + hidden) and os.path.isdir(path):  # noqa: PTH112
            hidden.append(path)
    return hidden
