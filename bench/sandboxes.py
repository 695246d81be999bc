"""From asking for a sandbox to its first command's result, beside `docker run -d` and `docker exec`."""

from collections.abc import Iterator

from bench.measuring import RUNWATCH, race
from bench.routes import EXEC, LOCAL, SSH, Route, fresh_home, output_of
from bench.rows import Row
from runwatch.core.model.sandboxes import Network
from tests import sites
from tests.core.sandboxes.factory import SandboxFactory
from tests.lab import images
from tests.lab.lab import Lab

LIMITS = {"open": 1.25, "public": 2}


def measure() -> Iterator[Row]:
    with Lab() as lab, fresh_home() as home:
        for route in (LOCAL, SSH):
            factory = SandboxFactory(sites.Site(home, lab, over_ssh=route.over_ssh), images.GNU)
            try:
                for network in LIMITS:
                    yield from _measure(factory, route, network)
            finally:
                factory.site.close()


def _measure(factory: SandboxFactory, route: Route, network: str) -> Iterator[Row]:
    lab, made = factory.lab, []
    way, where = route.docker(lab), route.name

    def bare() -> None:
        made.append(output_of(*way, "run", "-d", factory.image, "sleep", "1000"))
        output_of(*way, "exec", made[-1], "echo", "hello")

    def command_line() -> None:
        sandbox = output_of(RUNWATCH, "sandbox", "create", "--ttl", "30m", "--network", network)
        output_of(*EXEC, sandbox, "--", "echo", "hello")

    def client() -> None:
        if (result := factory.create(network=Network(network)).run(["echo", "hello"])).stdout != b"hello\n":
            raise RuntimeError(f"the first command went wrong: {result.run}")

    for name, work in {"command line": command_line, "client": client}.items():
        ours, theirs = race(work, bare, 30)
        peer = "`docker run -d`, `docker exec`" + ", each by `ssh`" * route.over_ssh
        yield Row(f"{network}, {name}, {where}", ours * 1000, "ms", peer, theirs * 1000, LIMITS[network])
        lab.remove(*made)
        factory.clear()
