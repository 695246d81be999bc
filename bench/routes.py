"""The two ways to an engine, as runwatch and the bare commands take them."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bench.measuring import RUNWATCH, megabytes
from bench.rows import Row
from runwatch.core.model.runs import Run, WaitRun
from tests import sites
from tests.lab import images
from tests.lab.lab import Lab

EXEC = (RUNWATCH, "exec", "--timeout", "1m")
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


@contextmanager
def opened(lab: Lab, route: Route, *options: str) -> Iterator[sites.Site]:
    """Yield a new container, made with these options of `docker run`, and a supervisor of its own."""
    with (
        fresh_home() as home,
        sites.opened(home, lab, images.BUSYBOX, *options, over_ssh=route.over_ssh) as site,
    ):
        yield site


def add_flood(site: sites.Site, size: int) -> list[str]:
    """Put `size` bytes of lines in the container, and return the command that prints them."""
    site.look(f"yes 'a line of a log, of a usual length, for a flood' | head -c {size} >/flood")
    return ["cat", "/flood"]


def write_output(file: Path, size: int, *argv: str) -> None:
    """Run a command with its stdout in `file`, and check that it wrote `size` bytes."""
    with file.open("wb") as output:
        subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=output, check=True)
    if (written := file.stat().st_size) != size:
        raise RuntimeError(f"{argv} wrote {written} bytes of {size}")


def output_of(*argv: str, stdin: str = "") -> str:
    return subprocess.check_output(argv, input=stdin, text=True).strip()


def succeeded(site: sites.Site, run: Run) -> Run:
    run = site.call(WaitRun(run.id))
    if (run.status, run.missing_bytes, run.truncated) != ("succeeded", 0, False):
        raise RuntimeError(f"a run went wrong: {run}")
    return run


def peak_memory(site: sites.Site, during: str) -> Row:
    peak = megabytes(site.supervisor_pid())
    return Row(f"the supervisor's peak memory, {during}", peak, "MB", limit=MOST_MEMORY_MB)
