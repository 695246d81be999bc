"""A flood of output into the log, beside the bare command writing to a file."""

import subprocess
from collections.abc import Iterator
from functools import partial

from bench.measuring import race
from bench.routes import LOCAL, SSH, Route, add_flood, opened, peak_memory, succeeded, write_output
from bench.rows import Row
from runwatch.core.model.runs import Prune
from tests.lab.lab import Lab

FLOOD_BYTES = 500_000_000


def _flood(lab: Lab, route: Route, limit: float, goal: float) -> Iterator[Row]:
    def logged() -> None:
        if succeeded(site, site.start(command)).stdout_bytes != FLOOD_BYTES:
            raise RuntimeError("the log has not got it all")

    def bare() -> None:
        write_output(file, FLOOD_BYTES, *route.docker(lab), "exec", site.container, *command)

    def clear() -> None:
        """Remove the output, so that neither pays for what the other left for the disk to do."""
        file.unlink(missing_ok=True)
        site.call(Prune(everything=True))
        subprocess.run(["sync"], check=True)

    with opened(lab, route) as site:
        file, command = site.home / "peer-output", add_flood(site, FLOOD_BYTES)
        ours, theirs = race(logged, bare, 5, between=clear)
        work = f"500 MB into the log, {route.name}"
        yield Row(work, ours, "s", f"{route.peer} to a file", theirs, limit, goal)
        yield peak_memory(site, work)


PARTS = {
    "local": partial(_flood, route=LOCAL, limit=1.3, goal=1),
    "ssh": partial(_flood, route=SSH, limit=1.1, goal=0.8),
}
