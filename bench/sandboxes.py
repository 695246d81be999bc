"""From asking for a sandbox to its first command's result, beside `docker run -d` and `docker exec`."""

from collections.abc import Iterator

from bench.measuring import RUNWATCH, race
from bench.routes import EXEC, LOCAL, SSH, Route, fresh_home, output_of
from bench.rows import Row
from tests import sites
from tests.core.sandboxes.yard import Yard
from tests.lab import images
from tests.lab.lab import Lab

LIMIT = 1.25


def measure() -> Iterator[Row]:
    with Lab() as lab, fresh_home() as home:
        for route in (LOCAL, SSH):
            yard = Yard(sites.Site(home, lab, over_ssh=route.over_ssh), images.GNU)
            try:
                yield from _measure(yard, route)
            finally:
                yard.site.close()


def _measure(yard: Yard, route: Route) -> Iterator[Row]:
    lab, made = yard.lab, []
    way, where = route.docker(lab), route.name

    def bare() -> None:
        made.append(output_of(*way, "run", "-d", yard.image, "sleep", "1000"))
        output_of(*way, "exec", made[-1], "echo", "hello")

    def command_line() -> None:
        sandbox = output_of(RUNWATCH, "sandbox", "create", "--ttl", "30m")
        output_of(*EXEC, sandbox, "--", "echo", "hello")

    def client() -> None:
        if (result := yard.create().run(["echo", "hello"])).stdout != b"hello\n":
            raise RuntimeError(f"the first command went wrong: {result.run}")

    for name, work in {"command line": command_line, "client": client}.items():
        ours, theirs = race(work, bare, 30)
        peer = "`docker run -d`, `docker exec`" + ", each by `ssh`" * route.over_ssh
        yield Row(
            f"a sandbox and its first command, {name}, {where}", ours * 1000, "ms", peer, theirs * 1000, LIMIT
        )
        lab.remove(*made)
        yard.clear()
