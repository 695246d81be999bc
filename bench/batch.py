"""The first command in each of many containers over SSH, beside a loop of `ssh`."""

import subprocess
from collections.abc import Iterator

import docker

from bench.crowds import add_containers
from bench.measuring import race
from bench.routes import EXEC, LOCAL, SSH, opened, output_of, peak_memory
from bench.rows import Row
from tests.lab.lab import Lab
from tests.waiting import until

CONTAINERS = 50


def measure() -> Iterator[Row]:
    def batch() -> None:
        subprocess.run([*EXEC, "-y", "far/web-*", "--", "true"], capture_output=True, check=True)

    def loop() -> None:
        argv = ["xargs", "-P", "8", "-I", "{}", *SSH.docker(lab), "exec", "{}", "true"]
        output_of(*argv, stdin="\n".join(names))

    def bare_loop() -> None:
        argv = ["xargs", "-P", "8", "-I", "{}", *LOCAL.docker(lab), "exec", "{}", "true"]
        output_of(*argv, stdin="\n".join(names))

    def is_at_rest(name: str) -> bool:
        return len(engine.top(name)["Processes"]) == 1

    def rest() -> None:
        """Wait for the idle runners to leave, so that no run is warm and the peer pays for none of them."""
        until(lambda: all(map(is_at_rest, names)), "the idle runners to leave", 60)

    with Lab() as lab, docker.APIClient(lab.docker_host, version="auto") as engine, opened(lab, SSH) as site:
        names = add_containers(lab, "web", CONTAINERS, running=True)
        ours, theirs = race(batch, loop, 5, between=rest)
        work = f"the first command in {CONTAINERS} containers over SSH"
        yield Row(work, ours, "s", f"`xargs -P 8` of {SSH.peer}", theirs, 0.4, 0.3)
        ours, theirs = race(batch, bare_loop, 3, between=rest)
        yield Row(work, ours, "s", f"`xargs -P 8` of {LOCAL.peer}, with no SSH", theirs)
        yield peak_memory(site, f"{CONTAINERS} containers")
