"""Has containerd's shims open some files late, as they do once in a long while on a busy machine."""

import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.programs import require
from tests.waiting import until


@contextmanager
def opening_late(mark, milliseconds):
    """Of the shims whose command line holds `mark`: a container's id, or a cluster's folder."""
    require("strace")
    shims = list(_shims(str(mark).encode()))
    assert shims
    late = f"inject=openat:delay_enter={milliseconds}ms:when=1+7"  # not all, or their order would stay
    command = ["strace", "-f", "-b", "execve", "-qq", "-o", "/dev/null", "-e", "trace=openat", "-e", late]
    with subprocess.Popen([*command, *(f"--attach={shim.name}" for shim in shims)]) as strace:
        try:
            until(lambda: any(f"TracerPid:\t{strace.pid}\n" in _status(shim) for shim in shims), "strace")
            yield
        finally:
            strace.terminate()


def _shims(mark):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (process / "cmdline").read_bytes()
            if b"containerd-shim" in command.partition(b"\0")[0] and mark in command:
                yield process


def _status(process):
    with suppress(OSError):
        return (process / "status").read_text()
    return ""
