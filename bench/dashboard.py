"""The dashboard on a real terminal and supervisor: its first paint beside an empty app's, and its idling."""

import asyncio
import fcntl
import os
import select
import sqlite3
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import docker

from bench.rows import Row
from runwatch.core.client.blocking import Client
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.requests.runs import CancelRun, StartRun, WaitRun
from runwatch.core.model.requests.targets import ListTargets
from runwatch.core.model.runs import Run, RunSpec, Status
from runwatch.core.store import runs
from runwatch.core.store.database import Database
from tests.lab import images
from tests.lab.lab import Lab

RUNWATCH = [str(Path(sys.executable).with_name("runwatch"))]
MARK = "painted-at-last"
EMPTY_APP = f"""
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self):
        yield Static({MARK!r})
Empty().run()
"""
ROWS, COLUMNS = 40, 140
TURNS = 11
IDLE_SECONDS = 20
HISTORY, TARGETS = 100_000, 1000


class Terminal:
    def __init__(self, command: list[str]) -> None:
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        environment = os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self.began = time.perf_counter()
        self._process = subprocess.Popen(
            command, stdin=slave, stdout=slave, stderr=slave, env=environment, start_new_session=True
        )
        os.close(slave)

    def read(self, seconds: float, until: str | None = None) -> None:
        received, deadline = b"", time.monotonic() + seconds
        while select.select([self._master], [], [], max(deadline - time.monotonic(), 0))[0]:
            received += os.read(self._master, 1 << 16)
            if until and until.encode() in received:
                return
        if until:
            raise RuntimeError(f"{until!r} was never drawn: {received[-2000:]!r}")

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self._process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._master)


@contextmanager
def painted(command: list[str]) -> Iterator[Terminal]:
    """For the dashboard, the mark is the newest run's command: its frame alone does not count."""
    terminal = Terminal(command)
    try:
        terminal.read(60, MARK)
        yield terminal
    finally:
        terminal.close()


def first_paint(work: str) -> Iterator[Row]:
    """Medians. They take turns, after one turn each to warm up."""
    taken: dict[str, list[tuple[float, float]]] = {"ours": [], "empty": []}
    for _ in range(TURNS + 1):
        for name, command in (("ours", RUNWATCH), ("empty", [sys.executable, "-c", EMPTY_APP])):
            with painted(command) as terminal:
                taken[name].append((time.perf_counter() - terminal.began, terminal.cpu_seconds()))
    for index, (what, limit) in enumerate(((work, 1.6), (f"{work}, CPU time", None))):
        ours, empty = (
            statistics.median(turn[index] for turn in turns[1:]) * 1000 for turns in taken.values()
        )
        yield Row(what, ours, "ms", "an empty Textual app", empty, limit)


def idle(work: str) -> Row:
    with painted(RUNWATCH) as terminal:
        terminal.read(4)
        before = terminal.cpu_seconds()
        terminal.read(IDLE_SECONDS)
        return Row(work, (terminal.cpu_seconds() - before) / IDLE_SECONDS * 100, "%", limit=2)


def add_history(connection: sqlite3.Connection) -> None:
    placement = runs.Placement(
        host="docker", endpoint=Endpoint(url="local"), target_id="", journal="", mark=""
    )
    for number in range(HISTORY):
        began = datetime.now(UTC) - timedelta(seconds=30 * (HISTORY - number))
        spec = RunSpec(target=f"docker/web-{number % TARGETS}", command=("sh", "-c", f"./job.sh {number}"))
        failed = number % 20 == 0
        run = Run(
            id=os.urandom(6).hex(),
            target=spec.target,
            command=spec.command,
            status=Status.FAILED if failed else Status.SUCCEEDED,
            exit_code=int(failed),
            principal="owner",
            created_at=began,
            started_at=began,
            finished_at=began + timedelta(seconds=2),
            duration_ms=2000,
            pruned=True,
        )
        runs.insert(connection, run, spec, placement, None, "")


def enlarge(client: Client, lab: Lab) -> None:
    client.stop_supervisor()
    database = Database(client.paths.database)
    asyncio.run(database.write(add_history))
    database.close()
    lab.load(images.BUSYBOX)
    with docker.APIClient(lab.docker_host, version="auto") as engine, ThreadPoolExecutor(4) as pool:

        def create(number: int) -> None:
            engine.create_container(images.BUSYBOX, ["true"], name=f"web-{number}", network_disabled=True)

        list(pool.map(create, range(TARGETS)))
    if sum(len(listing.targets) for listing in client.stream(ListTargets("docker"))) != TARGETS:
        raise RuntimeError("the targets are not all listed")


def start(client: Client, text: str) -> str:
    return client.call(StartRun(RunSpec(target="local/scratch", command=("sh", "-c", text)))).id


def measure() -> Iterator[Row]:
    with Lab() as lab, tempfile.TemporaryDirectory() as folder, Client(folder) as client:
        os.environ.pop("DOCKER_CONTEXT", None)
        os.environ.update(RUNWATCH_HOME=folder, DOCKER_HOST=lab.docker_host)
        try:
            client.call(WaitRun(start(client, f"echo {MARK}")))
            yield from first_paint("first paint")
            enlarge(client, lab)
            client.call(WaitRun(start(client, f"echo {MARK}")))
            large = f"{HISTORY:,} runs and {TARGETS:,} targets"
            yield from first_paint(f"first paint, {large}")
            yield idle(f"idle, {large}")
            quiet = [start(client, f"sleep 600 # {MARK}") for _ in range(6)]
            try:
                yield idle("the same, with the clocks of six quiet runs ticking")
            finally:
                for run in quiet:
                    client.call(WaitRun(client.call(CancelRun(run)).id))
        finally:
            client.stop_supervisor()
