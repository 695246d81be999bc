"""The start of a run, beside the bare commands that people use today."""

from collections.abc import Iterator
from functools import partial

import runwatch
from bench.crowds import add_containers
from bench.measuring import race, turns_for
from bench.routes import EXEC, LOCAL, SSH, Route, opened, output_of, peak_memory
from bench.rows import Row
from tests.lab.lab import Lab

TURNS = 20


def _client(lab: Lab) -> Iterator[Row]:
    with opened(lab, LOCAL) as site, runwatch.Client(site.home) as client:
        target = client.target(site.target)
        ours, theirs = race(
            lambda: target.run(["true"], check=True),
            lambda: output_of(*LOCAL.docker(lab), "exec", site.container, "true"),
            TURNS,
        )
        yield Row("`true`, Python client, warm", ours * 1000, "ms", LOCAL.peer, theirs * 1000, 0.15, 0.05)


def _warm(lab: Lab, route: Route, limit: float, goal: float) -> Iterator[Row]:
    with opened(lab, route) as site:
        ours, theirs = race(
            lambda: output_of(*EXEC, site.target, "--", "true"),
            lambda: output_of(*route.docker(lab), "exec", site.container, "true"),
            TURNS,
        )
        work = f"`exec --timeout 1m … true`, {route.name}, warm"
        yield Row(work, ours * 1000, "ms", route.peer, theirs * 1000, limit, goal)
        yield peak_memory(site, route.name)


def _first(lab: Lab, route: Route, limit: float, goal: float) -> Iterator[Row]:
    """Give each turn a container that has had no run. The turn to warm up connects the supervisor."""
    names = add_containers(lab, "fresh", turns_for(TURNS) + 1, running=True)
    for_ours, for_theirs = iter(names), iter(names)
    with opened(lab, route) as site:
        host = site.target.partition("/")[0]
        ours, theirs = race(
            lambda: output_of(*EXEC, f"{host}/{next(for_ours)}", "--", "true"),
            lambda: output_of(*route.docker(lab), "exec", next(for_theirs), "true"),
            TURNS,
        )
    lab.remove(*names)
    work = f"`exec --timeout 1m … true`, {route.name}, the first in its container"
    yield Row(work, ours * 1000, "ms", route.peer, theirs * 1000, limit, goal)


PARTS = {
    "client": _client,
    "local": partial(_warm, route=LOCAL, limit=1.4, goal=1),
    "local-first": partial(_first, route=LOCAL, limit=2, goal=1.3),
    "ssh": partial(_warm, route=SSH, limit=0.35, goal=0.2),
    "ssh-first": partial(_first, route=SSH, limit=0.55, goal=0.3),
}
