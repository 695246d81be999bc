"""Runs, beside the bare commands that people use today."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.rows import Row
from runwatch.core.model.requests.runs import WaitRun
from tests import sites
from tests.lab import images
from tests.lab.lab import Lab

RUNWATCH = str(Path(sys.executable).with_name("runwatch"))
FLOOD_BYTES = 500_000_000
IMAGES = {"busybox": images.BUSYBOX, "GNU": images.GNU}


def race(
    ours: Callable[[], object],
    theirs: Callable[[], object],
    times: int,
    between: Callable[[], object] = lambda: None,
) -> tuple[float, float]:
    """Medians in seconds. They take turns, after one turn each to warm up."""
    taken: tuple[list[float], list[float]] = ([], [])
    for _ in range(times + 1):
        for work, seconds in zip((ours, theirs), taken, strict=True):
            began = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - began)
            between()
    return statistics.median(taken[0][1:]), statistics.median(taken[1][1:])


def measure() -> Iterator[Row]:
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        os.environ["RUNWATCH_HOME"] = folder
        for name, image in IMAGES.items():
            for over_ssh in (False, True):
                with sites.opened(folder, lab, image, over_ssh=over_ssh) as site:
                    yield from _measure(site, name, over_ssh)


def _measure(site: sites.Site, image: str, over_ssh: bool) -> Iterator[Row]:
    lab = site.lab
    way = (
        ["ssh", "-F", str(lab.ssh_config), "lab", "docker"] if over_ssh else ["docker", "-H", lab.docker_host]
    )
    peer, where = ("`ssh host docker exec`", "over SSH") if over_ssh else ("`docker exec`", "local engine")

    def bare(*command: str) -> None:
        with (site.home / "peer-output").open("wb") as file:
            subprocess.run(
                [*way, "exec", site.container, *command], stdout=file, stdin=subprocess.DEVNULL, check=True
            )

    def command_line() -> None:
        subprocess.run([RUNWATCH, "exec", site.target, "--", "true"], check=True)

    def logged(*command: str) -> None:
        run = site.call(WaitRun(site.start(command).id))
        if (run.status, run.missing_bytes) != ("succeeded", 0):
            raise RuntimeError(f"{command} went wrong: {run}")

    starts = {"command line": command_line} | ({} if over_ssh else {"client": lambda: logged("true")})
    for name, work in starts.items():
        ours, theirs = race(work, lambda: bare("true"), 20)
        yield Row(f"`true`, {name}, {where}, {image}", ours * 1000, "ms", peer, theirs * 1000)

    site.look(f"yes 'a line of a log, of a usual length, for a flood' | head -c {FLOOD_BYTES} >/flood")
    ours, theirs = race(lambda: logged("cat", "/flood"), lambda: bare("cat", "/flood"), 3)
    yield Row(f"500 MB into the log, {where}, {image}", ours, "s", f"{peer} to a file", theirs)
    yield Row(f"the supervisor's peak memory, {where}, {image}", site.supervisor_memory() / 1e6, "MB")
