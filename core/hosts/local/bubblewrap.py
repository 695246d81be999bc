"""The files that an isolated process sees, as bubblewrap's options."""

import asyncio
import os
import pwd
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from runwatch.core.hosts.base import Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.local.namespaces import (
    NamespaceEntry,
    ScratchInit,
    memfd_create,
    network_options,
    open_namespaces,
)
from runwatch.core.hosts.local.process import Child, LocalProcess
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.paths import Paths

WORK_FOLDER = "/home/scratch"
# Inside the target, and the folder of ours that stands there.
WRITABLE = {WORK_FOLDER: "work", "/tmp": "tmp", "/var/tmp": "var-tmp", "/dev/shm": "shm"}
# People's files, and the sockets of services that act for whoever connects.
HIDDEN_FOLDERS = (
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
ALWAYS_VISIBLE = ("/etc/resolv.conf", "/run/current-system")
# Left empty in a sandbox, so that volumes can go there.
EMPTY_FOLDERS = ("mnt", "media", "sandbox")


class BindMount(NamedTuple):
    source: Path
    inside: str
    read_only: bool = False


class MountOptions(NamedTuple):
    """The caller mounts /dev between the two."""

    root: list[str]
    rest: list[str]


def scratch_mounts(paths: Paths, folder: Path) -> MountOptions:
    mounts = [BindMount(folder / ours, inside) for inside, ours in WRITABLE.items()]
    return MountOptions(["--ro-bind", "/", "/"], _over_root(paths, mounts))


def sandbox_mounts(paths: Paths, mounts: list[BindMount]) -> MountOptions:
    """Its root is put together piece by piece, since a read-only one can't be given a new folder."""
    root = []
    for path in sorted(Path("/").iterdir()):
        if path.name in ("proc", "dev", *EMPTY_FOLDERS):
            continue
        if path.is_symlink():
            root += ["--symlink", str(path.readlink()), str(path)]
        elif path.is_dir():
            root += ["--ro-bind-try", str(path), str(path)]
    return MountOptions(root, [*_over_root(paths, mounts), "--remount-ro", "/"])


def _over_root(paths: Paths, mounts: list[BindMount]) -> list[str]:
    hidden = _hidden(paths)
    options = ["--proc", "/proc"]
    for path in hidden:
        options += ["--tmpfs", str(path)]
    for name in ALWAYS_VISIBLE:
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
    names: list[str | Path] = [*HIDDEN_FOLDERS, *paths, os.environ.get("HOME", "/")]
    with suppress(KeyError):
        names.append(pwd.getpwuid(os.getuid()).pw_dir)
    covered = [Path(name).resolve() for name in ("/tmp", "/var/tmp", "/dev", "/proc")]
    hidden: list[Path] = []
    for path in sorted({Path(name).resolve() for name in names} - {Path("/")}):
        if not any(path.is_relative_to(other) for other in covered + hidden) and os.path.isdir(path):  # noqa: PTH112
            hidden.append(path)
    return hidden


SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CONFINED = ("--cap-drop", "ALL", "--new-session", "--unshare-ipc")


class CannotIsolate(Exception):
    """Says why, with the remedy."""


class Bubblewrap:
    def __init__(self, paths: Paths, folder: Path) -> None:
        """Tries it out, and raises CannotIsolate where it does not work."""
        self._program = _find_program()
        self._view = scratch_mounts(paths, folder)
        holder = self.first_process(self._view)
        _try_out(holder)
        self._holder = ScratchInit(folder, holder, {"PATH": SYSTEM_PATH})
        self.setsid = shutil.which("setsid", path=SYSTEM_PATH)
        self.nsenter = shutil.which("nsenter", path=SYSTEM_PATH)

    def first_process(self, view: MountOptions, *, network: bool = True) -> list[str]:
        """What runs a command as the first of a new process space."""
        user = ["--unshare-user"] if os.getuid() else []
        # With --dev, bubblewrap would nest a second user namespace, from which the first can't be joined.
        first = [self._program, "--unshare-pid", "--as-pid-1", *CONFINED, *view.root, "--tmpfs", "/dev"]
        first += ["--dev-bind", "/dev/null", "/dev/null", *view.rest, "--chdir", "/", *user]
        # Bubblewrap can't join a network. So one is made outside it, for nsenter to join first.
        return first if network else [self._program, *user, "--unshare-net", "--dev-bind", "/", "/", *first]

    def way_into(self, pid: int, held: ExitStack, *, network: bool) -> NamespaceEntry:
        prefix = () if network else [self.nsenter or "nsenter", *network_options(pid)]
        return NamespaceEntry(open_namespaces(pid, held), prefix)

    async def spawn(
        self, argv: Sequence[str], workdir: str, env: Mapping[str, str], terminal: tuple[int, int] | None
    ) -> Process:
        """In local/scratch."""
        return self.enter(
            self._view, NamespaceEntry(await self._holder.namespaces()), argv, workdir, env, terminal
        )

    def enter(
        self,
        view: MountOptions,
        way_in: NamespaceEntry,
        argv: Sequence[str],
        workdir: str,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> Process:
        namespaces = way_in.descriptors
        options = [*CONFINED, *view.root, "--dev", "/dev", *view.rest, "--chdir", workdir]
        if terminal:
            if not self.setsid:
                raise StartFailed("'local' needs the program setsid to give a terminal; install util-linux")
            # The terminal is taken inside. Were bubblewrap in its session, Ctrl-C would end that too.
            options.remove("--new-session")
            argv = [self.setsid, "-c", "--", *argv]
        for option, descriptor in namespaces.items():
            options += [option, str(descriptor)]
        # Not in bubblewrap's own environment, where LD_PRELOAD would act outside; nor in its arguments.
        for name, value in env.items():
            options += ["--setenv", name, value]
        if any("\0" in option for option in options):
            raise ValueError("embedded null byte")
        with os.fdopen(memfd_create("options"), "w+b") as file:
            file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
            file.seek(0)
            command = [*way_in.prefix, self._program, "--args", str(file.fileno())]
            return IsolatedProcess(command, argv, [file.fileno(), *namespaces.values()], terminal)

    async def close(self) -> None:
        await self._holder.close()


class IsolatedProcess(LocalProcess):
    def __init__(
        self,
        bubblewrap: list[str],
        argv: Sequence[str],
        descriptors: list[int],
        terminal: tuple[int, int] | None,
    ) -> None:
        # Bubblewrap reports the child's pid here, and its exit code only if the program was executed.
        self._status = os.fdopen(memfd_create("status"), "rb", buffering=0)
        self._name = Path(bubblewrap[-3]).name[:15]  # before --args and its descriptor
        self._setsid = os.fsencode(f"{argv[0]}\0-c\0--\0") if terminal else None
        status = self._status.fileno()
        command = [*bubblewrap, "--json-status-fd", str(status), "--", *argv]
        try:
            super().__init__(
                lambda stdio: Child(command, stdio, env={}, pass_fds=[status, *descriptors]), terminal
            )
        except BaseException:
            self._status.close()
            raise
        self.pid = None  # ours is bubblewrap's, and outside

    async def confirm_started(self) -> None:
        while not self._status.closed:
            exited = self._child.exit.done()
            status = os.pread(self._status.fileno(), 4096, 0)
            if self._setsid and re.search(rb'"exit-code": 12[67]', status):
                complaint = one_line(await self._inbox.first_words())
                if found := re.fullmatch(
                    r"setsid: (?:failed to|can't) execute '?(.*?)'?(: [^:]*)", complaint
                ):
                    raise _start_failure(f"execvp {found[1]}{found[2]}")
            if b'"exit-code"' in status or self._is_executing(status):
                return
            if exited:
                if (complaint := await self._inbox.first_words()).startswith("bwrap: "):
                    raise _start_failure(one_line(complaint.removeprefix("bwrap: ")))
                return  # bubblewrap itself was killed, which says nothing of the program
            await asyncio.wait([self._child.exit], timeout=0.003)

    def close(self) -> None:
        super().close()
        self._status.close()

    def _is_executing(self, status: bytes) -> bool:
        if not (pid := re.search(rb'"child-pid": (\d+)\D', status)):
            return False
        try:
            name = Path(f"/proc/{int(pid[1])}/comm").read_bytes().strip()
            # A program of the same name is told apart by its arguments, which are no longer ours.
            arguments = Path(f"/proc/{int(pid[1])}/cmdline").read_bytes()
        except OSError:
            return False
        if self._setsid and (not arguments or arguments.startswith(self._setsid)):
            return False
        return name != os.fsencode(self._name) or (bool(arguments) and b"--json-status-fd" not in arguments)


def _start_failure(complaint: str) -> StartFailed:
    if found := re.fullmatch(r"execvp (.*): No such file or directory", complaint):
        return ProgramNotFound.named(found[1])
    if found := re.fullmatch(r"Can't chdir to (.*): (.*)", complaint):
        return StartFailed.in_directory(found[1], found[2].lower())
    return StartFailed(f"the program could not be started: {complaint.removeprefix('execvp ')}")


def _find_program() -> str:
    if not sys.platform.startswith("linux"):
        raise CannotIsolate("isolation takes Linux; use a Docker host for commands that you don't trust")
    program = shutil.which("bwrap") or shutil.which("bwrap", path=SYSTEM_PATH)
    if not program:
        raise CannotIsolate("bubblewrap is not installed; install it, then `runwatch supervisor stop`")
    if os.getuid() and Path(program).stat().st_mode & stat.S_ISUID:
        raise CannotIsolate("a setuid bubblewrap can't share a process space; install the ordinary one")
    return str(Path(program).absolute())


def _try_out(bubblewrap: list[str]) -> None:
    try:
        trial = subprocess.run(
            [*bubblewrap, "/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CannotIsolate(f"bubblewrap can't be run ({cause(error)}); install it again") from None
    if trial.returncode:
        raise CannotIsolate(
            f"bubblewrap does not work here ({one_line(trial.stderr)});"
            " allow it to make user namespaces, then `runwatch supervisor stop`"
        )
