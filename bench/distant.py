"""Runs over SSH with 100 ms of delay each way, beside `ssh` with the same delay."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from bench.delay import far_away
from bench.measuring import race
from bench.routes import EXEC, SSH, add_flood, opened, output_of, peak_memory, write_output
from bench.rows import Row
from tests.lab.lab import Lab
from tests.waiting import until

WHERE = "with 100 ms of delay each way"
STDIN_BYTES = 30_000_000
OUTPUT_BYTES = 50_000_000


def _warm(near: Lab) -> Iterator[Row]:
    with far_away(near) as lab, opened(lab, SSH) as site, _control_master(lab) as ssh:
        ours, theirs = race(
            lambda: output_of(*EXEC, site.target, "--", "true"),
            lambda: output_of(*ssh, "docker", "exec", site.container, "true"),
            10,
        )
        work = f"`exec --timeout 1m … true`, warm, {WHERE}"
        yield Row(work, ours * 1000, "ms", f"{SSH.peer} through a ControlMaster", theirs * 1000, 0.75, 0.6)


@contextmanager
def _control_master(lab: Lab) -> Iterator[list[str]]:
    """Yield the start of an `ssh` command that shares a connection that is already open."""
    control = lab.folder / "control"
    ssh = ["ssh", "-F", str(lab.ssh_config), "-S", str(control)]
    with subprocess.Popen([*ssh, "-M", "-N", "lab"], stdin=subprocess.DEVNULL) as master:
        try:
            until(control.exists, "the ControlMaster")
            yield [*ssh, "lab"]
            if master.poll() is not None:
                raise RuntimeError("the ControlMaster ended, so the peer made connections of its own")
        finally:
            master.terminate()


def _stdin(near: Lab) -> Iterator[Row]:
    def piped(*execute: str) -> None:
        with subprocess.Popen(["cat", file], stdout=subprocess.PIPE) as cat:
            counted = subprocess.check_output([*execute, "wc", "-c"], stdin=cat.stdout)
        if int(counted) != STDIN_BYTES:
            raise RuntimeError(f"the command got {int(counted)} bytes")

    with far_away(near) as lab, opened(lab, SSH) as site:
        file = site.home / "input"
        file.write_bytes(os.urandom(STDIN_BYTES))
        ours, theirs = race(
            lambda: piped(*EXEC, "-i", site.target, "--"),
            lambda: piped(*SSH.docker(lab), "exec", "-i", site.container),
            3,
        )
        work = f"30 MB of piped stdin, {WHERE}"
        yield Row(work, ours, "s", SSH.peer, theirs, 1.3, 1)
        yield peak_memory(site, work)


def _output(near: Lab) -> Iterator[Row]:
    with far_away(near) as lab, opened(lab, SSH) as site:
        file, command = site.home / "output", add_flood(site, OUTPUT_BYTES)
        ours, theirs = race(
            lambda: write_output(file, OUTPUT_BYTES, *EXEC, site.target, "--", *command),
            lambda: write_output(file, OUTPUT_BYTES, *SSH.docker(lab), "exec", site.container, *command),
            3,
            between=file.unlink,
        )
        work = f"50 MB of output, {WHERE}"
        yield Row(work, ours, "s", SSH.peer, theirs, 1.3, 1)
        yield peak_memory(site, work)


PARTS = {"warm": _warm, "stdin": _stdin, "output": _output}
