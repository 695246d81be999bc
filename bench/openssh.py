"""The route through the user's own `ssh`, beside the route through asyncssh."""

import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from bench.crowds import add_containers
from bench.measuring import RUNWATCH, race, turns_for
from bench.routes import EXEC, add_flood, fresh_home, succeeded
from bench.rows import Row
from runwatch.core.model.hosts import LogOut
from runwatch.core.model.previews import OpenPreview
from runwatch.core.model.runs import Prune
from tests import sites
from tests.lab import images
from tests.lab.lab import Lab

LIMIT = 1.5
SIZE = 200_000_000
TURNS, LARGE_TURNS = 20, 5
PORT = 8000
Work = Callable[[sites.Site], object]


@contextmanager
def _both(lab: Lab) -> Iterator[list[sites.Site]]:
    """Yield a container and a supervisor for each route, that of `ssh` first."""
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                sites.opened(stack.enter_context(fresh_home()), lab, images.BUSYBOX, over_ssh=route)
            )
            for route in (sites.OPENSSH, sites.ASYNCSSH)
        ]


def _row(name: str, both: list[sites.Site], work: Work, turns: int, between: Work = lambda _: None) -> Row:
    ours, theirs = race(partial(work, both[0]), partial(work, both[1]), turns, lambda: [*map(between, both)])
    return Row(name, ours * 1000, "ms", "asyncssh", theirs * 1000, LIMIT)


def _command(site: sites.Site, *argv: str) -> None:
    subprocess.run(argv, env=os.environ | {"RUNWATCH_HOME": str(site.home)}, check=True)


def _runs(lab: Lab) -> Iterator[Row]:
    def true(site: sites.Site, target: str = "") -> None:
        _command(site, *EXEC, target or site.target, "--", "true")

    def reconnected(site: sites.Site) -> None:
        site.call(LogOut("far"))
        true(site)

    names = add_containers(lab, "fresh", 2 * (turns_for(TURNS) + 1), running=True)
    fresh = iter(names)
    with _both(lab) as both:
        yield _row("`exec --timeout 1m … true`, warm", both, true, TURNS)
        yield _row(
            "the same, the first in its container", both, lambda site: true(site, f"far/{next(fresh)}"), TURNS
        )
        yield _row("the same, on `@host`, warm", both, lambda site: true(site, "far/@host"), TURNS)
        yield _row("the same, after disconnecting", both, reconnected, TURNS)
    lab.remove(*names)


def _bytes(lab: Lab) -> Iterator[Row]:
    def clear(site: sites.Site) -> None:
        site.call(Prune(everything=True))
        subprocess.run(["sync"], check=True)

    def download(site: sites.Site) -> None:
        _command(site, RUNWATCH, "cp", f"{site.target}:/flood", str(site.home / "copy"))

    def upload(site: sites.Site) -> None:
        _command(site, RUNWATCH, "cp", str(site.home / "copy"), f"{site.target}:/copy")

    def fetch(site: sites.Site) -> None:
        port = int(site.call(OpenPreview(site.target, PORT)).url.rstrip("/").rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"GET /flood HTTP/1.0\r\n\r\n")
            if sum(map(len, iter(partial(connection.recv, 1 << 20), b""))) < SIZE:
                raise RuntimeError("the preview has not carried it all")

    with _both(lab) as both:
        command, _ = (add_flood(site, SIZE) for site in both)
        for site in both:
            site.look(f"httpd -p {PORT} -h /")
        for name, work in {
            "200 MB into the log": lambda site: succeeded(site, site.start(command)),
            "`cp`, 200 MB out of a container": download,
            "`cp`, 200 MB into a container": upload,
            "200 MB through a preview": fetch,
        }.items():
            yield _row(name, both, work, LARGE_TURNS, clear)


PARTS = {"runs": _runs, "bytes": _bytes}
