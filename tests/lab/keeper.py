"""The two processes behind a lab. Run as a script, with the standard library alone.

The outer one cleans up after the inner one, which is the first process of private PID and mount namespaces.
The inner one takes orders on stdin and exits when that ends, so a lab goes with its owner, however that dies.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def outer(folder):
    namespaces = ["unshare", "--pid", "--fork", "--kill-child", "--mount", "--mount-proc"]
    try:
        (folder / "outside").write_text(
            "".join(f"{Path('/proc/self/ns', kind).readlink()}\n" for kind in ("mnt", "pid"))
        )
        subprocess.run([*namespaces, sys.executable, "-I", __file__, "inner", folder])
    finally:
        for parent, children, _ in os.walk("/sys/fs/cgroup"):
            if folder.name in children:
                children.remove(folder.name)
                remove_cgroup(Path(parent, folder.name))
        shutil.rmtree(folder)


def remove_cgroup(path):
    for _ in range(100):  # the kernel takes a moment to let go of dead processes
        with suppress(OSError):
            for group, _, _ in os.walk(path, topdown=False):
                Path(group).rmdir()
            return
        time.sleep(0.05)


def heed_signals():
    """What the engine ignores, every process in a container would."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)


class Inner:
    def __init__(self, folder):
        self.folder = folder
        self.engine = None
        self.listeners = {}  # an sshd's config file, and its pid
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "lab", "/run"], check=True)
        Path("/run/sshd").mkdir()
        # The engine writes to these. Where an overlay can't be had, it leaves a key and an empty folder.
        for name in ("/etc/docker", "/opt"):
            upper, work = Path(f"/run/upper{name}"), Path(f"/run/work{name}")
            upper.mkdir(parents=True)
            work.mkdir(parents=True)
            layers = f"lowerdir={name},upperdir={upper},workdir={work}"
            subprocess.run(["mount", "-t", "overlay", "-o", layers, "lab", name], check=False)
        # The engine has a network of its own, so its TLS port is opened out here and handed to it.
        self.tls = socket.create_server(("127.0.0.1", 0), backlog=512)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # orphans are reaped for us

    def start_engine(self):
        script = (
            'ip link set lo up && LISTEN_PID=$$ LISTEN_FDS=1 exec dockerd --config-file "$0" 3<&0 </dev/null'
        )
        argv = ["unshare", "--net", "sh", "-c", script, str(self.folder / "daemon.json")]
        self.engine = self._start(argv, self.tls.fileno())
        return self.tls.getsockname()[1]

    def start_service(self, *argv):
        self.engine = self._start(argv)

    def stop_engine(self):
        self._end([self.engine], signal.SIGTERM)
        # A rootless Podman serves from a child, and may exit before it has passed the signal on.
        self._end([pid for pid, _, _, group in self._processes() if group == self.engine], signal.SIGTERM)

    def engine_runs(self):
        return Path(f"/proc/{self.engine}").exists()

    def start_sshd(self, config):
        if config not in self.listeners:
            self.listeners[config] = self._start([shutil.which("sshd"), "-D", "-e", "-f", config])

    def stop_sshd(self, config):
        if config in self.listeners:
            self._end([self.listeners.pop(config)], signal.SIGKILL)

    def cut(self):
        connections = self._sshd_processes() - set(self.listeners.values())
        self._signal(connections, signal.SIGKILL)
        self.resume()  # a stalled listener reaps nothing
        self._await_end(connections)

    def stall(self):
        self._signal(self.listeners.values(), signal.SIGSTOP)
        self._signal(self._sshd_processes(), signal.SIGSTOP)

    def resume(self):
        self._signal(self._sshd_processes(), signal.SIGCONT)

    def ssh_connections(self):
        return sum(parent in self.listeners.values() for _, parent in self._sshd_family())

    def _start(self, argv, stdin=subprocess.DEVNULL):
        process = subprocess.Popen(
            argv, stdin=stdin, stdout=2, start_new_session=True, preexec_fn=heed_signals
        )
        return process.pid

    def _sshd_processes(self):
        return {pid for pid, _ in self._sshd_family()}

    def _sshd_family(self):
        return [(pid, parent) for pid, name, parent, _ in self._processes() if name.startswith("sshd")]

    def _processes(self):
        """The pid, name, parent and group of each. This /proc shows the lab's own processes alone."""
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                head, _, tail = stat.read_text(errors="replace").rpartition(")")
                parent, group = map(int, tail.split()[1:3])
                yield int(stat.parent.name), head.partition("(")[2], parent, group

    def _signal(self, pids, number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _end(self, pids, number):
        self._signal(pids, number)
        self._await_end(pids)

    def _await_end(self, pids):
        deadline = time.monotonic() + 60
        while any(Path(f"/proc/{pid}").exists() for pid in pids) and time.monotonic() < deadline:
            time.sleep(0.005)


def inner(folder):
    lab = Inner(folder)
    for line in sys.stdin:
        order, *arguments = json.loads(line)
        print(json.dumps(getattr(lab, order)(*arguments)), flush=True)


if __name__ == "__main__":
    {"outer": outer, "inner": inner}[sys.argv[1]](Path(sys.argv[2]))
