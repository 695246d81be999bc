"""Reading output, on real runs and a real terminal: opening beside toolong, searching beside grep."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from bench.measuring import RUNWATCH, medians, megabytes
from bench.rows import Row
from bench.terminal import Terminal
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.logs import Query, SaveLog, SearchLog
from runwatch.core.model.runs import CancelRun, GetRun, RunSpec, StartRun, Status, WaitRun
from runwatch.core.model.supervisor import GetStatus

TOOLONG = "toolong==1.5.0"
LINES = 10_000_000
LAST_LINE = "thelastline"
# Fifty bytes a line.
PRINT_LOG = f"""awk 'BEGIN {{
    for (n = 1; n < {LINES}; n++)
        printf "09:41:%02d INFO GET /api/orders/%07d took %03d ms\\n", n % 60, n, n * 7919 % 997
    print "{LAST_LINE}"
}}'"""
SEARCHES = {
    "no match, exact case": "Deadlock detected",
    "no match, any case": "deadlock detected",
    "a short word, any case": "error",
    "10,000 matches": "took 899",
    "every line matches": "GET",
}
TURNS = 5
PRESSES = 40


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ |= {"RUNWATCH_HOME": str(folder / "home"), "DOCKER_HOST": f"unix://{folder}/no-engine"}
        (folder / "home").mkdir(mode=0o700)
        (folder / "home/config.toml").write_text('[limits]\nlog_size = "8GiB"\n')
        with SupervisorClient(folder / "home") as client:
            try:
                run = client.call(WaitRun(_start(client, PRINT_LOG)))
                if run.status is not Status.SUCCEEDED:
                    raise RuntimeError(f"the log was not written: {run}")
                file = str(folder / "output.log")
                list(client.stream(SaveLog(run.id, file)))
                yield from _opening(run.id, file, _install_toolong(folder / "toolong"))
                yield from _searching(client, run.id, file)
                yield from _keys_in_a_flood(client)
            finally:
                client.stop_supervisor()


def _start(client: SupervisorClient, text: str, timeout_ms: int | None = None) -> str:
    spec = RunSpec(target="local/scratch", command=("sh", "-c", text), timeout_ms=timeout_ms)
    return client.call(StartRun(spec)).id


def _install_toolong(venv: Path) -> str:
    """Apart, because it needs an older Textual."""
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-qq", "--disable-pip-version-check", TOOLONG], check=True)
    return str(venv / "bin/tl")


def _opening(run: str, file: str, toolong: str) -> Iterator[Row]:
    def tail_of(*command: str) -> float:
        with closing(Terminal(*command)) as terminal:
            return terminal.until(LAST_LINE)

    ours, theirs = medians(lambda: tail_of(RUNWATCH, "watch", run), lambda: tail_of(toolong, file), TURNS)
    yield Row("10 million lines, open at the tail", ours, "s", "toolong", theirs, 0.3)
    with closing(Terminal(RUNWATCH, "watch", run)) as terminal:
        terminal.until(LAST_LINE)
        terminal.press("&GET\r")
        terminal.until(f"{LINES - 1:,} matches")
        terminal.press("g")
        terminal.until("orders/0000001")
        peak = megabytes(terminal.process.pid)
    yield Row("the dashboard's peak memory, with that log open and filtered", peak, "MB", limit=120)


def _searching(client: SupervisorClient, run: str, file: str) -> Iterator[Row]:
    supervisor = client.call(GetStatus()).pid
    peak, counts = 0.0, set()

    def search(text: str) -> float:
        nonlocal peak
        began = time.perf_counter()
        with closing(client.stream(SearchLog(run, Query(text)))) as states:
            counts.add(next(state for state in states if state.share == 1).matches)
            seconds = time.perf_counter() - began
            for child in Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split():
                if b"log.search" in Path(f"/proc/{child}/cmdline").read_bytes():
                    peak = max(peak, megabytes(int(child)))
        return seconds

    def grep(text: str) -> float:
        began = time.perf_counter()
        counts.add(int(subprocess.run(["grep", "-cF", text, file], stdout=subprocess.PIPE).stdout))
        return time.perf_counter() - began

    for kind, text in SEARCHES.items():
        counts.clear()
        ours, theirs = medians(lambda text=text: search(text), lambda text=text: grep(text), TURNS)
        if len(counts) != 1:
            raise RuntimeError(f"the counts of {text!r} differ: {counts}")
        yield Row(f"search 500 MB: {kind}", ours, "s", "`grep -cF`", theirs, 3)
    yield Row("the searching process's peak memory, with 10 million matches", peak, "MB")


def _keys_in_a_flood(client: SupervisorClient) -> Iterator[Row]:
    runs = [_start(client, "yes", timeout_ms=60_000) for _ in range(4)]
    try:
        with closing(Terminal(RUNWATCH, "watch", *runs)) as terminal:
            terminal.until("following")
            terminal.ignore(1)
            waits = []
            for _ in range(PRESSES // 2):
                for key, effect in (("k", "paused"), ("f", "following")):
                    terminal.press(key)
                    waits.append(terminal.until(effect) * 1000)
                    terminal.ignore(0.1)
        if any(run.truncated or run.status.finished for run in map(client.call, map(GetRun, runs))):
            raise RuntimeError("a log stopped growing before the keys were all pressed")
    finally:
        for run in runs:
            client.call(CancelRun(run))
            client.call(WaitRun(run))
    yield Row("a key's effect with `yes` in four panes, median", statistics.median(waits), "ms", limit=100)
    yield Row(f"the same, slowest of {PRESSES}", max(waits), "ms", limit=100)
