"""The files that an isolated process sees, as bubblewrap's options."""

import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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
# Left empty in a sandbox, so that volumes can go there.
VACANT = ("mnt", "media", "sandbox")


class Mount(NamedTuple):
    source: Path
    inside: str
    read_only: bool = False


class View(NamedTuple):
    """The caller mounts /dev between the two."""

    root: list[str]
    rest: list[str]


def scratch_view(paths: Paths, folder: Path) -> View:
    mounts = [Mount(folder / ours, inside) for inside, ours in WRITABLE.items()]
    return View(["--ro-bind", "/", "/"], _over_root(paths, mounts))


def sandbox_view(paths: Paths, mounts: list[Mount]) -> View:
    """Its root is put together piece by piece, since a read-only one can't be given a new folder."""
    root = []
    for path in sorted(Path("/").iterdir()):
        if path.name in ("proc", "dev", *VACANT):
            continue
        if path.is_symlink():
            root += ["--symlink", str(path.readlink()), str(path)]
        elif path.is_dir():
            root += ["--ro-bind-try", str(path), str(path)]
    return View(root, [*_over_root(paths, mounts), "--remount-ro", "/"])


def _over_root(paths: Paths, mounts: list[Mount]) -> list[str]:
    hidden = _hidden(paths)
    options = ["--proc", "/proc"]
    for path in hidden:
        options += ["--tmpfs", str(path)]
    for name in NEEDED:
        real = Path(name).resolve()
        for place in {real, Path(name)}:
            if real.exists() and any(place.is_relative_to(path) for path in hidden):
                options += ["--ro-bind", str(real), str(place)]
    places = []
    for source, inside, read_only in sorted(mounts, key=lambda mount: mount.inside.count("/")):
        places.append(Path(inside if inside.startswith("/dev/") else os.path.realpath(inside)))
        options += ["--ro-bind" if read_only else "--bind", str(source), str(places[-1])]
    # Each process has mounts of its own, so a file written to one of these would be seen by no other.
    for path in hidden:
        if not any(path.is_relative_to(place) for place in places):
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
