"""An audit trail of a million entries, through the command line."""

import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.measuring import RUNWATCH
from bench.rows import Row
from runwatch.core.model.runs import WaitRun
from tests.sites import Site
from tests.trails import write_trail

ENTRIES = 1_000_000
OLDEST = 20  # so many have a principal and a target of their own

# Each with the number of entries that it lists. All but the first read the whole trail.
FILTERS = {
    "no filter": ("", 50),
    "`--principal`, only the oldest": ("--principal founder", OLDEST),
    "`--until`, only the oldest": ("--until 2026-03-01T00:00:11Z", 10),
    "`--target` glob, only the oldest": ("--target *-legacy-*", OLDEST),
    "`--action` glob, no match": ("--action *.revoke", 0),
    "five common filters, no match together": (
        "--since 2026-01-01 --workspace team-1 --target prod/* --action run.start --outcome failed",
        0,
    ),
    "`--text`, no match": ("--text passwd", 0),
    "`--text`, a common word and a rare one": ("--text 'manage.py legacy'", OLDEST),
}


def _entries() -> Iterator[dict[str, object]]:
    """Runs, each with its start and its end."""
    for number in range(ENTRIES // 2):
        old = number < OLDEST // 2
        start: dict[str, object] = {
            "principal": "founder" if old else f"agent-{number % 40}",
            "workspace": f"team-{number % 7}",
            "target": "prod/db-legacy-1" if old else f"prod/shop-web-{number % 300}",
            "command": ["sh", "-c", f"python manage.py migrate --database shard_{number % 997} && echo done"],
            "run_id": f"{number * 499_999_993:012x}",
        }
        yield start
        outcome, status = ("succeeded", 0) if number % 9 else ("failed", 1)
        yield start | {
            "via": "supervisor",
            "action": "run.end",
            "outcome": outcome,
            "detail": f"exit status {status}",
        }


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RUNWATCH_HOME"] = folder
        write_trail(Path(folder), _entries())
        site = Site(folder)
        try:
            site.client.open()
            for name, (options, count) in FILTERS.items():
                seconds = statistics.median(_listing(options, count) for _ in range(3))
                yield Row(f"list, {name}", seconds, "s", limit=1)
            alone = statistics.median(_run_ms(site) for _ in range(20))
            for work in ("verify", "export"):
                seconds, beside = _beside_runs(site, work)
                yield Row(f"`audit {work}`", seconds, "s")
                yield Row(f"a run of `true` during `audit {work}`", beside, "ms", "alone", alone)
            yield Row("the supervisor's peak memory", site.supervisor_memory() / 1e6, "MB")
        finally:
            site.client.stop_supervisor()


def _listing(options: str, count: int) -> float:
    began = time.perf_counter()
    table = subprocess.run([RUNWATCH, "audit", *shlex.split(options)], capture_output=True, check=True).stdout
    seconds = time.perf_counter() - began
    if len(table.splitlines()[1:]) != count:
        raise RuntimeError(f"`audit {options}` did not list {count} entries: {table[:500]!r}")
    return seconds


def _run_ms(site: Site) -> float:
    began = time.perf_counter()
    site.call(WaitRun(site.start(["true"]).id))
    return (time.perf_counter() - began) * 1000


def _beside_runs(site: Site, work: str) -> tuple[float, float]:
    """How long it takes, and the median of the runs made meanwhile."""
    began, runs = time.perf_counter(), []
    with subprocess.Popen([RUNWATCH, "audit", work], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            runs.append(_run_ms(site))
            time.sleep(0.2)
    if process.returncode:
        raise RuntimeError(f"`audit {work}` exited {process.returncode}")
    return time.perf_counter() - began, statistics.median(runs)
