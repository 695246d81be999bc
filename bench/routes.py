"""The two ways to an engine, as runwatch and the bare commands take them."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from bench.measuring import megabytes
from bench.rows import Row
from runwatch.core.model.requests.runs import WaitRun
from runwatch.core.model.runs import Run
from tests.lab import images
from tests.lab.lab import Lab
from tests.sites import Site

IMAGES = {"busybox": images.BUSYBOX, "GNU": images.GNU}
MOST_MEMORY_MB = 150


class Route(NamedTuple):
    over_ssh: bool
    name: str
    peer: str

    def docker(self, lab: Lab) -> list[str]:
        if self.over_ssh:
            return ["ssh", "-F", str(lab.ssh_config), "lab", "docker"]
        return ["docker", "-H", lab.docker_host]


LOCAL = Route(False, "local engine", "`docker exec`")
SSH = Route(True, "over SSH", "`ssh host docker exec`")


@contextmanager
def fresh_home() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RUNWATCH_HOME"] = folder
        yield folder


def output_of(*argv: str, stdin: str = "") -> str:
    return subprocess.check_output(argv, input=stdin, text=True).strip()


def succeeded(site: Site, run: Run) -> Run:
    run = site.call(WaitRun(run.id))
    if (run.status, run.missing_bytes, run.truncated) != ("succeeded", 0, False):
        raise RuntimeError(f"a run went wrong: {run}")
    return run


def peak_memory(site: Site, during: str) -> Row:
    peak = megabytes(site.supervisor_pid())
    return Row(f"the supervisor's peak memory, {during}", peak, "MB", limit=MOST_MEMORY_MB)
