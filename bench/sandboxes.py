"""From asking for a sandbox to its first command's result, beside `docker run -d` and `docker exec`."""

import os
import subprocess
import tempfile
from collections.abc import Iterator

from bench.rows import Row
from bench.runs import RUNWATCH, race
from tests import sites
from tests.core.sandboxes.yard import Yard
from tests.lab import images
from tests.lab.lab import Lab

LIMIT = 1.25


def measure() -> Iterator[Row]:
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        os.environ["RUNWATCH_HOME"] = folder
        for over_ssh in (False, True):
            yard = Yard(sites.Site(folder, lab, over_ssh=over_ssh), images.GNU)
            try:
                yield from _measure(yard, over_ssh)
            finally:
                yard.site.close()


def _measure(yard: Yard, over_ssh: bool) -> Iterator[Row]:
    lab, made = yard.lab, []
    way = (
        ["ssh", "-F", str(lab.ssh_config), "lab", "docker"] if over_ssh else ["docker", "-H", lab.docker_host]
    )
    where = "over SSH" if over_ssh else "local engine"

    def bare() -> None:
        made.append(_output(*way, "run", "-d", yard.image, "sleep", "1000"))
        _output(*way, "exec", made[-1], "echo", "hello")

    def command_line() -> None:
        _output(RUNWATCH, "exec", _output(RUNWATCH, "sandbox", "create"), "--", "echo", "hello")

    def client() -> None:
        if (result := yard.create().run(["echo", "hello"])).stdout != b"hello\n":
            raise RuntimeError(f"the first command went wrong: {result.run}")

    for name, work in {"command line": command_line, "client": client}.items():
        ours, theirs = race(work, bare, 15)
        peer = "`docker run -d`, `docker exec`" + ", each by `ssh`" * over_ssh
        yield Row(
            f"a sandbox and its first command, {name}, {where}", ours * 1000, "ms", peer, theirs * 1000, LIMIT
        )
        lab.remove(*made)
        yard.clear()


def _output(*argv: str) -> str:
    return subprocess.check_output(argv, stdin=subprocess.DEVNULL, text=True).strip()
