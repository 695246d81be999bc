"""A real Docker engine and a real sshd, which touch nothing else on the machine."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from tests.lab import credentials
from tests.lab.engine import Engine
from tests.programs import describe_missing
from tests.waiting import until

PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
PROGRAMS = ("docker", "sshd", "ssh", "ssh-keygen", "busybox", "openssl", "unshare", "ip")


class LabUnavailable(Exception):
    """Says why no lab can start here."""


class Sshd(NamedTuple):
    port: int
    ssh_config: Path  # calls it `lab`
    sshd_config: Path


class Lab(Engine):
    """Use it as a context manager. Over SSH, its engine is at the usual /var/run/docker.sock."""

    ssh_url = "ssh://lab"
    programs = ("dockerd",)
    socket_name = "docker.sock"
    user = "root"

    def __init__(self, settings=None):
        """`settings` go into the engine's daemon.json."""
        super().__init__(None)
        self._settings = settings or {}
        self._ordering = threading.Lock()
        self._servers = {}

    def __enter__(self):
        if sys.platform != "linux" or os.geteuid():
            raise LabUnavailable("a private engine takes root, on Linux")
        if reason := describe_missing(*self.programs, *PROGRAMS, path=PATH):
            raise LabUnavailable(reason)
        self.folder = Path(tempfile.mkdtemp(prefix="runwatch-lab-", dir="/tmp"))  # short: it holds sockets
        self.socket = self.folder / self.socket_name
        self.docker_host = f"unix://{self.socket}"
        self._log = (self.folder / "log").open("a+")
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", Path(__file__).with_name("keeper.py"), "outer", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={"PATH": PATH},
            cwd="/",
            text=True,
            start_new_session=True,
        )
        try:
            self._order("engine_runs")  # answers once the namespaces are there
            self._configure()
            self._configure_engine()
            self.start_engine()
            self._sshd = self.sshd()
            self.ssh_config, self.ssh_port = self._sshd.ssh_config, self._sshd.port
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._keeper.communicate()
        self._log.close()

    def sshd(self, *options):
        """A server for the same engine with these lines in its config, such as "DisableForwarding yes"."""
        if options not in self._servers:
            self._servers[options] = self._configure_sshd(options)
        self._listen(self._servers[options])
        return self._servers[options]

    def cut(self):
        """Drops every SSH connection. It also ends a stall."""
        self._order("cut")

    def stall(self):
        """Makes every SSH connection go silent, and new ones too."""
        self._order("stall")

    def resume(self):
        self._order("resume")

    def stop_sshd(self):
        self._order("stop_sshd", str(self._sshd.sshd_config))
        self.cut()

    def start_sshd(self):
        self._listen(self._sshd)

    def ssh_connections(self):
        return self._order("ssh_connections")

    def stop_engine(self):
        """Its containers stop with it."""
        self._order("stop_engine")

    def start_engine(self):
        self._launch_engine()

        def answers():
            if not self._order("engine_runs"):
                raise self._failure("the engine did not start")
            return self.docker("version", "--format", "{{.Server.Version}}", check=False)

        until(lambda: self.socket.exists() or answers(), "the engine's socket", 60)
        until(answers, "the engine", 60)

    def restart_engine(self):
        self.stop_engine()
        self.start_engine()

    def _launch_engine(self):
        self.tls_url = f"tcp://127.0.0.1:{self._order('start_engine')}"

    def _configure(self):
        self.identity = credentials.ssh_key(self.folder / "identity")
        self.host_key = credentials.ssh_key(self.folder / "host_key")
        self.authorized_keys = Path(shutil.copy(f"{self.identity}.pub", self.folder / "authorized_keys"))
        self.known_hosts = self.folder / "known_hosts"
        (self.folder / "home").mkdir()

    def _configure_engine(self):
        self.tls_dir = credentials.certificates(self.folder / "tls")
        settings = {
            "hosts": [self.docker_host, "unix:///run/docker.sock", "fd://"],
            "data-root": str(self.folder / "data"),
            # Relative, so that containers stay under the limits of whoever runs the tests.
            "cgroup-parent": self.folder.name,
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "features": {
                "containerd-snapshotter": True
            },  # the image store of a current engine; 20.10 has none
            "iptables": False,
            "shutdown-timeout": 1,
            "tls": True,
            "tlsverify": True,
            "tlscacert": str(self.tls_dir / "ca.pem"),
            "tlscert": str(self.tls_dir / "server.pem"),
            "tlskey": str(self.tls_dir / "server-key.pem"),
        }
        if runsc := shutil.which("runsc"):
            # Debian's gVisor can't set up a network of its own in a lab.
            settings["runtimes"] = {"runsc": {"path": runsc, "runtimeArgs": ["--network=none"]}}
        (self.folder / "daemon.json").write_text(json.dumps(settings | self._settings))

    def _configure_sshd(self, options):
        port = free_port()
        server = Sshd(port, self.folder / f"ssh_config.{port}", self.folder / f"sshd_config.{port}")
        lines = [  # the first value of an option wins
            *options,
            f"ListenAddress 127.0.0.1:{port}",
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {self.authorized_keys}",
            f"SetEnv HOME={self.folder}/home",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PermitUserRC no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
        ]
        if b"persourcepenalties" in Path(shutil.which("sshd", path=PATH)).read_bytes():
            lines.append("PerSourcePenalties no")  # or tests of refused keys would lock the others out
        server.sshd_config.write_text("\n".join(lines) + "\n")
        server.ssh_config.write_text(
            f"Host lab\n HostName 127.0.0.1\n Port {port}\n User {self.user}\n IdentityFile {self.identity}\n"
            f" IdentitiesOnly yes\n UserKnownHostsFile {self.known_hosts}\n GlobalKnownHostsFile none\n"
        )
        with self.known_hosts.open("a") as known:
            known.write(f"[127.0.0.1]:{port} {Path(f'{self.host_key}.pub').read_text()}")
        return server

    def _listen(self, server):
        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", server.port)) == 0

        self._order("start_sshd", str(server.sshd_config))
        until(listening, "sshd")

    def _order(self, *words):
        with self._ordering:
            try:
                os.write(self._keeper.stdin.fileno(), json.dumps(words).encode() + b"\n")
                return json.loads(self._keeper.stdout.readline())
            except (OSError, ValueError):
                raise self._failure("the lab's namespaces can't be had") from None

    def _failure(self, what):
        self._log.seek(0)
        return LabUnavailable(f"{what}: {' '.join(self._log.read().splitlines()[-2:])}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
