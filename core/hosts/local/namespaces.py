"""Enters the Linux namespaces of an isolated target, and keeps those of local/scratch alive."""

import asyncio
import ctypes
import fcntl
import json
import os
import re
import secrets
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from runwatch.core.hosts.local.process import Child
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.scripts import script
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.model.errors import HostUnreachable

MFD_CLOEXEC = 1
PIDFD_OPEN = 434  # the system call's number: musl has no function for it, nor glibc before 2.36

# `os` lacks these calls in a Python that was built for an old C library, as conda's is.
_libc = ctypes.CDLL(None, use_errno=True)

INIT_SCRIPT = script(__package__, "scratch_init.sh")
JOIN_SECONDS = 10
POLL_SECONDS = 0.003


class NamespaceEntry(NamedTuple):
    """What bubblewrap needs in order to start a process in a target's namespaces."""

    descriptors: dict[str, int]  # by the option of bubblewrap that enters that namespace
    prefix: Sequence[str] = ()  # a command to run bubblewrap under, for namespaces it has no option for


def open_namespaces(pid: int, held: ExitStack) -> dict[str, int]:
    """Open a process's namespaces until `held` closes, and return them by bubblewrap's option.

    One is also passed as --block-fd, because bubblewrap would otherwise leave it open in the command.
    """

    def hold(descriptor: int) -> int:
        held.callback(os.close, descriptor)
        return descriptor

    if os.getuid() and _kernel() >= (5, 8):  # one pidfd stands for both
        return dict.fromkeys(("--userns", "--pidns", "--block-fd"), hold(pidfd_open(pid)))
    namespaces = dict.fromkeys(("--pidns", "--block-fd"), hold(os.open(f"/proc/{pid}/ns/pid", os.O_RDONLY)))
    if os.getuid():
        namespaces["--userns"] = hold(os.open(f"/proc/{pid}/ns/user", os.O_RDONLY))
    return namespaces


def network_options(pid: int) -> list[str]:
    """Return nsenter's options for joining a process's network, which its parent's user namespace owns."""
    parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1].decode()
    user = [f"--user=/proc/{parent}/ns/user", "--preserve-credentials"] if os.getuid() else []
    return [*user, f"--net=/proc/{pid}/ns/net", "--"]


class ScratchInit:
    """The first process of local/scratch, whose PID namespace outlives any one supervisor.

    It runs scratch_init.sh, and its files are called holder.*. A supervisor joins the one that is running, or
    starts one.
    """

    def __init__(self, folder: Path, bubblewrap: Sequence[str], env: Mapping[str, str]) -> None:
        self._folder, self._bubblewrap, self._env = folder, bubblewrap, env
        self._held = ExitStack()
        self._echoes: int | None = None
        self._namespaces: dict[str, int] = {}
        self._join = SharedCall(self._join_or_start)

    async def namespaces(self) -> dict[str, int]:
        """Return its namespaces as `open_namespaces` does, joining or starting it if need be."""
        if not self._namespaces or self._read_echo() is None or not self._alive():
            await self._join()
        return self._namespaces

    async def close(self) -> None:
        await self._join.cancel()
        self._detach()

    def _detach(self) -> None:
        self._held.close()
        self._echoes, self._namespaces = None, {}

    async def _join_or_start(self) -> None:
        try:
            async with asyncio.timeout(JOIN_SECONDS):
                with (self._folder / "holder.lock").open("w") as lock:
                    while not _try_lock(lock.fileno()):
                        await asyncio.sleep(POLL_SECONDS)
                    if not await self._attach(start=False) and not await self._attach(start=True):
                        stderr = one_line((self._folder / "holder.log").read_bytes())
                        raise HostUnreachable(f"'local' can't be isolated: {stderr}; see `runwatch doctor`")
        except TimeoutError:
            raise HostUnreachable(
                f"the first process of local/scratch does not answer; end the child-pid in"
                f" {self._folder / 'holder.json'}, and try again"
            ) from None

    async def _attach(self, *, start: bool) -> bool:
        """Connect to the process, starting it if asked, and return whether it echoed a token."""
        self._detach()
        requests, echoes = self._folder / "holder.in", self._folder / "holder.out"
        with ExitStack() as theirs:
            if start:
                for fifo in (requests, echoes):
                    fifo.unlink(missing_ok=True)
                    os.mkfifo(fifo, 0o600)
                stdin = _open(theirs, requests, os.O_RDONLY)
            try:
                request = _open(self._held, requests, os.O_WRONLY)
                self._echoes = _open(self._held, echoes, os.O_RDONLY)
            except OSError:
                if start:
                    raise
                return False  # no FIFO, or nobody reads it
            if start:
                self._start(theirs, stdin, _open(theirs, echoes, os.O_WRONLY))
        token, echoed = secrets.token_hex(8).encode(), b""
        try:
            os.write(request, token)
        except BrokenPipeError:
            return False
        if not start:
            with suppress(ProcessLookupError, ValueError):  # it is just leaving, or just starting
                os.kill(self._pid(), signal.SIGWINCH)
        while token not in echoed:
            await asyncio.sleep(POLL_SECONDS)
            if (more := self._read_echo()) is None:
                return False
            echoed = echoed[-len(token) :] + more
        self._namespaces = open_namespaces(self._pid(), self._held)
        return True

    def _start(self, theirs: ExitStack, stdin: int, stdout: int) -> None:
        info, log = (
            _open(theirs, self._folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            for name in ("holder.json", "holder.log")
        )
        os.set_blocking(stdin, True)
        os.set_blocking(stdout, True)
        argv = [*self._bubblewrap, "--info-fd", str(info), "/bin/sh", "-c", INIT_SCRIPT, "holder"]
        Child(argv, (stdin, stdout, log), env=self._env, pass_fds=[info])

    def _pid(self) -> int:
        return int(json.loads((self._folder / "holder.json").read_bytes())["child-pid"])

    def _alive(self) -> bool:
        """Return whether the process exists. Bubblewrap keeps its FIFOs open a moment after it has gone."""
        try:
            Path(f"/proc/{self._pid()}/ns/mnt").readlink()
        except (OSError, ValueError):
            return False
        return True

    def _read_echo(self) -> bytes | None:
        """Return what the process has echoed, without waiting, or None once it is gone."""
        try:
            return None if self._echoes is None else os.read(self._echoes, 4096) or None
        except BlockingIOError:
            return b""


def memfd_create(name: str) -> int:
    """Return the descriptor of a new file in memory."""
    return _checked(_libc.memfd_create(name.encode(), MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    """Return a descriptor that refers to a process."""
    return _checked(_libc.syscall(*map(ctypes.c_long, (PIDFD_OPEN, pid, 0))))


def _checked(descriptor: int) -> int:
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor


def _kernel() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def _open(owner: ExitStack, path: Path, flags: int) -> int:
    """Open a file without blocking, until `owner` closes."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o600)
    owner.callback(os.close, descriptor)
    return descriptor


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
