"""Isolates the targets of `local` with bubblewrap: what their processes can see, and how they are started."""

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
# Each writable path in local/scratch, and the folder in the state folder that is mounted there.
WRITABLE = {WORK_FOLDER: "work", "/tmp": "tmp", "/var/tmp": "var-tmp", "/dev/shm": "shm"}
# These hold people's files, and the sockets of services that act for whoever connects.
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

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CONFINED = ("--cap-drop", "ALL", "--new-session", "--unshare-ipc")


class MountOptions(NamedTuple):
    """Bubblewrap's options for the files that a process sees. The caller mounts /dev between the two."""

    root: list[str]
    rest: list[str]


class Bubblewrap:
    """Starts isolated processes, in local/scratch or in a sandbox."""

    def __init__(self, paths: Paths, folder: Path) -> None:
        """Find bubblewrap and try it out. Raises CannotIsolate if it does not work."""
        self._program = _find_program()
        self._mounts = scratch_mounts(paths, folder)
        init_command = self.first_process(self._mounts)
        _try_out(init_command)
        self._init = ScratchInit(folder, init_command, {"PATH": SYSTEM_PATH})
        self.setsid = shutil.which("setsid", path=SYSTEM_PATH)
        self.nsenter = shutil.which("nsenter", path=SYSTEM_PATH)

    def first_process(self, mounts: MountOptions, *, network: bool = True) -> list[str]:
        """Return the words to put before a command, to run it as the first process of a new PID namespace."""
        user = ["--unshare-user"] if os.getuid() else []
        # With --dev, bubblewrap would nest a second user namespace, from which the first can't be joined.
        first = [self._program, "--unshare-pid", "--as-pid-1", *CONFINED, *mounts.root, "--tmpfs", "/dev"]
        first += ["--dev-bind", "/dev/null", "/dev/null", *mounts.rest, "--chdir", "/", *user]
        # Bubblewrap can't join a network. So one is made outside it, for nsenter to join first.
        return first if network else [self._program, *user, "--unshare-net", "--dev-bind", "/", "/", *first]

    def entry_for(self, pid: int, held: ExitStack, *, network: bool) -> NamespaceEntry:
        """Open the namespaces of a sandbox's first process, until `held` closes."""
        prefix = () if network else [self.nsenter or "nsenter", *network_options(pid)]
        return NamespaceEntry(open_namespaces(pid, held), prefix)

    async def spawn(
        self, argv: Sequence[str], workdir: str, env: Mapping[str, str], terminal: tuple[int, int] | None
    ) -> Process:
        """Start a process in local/scratch."""
        return self.enter(
            self._mounts, NamespaceEntry(await self._init.namespaces()), argv, workdir, env, terminal
        )

    def enter(
        self,
        mounts: MountOptions,
        entry: NamespaceEntry,
        argv: Sequence[str],
        workdir: str,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> Process:
        """Start a process in existing namespaces, with these mounts."""
        namespaces = entry.descriptors
        options = [*CONFINED, *mounts.root, "--dev", "/dev", *mounts.rest, "--chdir", workdir]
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
            command = [*entry.prefix, self._program, "--args", str(file.fileno())]
            return IsolatedProcess(command, argv, [file.fileno(), *namespaces.values()], terminal)

    async def close(self) -> None:
        await self._init.close()


class IsolatedProcess(LocalProcess):
    """A process that bubblewrap starts."""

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
        self.pid = None  # the child's pid is bubblewrap's, and means nothing in the target

    async def confirm_started(self) -> None:
        """Wait until the program has been executed, or raise why bubblewrap or setsid could not do that."""
        while not self._status.closed:
            exited = self._child.exit.done()
            status = os.pread(self._status.fileno(), 4096, 0)
            if self._setsid and re.search(rb'"exit-code": 12[67]', status):
                stderr = one_line(await self._output.wait_head())
                if found := re.fullmatch(r"setsid: (?:failed to|can't) execute '?(.*?)'?(: [^:]*)", stderr):
                    raise _start_failure(f"execvp {found[1]}{found[2]}")
            if b'"exit-code"' in status or self._is_executing(status):
                return
            if exited:
                if (stderr := await self._output.wait_head()).startswith("bwrap: "):
                    raise _start_failure(one_line(stderr.removeprefix("bwrap: ")))
                return  # bubblewrap itself was killed, which says nothing of the program
            await asyncio.wait([self._child.exit], timeout=0.003)

    def close(self) -> None:
        super().close()
        self._status.close()

    def _is_executing(self, status: bytes) -> bool:
        """Return whether the child has become the user's program, and is no longer bubblewrap or setsid."""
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


def _start_failure(stderr: str) -> StartFailed:
    """Return the error for a process that never ran, from bubblewrap's message."""
    if found := re.fullmatch(r"execvp (.*): No such file or directory", stderr):
        return ProgramNotFound.named(found[1])
    if found := re.fullmatch(r"Can't chdir to (.*): (.*)", stderr):
        return StartFailed.in_directory(found[1], found[2].lower())
    return StartFailed(f"the program could not be started: {stderr.removeprefix('execvp ')}")


def _find_program() -> str:
    """Return the path of a usable bubblewrap, or raise CannotIsolate."""
    if not sys.platform.startswith("linux"):
        raise CannotIsolate("isolation takes Linux; use a Docker host for commands that you don't trust")
    program = shutil.which("bwrap") or shutil.which("bwrap", path=SYSTEM_PATH)
    if not program:
        raise CannotIsolate("bubblewrap is not installed; install it, then `runwatch supervisor stop`")
    if os.getuid() and Path(program).stat().st_mode & stat.S_ISUID:
        raise CannotIsolate("a setuid bubblewrap can't share a process space; install the ordinary one")
    return str(Path(program).absolute())


def _try_out(bubblewrap: list[str]) -> None:
    """Raise CannotIsolate unless an empty command runs under these words."""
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


def scratch_mounts(paths: Paths, folder: Path) -> MountOptions:
    """Return the mounts of local/scratch: this machine's root, read-only, with a few writable folders."""
    mounts = [BindMount(folder / ours, inside) for inside, ours in WRITABLE.items()]
    return MountOptions(["--ro-bind", "/", "/"], _mounts_over_root(paths, mounts))


class BindMount(NamedTuple):
    """A folder of this machine, and where an isolated process sees it."""

    source: Path
    inside: str
    read_only: bool = False


def sandbox_mounts(paths: Paths, mounts: list[BindMount]) -> MountOptions:
    """Return the mounts of a sandbox.

    Its root is put together folder by folder, since a new mount point can't be made in a read-only one.
    """
    root = []
    for path in sorted(Path("/").iterdir()):
        if path.name in ("proc", "dev", *EMPTY_FOLDERS):
            continue
        if path.is_symlink():
            root += ["--symlink", str(path.readlink()), str(path)]
        elif path.is_dir():
            root += ["--ro-bind-try", str(path), str(path)]
    return MountOptions(root, [*_mounts_over_root(paths, mounts), "--remount-ro", "/"])


def _mounts_over_root(paths: Paths, mounts: list[BindMount]) -> list[str]:
    """Return the options that hide the private folders, and then add `mounts`."""
    hidden = _hidden_folders(paths)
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


def _hidden_folders(paths: Paths) -> list[Path]:
    """Return the private folders that exist here, with the user's home and runwatch's own, outermost only."""
    names: list[str | Path] = [*HIDDEN_FOLDERS, *paths, os.environ.get("HOME", "/")]
    with suppress(KeyError):
        names.append(pwd.getpwuid(os.getuid()).pw_dir)
    covered = [Path(name).resolve() for name in ("/tmp", "/var/tmp", "/dev", "/proc")]
    hidden: list[Path] = []
    for path in sorted({Path(name).resolve() for name in names} - {Path("/")}):
        if not any(path.is_relative_to(other) for other in covered + hidden) and os.path.isdir(path):  # noqa: PTH112
            hidden.append(path)
    return hidden


class CannotIsolate(Exception):
    """Bubblewrap is missing or does not work. The message gives the cause and the remedy."""
