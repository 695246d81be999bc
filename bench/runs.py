"""Runs, beside the bare commands that people use today."""

import subprocess
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from bench.crowds import add_containers
from bench.measuring import RUNWATCH, race
from bench.routes import IMAGES, LOCAL, SSH, Route, fresh_home, output_of, peak_memory, succeeded
from bench.rows import Row
from runwatch.core.model.requests.runs import Prune
from runwatch.core.model.requests.targets import ListTargets
from tests import sites
from tests.lab.lab import Lab

FLOOD_BYTES = 500_000_000
CONTAINERS = 50


def measure() -> Iterator[Row]:
    with Lab() as lab, fresh_home() as home:
        for route in (LOCAL, SSH):
            for name, image in IMAGES.items():
                with sites.opened(home, lab, image, over_ssh=route.over_ssh) as site:
                    where = f"{route.name}, {name}"
                    yield from _starts(site, route, where)
                    yield _flood(site, route, where)
                    yield peak_memory(site, where)
        with closing(sites.Site(home, lab, over_ssh=True)) as site:
            yield from _batch(site)


def _starts(site: sites.Site, route: Route, where: str) -> Iterator[Row]:
    bare = [*route.docker(site.lab), "exec", site.container, "true"]
    limit = 0.5 if route.over_ssh else 2
    starts = {
        "command line": (lambda: output_of(RUNWATCH, "exec", site.target, "--", "true"), limit),
        "with `--timeout`": (lambda: output_of(RUNWATCH, "exec", "--timeout=1m", site.target, "true"), limit),
    }
    if not route.over_ssh:
        starts["client"] = (lambda: succeeded(site, site.start(["true"])), 0.33)
    for name, (work, limit) in starts.items():
        ours, theirs = race(work, lambda: output_of(*bare), 20)
        yield Row(f"`true`, {name}, {where}", ours * 1000, "ms", route.peer, theirs * 1000, limit)


def _flood(site: sites.Site, route: Route, where: str) -> Row:
    file = site.home / "peer-output"

    def logged() -> None:
        if succeeded(site, site.start(["cat", "/flood"])).stdout_bytes != FLOOD_BYTES:
            raise RuntimeError("the log has not got it all")

    def bare() -> None:
        with file.open("wb") as output:
            argv = [*route.docker(site.lab), "exec", site.container, "cat", "/flood"]
            subprocess.run(argv, stdout=output, stdin=subprocess.DEVNULL, check=True)

    def clear() -> None:
        """So that neither pays for what the other left for the disk to do."""
        file.unlink(missing_ok=True)
        site.call(Prune(everything=True))
        subprocess.run(["sync"], check=True)

    site.look(f"yes 'a line of a log, of a usual length, for a flood' | head -c {FLOOD_BYTES} >/flood")
    ours, theirs = race(logged, bare, 5, between=clear)
    limit = 1.5 if route.over_ssh else 2
    return Row(f"500 MB into the log, {where}", ours, "s", f"{route.peer} to a file", theirs, limit)


def _batch(site: sites.Site) -> Iterator[Row]:
    names = "\n".join(add_containers(site.lab, "web", CONTAINERS, running=True))

    def loop(route: Route) -> None:
        output_of("xargs", "-P", "8", "-I", "{}", *route.docker(site.lab), "exec", "{}", "true", stdin=names)

    def batch() -> None:
        subprocess.run([RUNWATCH, "exec", "-y", "far/web-*", "--", "true"], capture_output=True, check=True)

    def close_shells() -> None:
        peaks.append(peak_memory(site, f"{CONTAINERS} containers"))
        site.close()
        list(site.client.stream(ListTargets("far")))

    peaks: list[Row] = []
    for state, between, route, limit in (
        ("warm", batch, SSH, 0.33),
        ("the first in each", close_shells, SSH, 0.33),
        ("the first in each", close_shells, LOCAL, None),  # what the engine's own execs cost
        ("from a stopped supervisor", site.close, SSH, None),
    ):
        ours, theirs = race(batch, partial(loop, route), 3, between)
        work = f"`true` in {CONTAINERS} containers over SSH, {state}"
        yield Row(work, ours, "s", f"`xargs -P 8` of {route.peer}", theirs, limit)
    yield max(peaks, key=lambda row: row.ours)
