"""The supervisor under many runs, and each kind of work at ten times its usual size."""

import statistics
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from bench.crowds import add_containers, add_history
from bench.measuring import RUNWATCH, megabytes, seconds
from bench.routes import fresh_home, peak_memory, succeeded
from bench.rows import Row
from runwatch.core.model.runs import FollowRun, ListRuns, Prune, WaitRun
from tests import sites
from tests.lab.lab import Lab

AT_ONCE = 200
IN_A_ROW, WARM_UP = 20_000, 2000
FLAT = 1.1
TURNS = 3
FLOOD = "yes 'a line of a log, of a usual length, for a flood' | head -c {}"

Times = dict[str, float]


def measure() -> Iterator[Row]:
    with Lab() as lab:
        yield from _at_once(lab)
        yield from _in_a_row(lab)
        yield from _tenfold(lab, _history, 10_000, "runs in the history")
        yield from _tenfold(lab, _log, 50, "MB of log")
        yield from _tenfold(lab, _followers, 50, "followers")
        yield from _tenfold(lab, _targets, 20, "targets")


@contextmanager
def _site(lab: Lab, *, over_ssh: bool = False) -> Iterator[sites.Site]:
    with fresh_home() as home, sites.opened(home, lab, over_ssh=over_ssh) as site:
        yield site


def _at_once(lab: Lab) -> Iterator[Row]:
    """Over SSH, which takes the most memory."""
    with _site(lab, over_ssh=True) as site:
        site.look(f"mkfifo /gate; {FLOOD.format(10_000_000)} >/flood")
        runs = [site.start("cat /gate /flood") for _ in range(AT_ONCE)]
        if any(site.call(WaitRun(run.id, until_started=True)).status != "running" for run in runs):
            raise RuntimeError("the runs are not all going")
        site.look(f"until [ $(pidof cat | wc -w) = {AT_ONCE} ]; do sleep 0.1; done; sleep 1; : >/gate")
        for run in runs:
            succeeded(site, run)
        yield peak_memory(site, f"{AT_ONCE} runs that each print 10 MB at once, over SSH")


def _in_a_row(lab: Lab) -> Iterator[Row]:
    def memory_after(count: int) -> float:
        def run_some(count: int) -> None:
            own = sites.Site(site.home, lab, site.container)
            with own.client:
                for _ in range(count):
                    succeeded(own, own.start(["echo", "hello"]))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(run_some, [count // 4] * 4))
        return megabytes(site.supervisor_pid(), peak=False)

    with _site(lab) as site:
        early, late = memory_after(WARM_UP), memory_after(IN_A_ROW - WARM_UP)
    yield Row(
        f"the supervisor's memory after {IN_A_ROW:,} runs", late, "MB", f"after {WARM_UP:,}", early, FLAT
    )


def _tenfold(lab: Lab, work: Callable[[sites.Site, int], Times], usual: int, things: str) -> Iterator[Row]:
    """Each size has a supervisor of its own. No time may grow more than the size does."""
    taken = []
    for size in (usual, usual * 10):
        with _site(lab) as site:
            taken.append(work(site, size))
            peak = peak_memory(site, f"{size:,} {things}")
    for name, small in taken[0].items():
        yield Row(f"{usual * 10:,} {things}: {name}", taken[1][name], "s", f"{usual:,}", small, 10)
    yield peak


def _median(work: Callable[[], object], between: Callable[[], object] = lambda: None) -> float:
    return statistics.median([(between(), seconds(work))[1] for _ in range(TURNS + 1)][1:])


def _command(*arguments: str) -> None:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([RUNWATCH, *arguments], stdin=subprocess.DEVNULL, check=True, **quiet)


def _history(site: sites.Site, size: int) -> Times:
    add_history(site.client, size)
    return {
        "`exec`": _median(partial(_command, "exec", site.target, "true")),
        "`runs`": _median(partial(_command, "runs")),
        "a search of them all": _median(lambda: site.call(ListRuns(text="no such words"))),
    }


def _log(site: sites.Site, size: int) -> Times:
    site.look(f"{FLOOD.format(size * 1_000_000)} >/flood; sync")
    return {
        "writing it": _median(
            lambda: succeeded(site, site.start(["cat", "/flood"])),
            between=lambda: site.call(Prune(everything=True)),
        ),
        "`logs`": _median(partial(_command, "logs", "last")),
        "`logs --tail 100`": _median(partial(_command, "logs", "--tail", "100", "last")),
    }


def _followers(site: sites.Site, size: int) -> Times:
    def follow_all() -> None:
        run = site.start(f"cat /gate; {FLOOD.format(2_000_000)}")
        feeds = [site.client.clone().stream(FollowRun(run.id)) for _ in range(size)]
        for feed in feeds:
            next(feed)
        site.look(": >/gate")
        with ThreadPoolExecutor(size) as pool:
            if set(pool.map(received, feeds)) != {2_000_000}:
                raise RuntimeError("a follower did not get it all")

    def received(feed: Iterator) -> int:
        with closing(feed):
            return sum(len(event.data) for progress in feed for event in progress.events)

    site.look("mkfifo /gate")
    return {"2 MB to each, live": _median(follow_all)}


def _targets(site: sites.Site, size: int) -> Times:
    names = add_containers(site.lab, "web", size, running=True)
    try:
        return {
            "`ps`": _median(partial(_command, "ps", "near")),
            "`true` in each": _median(partial(_command, "exec", "-y", "near/web-*", "true")),
        }
    finally:
        site.lab.remove(*names)
