"""How every figure is taken."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

RUNWATCH = str(Path(sys.executable).with_name("runwatch"))

Work = Callable[[], object]

chosen_turns: int | None = None  # from --turns


def turns_for(usual: int) -> int:
    return chosen_turns or usual


def medians(ours: Callable[[], float], theirs: Callable[[], float], turns: int) -> tuple[float, float]:
    """They take turns, after one turn each to warm up."""
    figures = [(ours(), theirs()) for _ in range(turns_for(turns) + 1)][1:]
    return statistics.median(pair[0] for pair in figures), statistics.median(pair[1] for pair in figures)


def race(ours: Work, theirs: Work, turns: int, between: Work = lambda: None) -> tuple[float, float]:
    """The medians of their times, in seconds."""

    def turn(work: Work) -> float:
        taken = seconds(work)
        between()
        return taken

    return medians(lambda: turn(ours), lambda: turn(theirs), turns)


def seconds(work: Work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def megabytes(pid: int, *, peak: bool = True) -> float:
    """Of resident memory."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9
