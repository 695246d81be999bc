"""A command that prints now and then: how soon a line arrives, and what the runner costs its container."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import docker

from bench.measuring import RUNWATCH
from bench.routes import IMAGES, LOCAL, fresh_home, peak_memory
from bench.rows import Row
from tests import sites
from tests.lab.lab import Lab

LINE = b"09:41:07 INFO GET /api/orders/0000001 took 12 ms\n"
LINES = 100
SETTLING_SECONDS = 2
# Lines a second: for how many seconds, and the bar.
RATES = {0: (20, 0.2), 10: (10, None), 1000: (10, 15)}


class Printer:
    """A `cat` in the container, which prints what is written to a FIFO out here."""

    def __init__(self, folder: Path, name: str, *execute: str, stdout: int = subprocess.PIPE) -> None:
        os.mkfifo(folder / name)
        self._follower = subprocess.Popen(
            [*execute, "cat", f"/fifos/{name}"], stdin=subprocess.DEVNULL, stdout=stdout
        )
        self._fifo = (folder / name).open("wb", buffering=0)
        (folder / name).unlink()

    def delay(self) -> float:
        """Milliseconds until the follower has a line."""
        began = time.perf_counter()
        self._fifo.write(LINE)
        if self._follower.stdout.readline() != LINE:
            raise RuntimeError("the follower got something else")
        return (time.perf_counter() - began) * 1000

    def print_for(self, seconds: float, rate: int) -> None:
        began = time.perf_counter()
        for number in range(int(seconds * rate)):
            time.sleep(max(0, began + number / rate - time.perf_counter()))
            self._fifo.write(LINE)
        time.sleep(max(0, began + seconds - time.perf_counter()))

    def close(self) -> None:
        self._fifo.close()
        self._follower.communicate()
        if self._follower.returncode:
            raise RuntimeError(f"{self._follower.args} failed")


def measure() -> Iterator[Row]:
    with Lab() as lab, fresh_home() as home, tempfile.TemporaryDirectory(dir="/tmp") as fifos:
        for name, image in IMAGES.items():
            with sites.opened(home, lab, image, "--volume", f"{fifos}:/fifos") as site:
                ways = {
                    "ours": (RUNWATCH, "exec", site.target, "--"),
                    "bare": (*LOCAL.docker(lab), "exec", site.container),
                }
                yield from _runners_cpu(site, Path(fifos), ways, name)
                yield _delay(Path(fifos), ways, name)
                yield peak_memory(site, name)


def _delay(fifos: Path, ways: dict[str, tuple[str, ...]], image: str) -> Row:
    delays: tuple[list[float], list[float]] = ([], [])
    with (
        closing(Printer(fifos, "ours", *ways["ours"])) as ours,
        closing(Printer(fifos, "bare", *ways["bare"])) as bare,
    ):
        for _ in range(LINES):
            for printer, taken in zip((ours, bare), delays, strict=True):
                taken.append(printer.delay())
                time.sleep(max(0, 0.05 - taken[-1] / 1000))
    mine, theirs = map(statistics.median, delays)
    work = f"a line to its follower, at 10 a second, {image}"
    return Row(work, mine, "ms", LOCAL.peer, theirs, 10, by_difference=True)


def _runners_cpu(
    site: sites.Site, fifos: Path, ways: dict[str, tuple[str, ...]], image: str
) -> Iterator[Row]:
    """All that the container uses, less what it uses for the same command under `docker exec`."""

    def used() -> int:
        stats = engine.stats(site.container, stream=False, one_shot=True)
        return stats["cpu_stats"]["cpu_usage"]["total_usage"]

    def share(way: str, seconds: float, rate: int) -> float:
        with closing(Printer(fifos, way, *ways[way], stdout=subprocess.DEVNULL)) as printer:
            printer.print_for(SETTLING_SECONDS, rate)
            before = used()
            printer.print_for(seconds, rate)
            return (used() - before) / 1e9 / seconds * 100

    with docker.APIClient(site.lab.docker_host, version="auto") as engine:
        for rate, (seconds, limit) in RATES.items():
            commands = share("bare", seconds, rate) if rate else 0
            pace = f"{rate:,} lines a second" if rate else "quiet"
            runners = share("ours", seconds, rate) - commands
            yield Row(f"the runner's CPU, {pace}, {image}", runners, "%", limit=limit)
