"""The processes behind a cluster lab. Run as a script, with the standard library alone.

As with keeper.py, the inner one is the first process of private namespaces, and goes when its stdin ends.
"""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = ("blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids")
API_PORT, NODE_ADDRESS = 6443, "10.200.0.1"
# A kubelet insists on writing these, which no namespace covers.
SHARED_SETTINGS = (
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
)


def own_cgroups():
    """Each hierarchy that a kubelet needs, by its mount option, with the group that this process is in."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        names: CGROUPS / names / path.lstrip("/")
        for _, names, path in rows
        if set(names.split(",")) & set(CONTROLLERS)
    }


def outer(folder, listener):
    groups = [parent / folder.name for parent in own_cgroups().values()]

    def join():
        for group in groups:
            (group / "cgroup.procs").write_text("0")

    try:
        for group in groups:
            group.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (group / name).exists():
                    (group / name).write_text((group.parent / name).read_text())
        namespaces = ["--pid", "--fork", "--kill-child", "--mount-proc", "--cgroup", "--net", "--uts"]
        argv = ["unshare", *namespaces, sys.executable, "-I", __file__, "inner", folder, str(listener)]
        subprocess.run(argv, preexec_fn=join, pass_fds=[listener])
    finally:
        deadline = time.monotonic() + 10  # the kernel takes a moment to let go of dead processes
        while (groups := [group for group in groups if group.exists()]) and time.monotonic() < deadline:
            for path in (path for group in groups for path, _, _ in os.walk(group, topdown=False)):
                with suppress(OSError):
                    Path(path).rmdir()
            time.sleep(0.02)
        shutil.rmtree(folder)


def isolate():
    def run(text):
        subprocess.run(text.split(), check=True)

    hierarchies = list(own_cgroups())
    run(f"umount --recursive {CGROUPS}")
    for place in (CGROUPS, "/run", "/var/lib", "/var/log"):
        run(f"mount -t tmpfs lab {place}")
    for names in hierarchies:
        run(f"mount --mkdir -t cgroup -o {names} lab {CGROUPS / names}")
    for number, setting in enumerate(SHARED_SETTINGS):
        Path(f"/run/setting-{number}").write_text("0")
        run(f"mount --bind /run/setting-{number} /proc/sys/{setting}")
    run("mount --make-rshared /")
    run("ip link set lo up")
    run("ip link add node up type bridge")
    run(f"ip address add {NODE_ADDRESS}/32 dev node")


class Relay:
    """The only way in from the machine's network, and so the link that a test breaks."""

    def __init__(self, listener):
        self._sockets = set()
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def cut(self):
        for end in list(self._sockets):
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)
        self.flowing.set()

    def _accept(self, listener):
        while True:
            threading.Thread(target=self._serve, args=[listener.accept()[0]], daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", API_PORT)) as far:
            self._sockets |= {near, far}
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upward = threading.Thread(target=self._copy, args=[near, far], daemon=True)
            upward.start()
            self._copy(far, near)
            upward.join()
            self._sockets -= {near, far}

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 17):
                self.flowing.wait()
                sink.sendall(data)
        self.flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


class Inner:
    def __init__(self, folder, listener):
        isolate()
        self._folder, self._relay, self._pids = folder, Relay(socket.socket(fileno=listener)), {}
        threading.Thread(target=self._reap, daemon=True).start()

    def start(self, *argv):
        """What it ignores, every process in a pod would."""
        log = (os.POSIX_SPAWN_OPEN, 2, self._folder / f"{argv[0]}.log", os.O_WRONLY | os.O_CREAT, 0o600)
        streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), log, (os.POSIX_SPAWN_DUP2, 2, 1)]
        heeded = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
        self._pids[argv[0]] = os.posix_spawnp(
            argv[0], argv, os.environ, file_actions=streams, setsigdef=heeded
        )

    def kill(self, program):
        os.kill(pid := self._pids.pop(program), signal.SIGKILL)
        while Path(f"/proc/{pid}").exists():
            time.sleep(0.005)

    def cut(self):
        self._relay.cut()

    def stall(self):
        self._relay.flowing.clear()

    def resume(self):
        self._relay.flowing.set()

    def _reap(self):
        while True:
            try:
                os.wait()
            except ChildProcessError:
                time.sleep(0.1)


def inner(folder, listener):
    os.set_inheritable(listener, False)
    lab = Inner(folder, listener)
    for line in sys.stdin:
        order, *arguments = json.loads(line)
        print(json.dumps(getattr(lab, order)(*arguments)), flush=True)


if __name__ == "__main__":
    {"outer": outer, "inner": inner}[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))
