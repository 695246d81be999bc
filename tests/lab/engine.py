"""An engine that tests start containers in."""

import os
import secrets
import subprocess

from runwatch.core.model.hosts import Endpoint
from tests.lab import images
from tests.programs import require


class Engine:
    def __init__(self, docker_host):
        self.docker_host = docker_host
        self._imported = set()
        self._containers = set()

    def __enter__(self):
        require("docker")
        return self

    def __exit__(self, *_):
        self.remove(*self._containers)
        if self._imported:
            self.docker("rmi", *self._imported)

    def docker(self, *args, input=b"", check=True):
        """The command's output. One of our images is imported when it is first named."""
        args = [str(arg) for arg in args]
        for image in set(args) & set(images.ALL) - self._imported:
            self.load(image)
        return self._run(args, input, check)

    def load(self, image):
        self._run(
            ["import", "--change", "ENV PATH=/usr/local/bin:/usr/bin:/bin", "-", image], images.archive(image)
        )
        self._imported.add(image)

    def container(self, image=images.BUSYBOX, *options, name=None, command=None):
        """Starts one, by default with no network and a first process that reaps nothing. Returns its name.

        With the options "--runtime", "runsc", a Lab starts it under gVisor.
        """
        if "runsc" in options:
            require("runsc")
        name = name or f"test-{secrets.token_hex(4)}"
        if not any(str(option).startswith("--net") for option in options):
            options = ("--network", "none", *options)
        self._containers.add(name)
        command = command or ("sleep", "100000")
        self.docker("run", "--detach", "--name", name, "--stop-timeout", "0", *options, image, *command)
        return name

    def execute(self, container, *argv):
        return self.docker("exec", container, *argv)

    def output(self, container):
        """Return what the container's first process has written, to stdout and to stderr."""
        return self._run(["logs", container], stderr=subprocess.STDOUT)

    def endpoint(self):
        return Endpoint(url=self.docker_host)

    def remove(self, *names):
        """Those that are already gone are fine."""
        if names:
            self.docker("rm", "--force", "--volumes", *names, check=False)
            self._containers -= set(names)

    def _run(self, args, input=b"", check=True, stderr=subprocess.PIPE):
        env = {name: value for name, value in os.environ.items() if not name.startswith("DOCKER_")}
        command = ["docker", "--host", self.docker_host, *args]
        done = subprocess.run(
            command, input=input, stdout=subprocess.PIPE, stderr=stderr, env=env, timeout=120
        )
        if check and done.returncode:
            complaint = (done.stderr or done.stdout).decode(errors="replace")
            raise RuntimeError(f"docker {' '.join(args)} failed: {complaint}")
        return done.stdout.decode(errors="replace").strip()
