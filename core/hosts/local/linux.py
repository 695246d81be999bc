"""System calls that `os` lacks in a Python that was built for an old C library, as conda's is."""

import ctypes
import os

MFD_CLOEXEC = 1
PIDFD_OPEN = 434  # which has no function in glibc before 2.36, nor in musl

_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, (PIDFD_OPEN, pid, 0))))


def _checked(descriptor: int) -> int:
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor
