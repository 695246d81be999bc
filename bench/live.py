"""A command that prints now and then: how soon a line arrives, and what the runner costs its container."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bench.routes import EXEC, LOCAL, opened, peak_memory
from bench.rows import Row
from tests import sites
from tests.lab.lab import Lab

LINE = b"09:41:07 INFO GET /api/orders/0000001 took 12 ms\n"
LINES = 100
SETTLING_SECONDS = 2
CPU_SECONDS = 10
LINES_A_SECOND = 1000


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


class Printers:
    """Starts printers in one container, by runwatch or by `docker exec`."""

    def __init__(self, site: sites.Site, fifos: Path) -> None:
        self.site, self._fifos = site, fifos

    def ours(self, stdout: int = subprocess.PIPE) -> Printer:
        return Printer(self._fifos, "ours", *EXEC, self.site.target, "--", stdout=stdout)

    def bare(self, stdout: int = subprocess.PIPE) -> Printer:
        execute = (*LOCAL.docker(self.site.lab), "exec", self.site.container)
        return Printer(self._fifos, "bare", *execute, stdout=stdout)


@contextmanager
def _printers(lab: Lab) -> Iterator[Printers]:
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as fifos,
        opened(lab, LOCAL, "--volume", f"{fifos}:/fifos") as site,
    ):
        yield Printers(site, Path(fifos))


def _line(lab: Lab) -> Iterator[Row]:
    delays: tuple[list[float], list[float]] = ([], [])
    with _printers(lab) as printers, closing(printers.ours()) as ours, closing(printers.bare()) as bare:
        for _ in range(LINES):
            for printer, taken in zip((ours, bare), delays, strict=True):
                taken.append(printer.delay())
                time.sleep(max(0, 0.05 - taken[-1] / 1000))
    mine, theirs = map(statistics.median, delays)
    work = "a line to its follower, at 10 a second"
    yield Row(work, mine, "ms", LOCAL.peer, theirs, 1.5, 0.5, by_difference=True)


def _cpu(lab: Lab) -> Iterator[Row]:
    def used() -> float:
        """Return the seconds for which the container's processes that are called `runwatch` have run."""
        times = printers.site.look(
            'for p in /proc/[0-9]*; do [ "$(cat $p/comm)" != runwatch ] || cut -d" " -f1 $p/schedstat; done'
        )
        if not times:
            raise RuntimeError("there is no runner in the container")
        return sum(map(int, times.split())) / 1e9

    with _printers(lab) as printers, closing(printers.ours(subprocess.DEVNULL)) as printer:
        printer.print_for(SETTLING_SECONDS, LINES_A_SECOND)
        before = used()
        printer.print_for(CPU_SECONDS, LINES_A_SECOND)
        pace = f"{LINES_A_SECOND:,} lines a second"
        yield Row(f"the runner's CPU, {pace}", (used() - before) / CPU_SECONDS * 100, "%", limit=3, goal=1)
        yield peak_memory(printers.site, pace)


def _memory(lab: Lab) -> Iterator[Row]:
    with _printers(lab) as printers, closing(printers.ours()) as printer:
        printer.delay()
        time.sleep(SETTLING_SECONDS)
        resident = _runners_megabytes(printers.site)
    yield Row("the runner's memory, quiet", resident, "MB", limit=2)


def _runners_megabytes(site: sites.Site) -> float:
    """Return the resident memory of the container's processes that are called `runwatch`."""
    lines = site.look(
        'for p in /proc/[0-9]*; do grep -qsx runwatch "$p/comm" && grep VmRSS "$p/status"; done'
    )
    if not lines:
        raise RuntimeError("no process in the container is called `runwatch`, so the run has no runner")
    return sum(int(line.split()[1]) for line in lines.splitlines()) * 1024 / 1e6


PARTS = {"line": _line, "cpu": _cpu, "memory": _memory}
