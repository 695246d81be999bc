"""Makes a Python on Linux lack what macOS lacks, and answer as macOS does where the two are known to differ.

test_macos.py has each of runwatch's processes load it, as `sitecustomize`.
"""

import errno
import fcntl
import os
import select
import selectors
import socket
import stat
import struct
import subprocess
import sys
import sysconfig
from importlib import import_module
from pathlib import Path

LINUX_ONLY = {
    os: "fdatasync memfd_create pidfd_open splice pipe2 eventfd sched_getaffinity O_TMPFILE O_PATH",
    select: "epoll",
    socket: "SO_PEERCRED AF_NETLINK TCP_KEEPIDLE",
    fcntl: "F_SETPIPE_SZ",
}
SO_PEERCRED, LOCAL_PEERCRED, F_FULLFSYNC = socket.SO_PEERCRED, 1, 51
linux_poll, linux_getsockopt, linux_fcntl = select.poll, socket.socket.getsockopt, fcntl.fcntl
linux_stat, linux_lstat, linux_output = os.stat, os.lstat, subprocess.check_output
linux_exists, linux_read_bytes = Path.exists, Path.read_bytes


class Poll:
    """It calls a device invalid, and tells nothing of a socket unless asked about reading or writing."""

    def __init__(self):
        self._poll, self._devices = linux_poll(), []

    def register(self, descriptor, events):
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISCHR(mode):
            self._devices.append((descriptor, select.POLLNVAL))
        elif events & (select.POLLIN | select.POLLOUT) or not stat.S_ISSOCK(mode):
            self._poll.register(descriptor, events)

    def poll(self, timeout=None):
        return self._devices or self._poll.poll(timeout)

    def __getattr__(self, name):
        return getattr(self._poll, name)


def getsockopt(self, level, option, *size):
    if level or self.family != socket.AF_UNIX:
        return linux_getsockopt(self, level, option, *size)
    pid, uid, _ = struct.unpack("3I", linux_getsockopt(self, socket.SOL_SOCKET, SO_PEERCRED, 12))
    return struct.pack("2I68x", 0, uid) if option == LOCAL_PEERCRED else pid


def control(descriptor, command, *argument):
    return os.fsync(descriptor) if command == F_FULLFSYNC else linux_fcntl(descriptor, command, *argument)


def lstat(path, **options):
    return (linux_stat if str(path).startswith("/dev/fd/") else linux_lstat)(path, **options)


def read_bytes(self):
    if self.is_relative_to("/proc"):
        raise FileNotFoundError(errno.ENOENT, "there is no /proc")
    return linux_read_bytes(self)


def check_output(argv, **options):
    return "this boot" if "kern.bootsessionuuid" in argv else linux_output(argv, **options)


sysconfig.get_config_vars()  # their file is named for the platform
for module, names in LINUX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)
os.process_cpu_count = os.cpu_count  # since Python 3.13, Linux's calls sched_getaffinity
import_module("urllib.request")  # later, it would look for a module that only macOS has
sys.platform = "darwin"
select.poll, socket.socket.getsockopt, os.lstat, subprocess.check_output = (
    Poll,
    getsockopt,
    lstat,
    check_output,
)
fcntl.fcntl, fcntl.F_FULLFSYNC = control, F_FULLFSYNC
Path.read_bytes = read_bytes
Path.exists = lambda self, **options: not self.is_relative_to("/proc") and linux_exists(self, **options)
selectors.DefaultSelector = selectors.SelectSelector
