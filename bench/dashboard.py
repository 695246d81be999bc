"""The dashboard on a real terminal and supervisor: its first paint beside an empty app's, and its idling."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing

from bench.crowds import add_containers, add_history
from bench.measuring import RUNWATCH, cpu_seconds, medians
from bench.rows import Row
from bench.terminal import Terminal
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.hosts import ListTargets
from runwatch.core.model.runs import CancelRun, RunSpec, StartRun, WaitRun
from tests.lab.lab import Lab

MARK = "painted-at-last"
EMPTY_APP = f"""
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self):
        yield Static({MARK!r})
Empty().run()
"""
TURNS = 11
IDLE_SECONDS = 20
HISTORY, TARGETS = 100_000, 1000


def first_paint(work: str) -> Iterator[Row]:
    """For the dashboard, the mark is the newest run's command: its frame alone does not count."""

    def paint(*command: str) -> float:
        with closing(Terminal(*command)) as terminal:
            return terminal.until(MARK) * 1000

    ours, empty = medians(lambda: paint(RUNWATCH), lambda: paint(sys.executable, "-c", EMPTY_APP), TURNS)
    yield Row(work, ours, "ms", "an empty Textual app", empty, 1.6)


def idle(work: str) -> Row:
    with closing(Terminal(RUNWATCH)) as terminal:
        terminal.until(MARK)
        terminal.ignore(4)
        before = cpu_seconds(terminal.process.pid)
        terminal.ignore(IDLE_SECONDS)
        return Row(work, (cpu_seconds(terminal.process.pid) - before) / IDLE_SECONDS * 100, "%", limit=2)


def enlarge(client: SupervisorClient, lab: Lab) -> None:
    add_history(client, HISTORY)
    add_containers(lab, "web", TARGETS, running=False)
    if sum(len(listing.targets) for listing in client.stream(ListTargets("docker"))) != TARGETS:
        raise RuntimeError("the targets are not all listed")


def start(client: SupervisorClient, text: str) -> str:
    return client.call(StartRun(RunSpec(target="local/scratch", command=("sh", "-c", text)))).id


def measure() -> Iterator[Row]:
    with Lab() as lab, tempfile.TemporaryDirectory() as folder, SupervisorClient(folder) as client:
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
