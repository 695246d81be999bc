"""A real Podman and a real sshd, on what looks like a machine with no Docker."""

from pathlib import Path

from tests.lab.lab import Lab
from tests.lab.registry import ADDRESS

# There is no systemd here, and a lab may not raise a ulimit.
SETTINGS = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"

[engine]
runtime = "{runtime}"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


class PodmanLab(Lab):
    """Over SSH its socket is in the usual place. Tests set it up with Docker's command line, from outside."""

    programs = (
        "podman",
        "crun",
        "runc",
        "catatonit",
        "newuidmap",
        "iptables",
        "slirp4netns",
        "setpriv",
        "nsenter",
        "useradd",
    )
    socket_name = "socket/podman.sock"

    def __init__(self, *, rootless=False):
        super().__init__()
        self.user = "runwatch-lab" if rootless else "root"
        self._runtime = "runc" if rootless else "crun"  # they word their failures differently

    def _launch_engine(self):
        self._order(
            "start_service", "sh", str(Path(__file__).with_suffix(".sh")), str(self.folder), self.user
        )

    def _configure_engine(self):
        (settings := self.folder / "settings").mkdir()
        (settings / "containers.conf").write_text(SETTINGS.format(runtime=self._runtime))
        (settings / "registries.conf").write_text(f'[[registry]]\nlocation = "{ADDRESS}"\ninsecure = true\n')
        (settings / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
