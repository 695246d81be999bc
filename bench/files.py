"""Copies, beside `docker cp`."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measuring import RUNWATCH, race
from bench.rows import Row
from tests import sites
from tests.lab import images
from tests.lab.lab import Lab

LARGE_MB, LARGE_FILES, SMALL_FILES = 500, 20, 5000
MOST_RATIO, MOST_MEMORY_MB = 1.6, 100
TURNS = 15  # one copy can take twice as long as the next


def measure() -> Iterator[Row]:
    with Lab() as lab, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["RUNWATCH_HOME"] = str(folder / "home")
        _make_samples(folder)
        with sites.opened(folder / "home", lab, images.GNU) as site:
            yield from _measure(site, folder)


def _make_samples(folder: Path) -> None:
    block = os.urandom(1_000_000)
    with (folder / "large").open("wb") as file:
        file.writelines([block] * LARGE_MB)
    (folder / "several").mkdir()
    for number in range(LARGE_FILES):
        (folder / "several" / str(number)).write_bytes(block * (LARGE_MB // LARGE_FILES))
    for number in range(SMALL_FILES):
        (folder / "many" / str(number % 100)).mkdir(parents=True, exist_ok=True)
        (folder / "many" / str(number % 100) / str(number)).write_bytes(block[:2000])


def _measure(site: sites.Site, folder: Path) -> Iterator[Row]:
    def command(ours: bool, sample: str, up: bool) -> list[str | Path]:
        program = [RUNWATCH] if ours else ["docker", "-H", site.lab.docker_host]
        target = site.target if ours else site.container
        sides = (folder / sample, f"{target}:/copy") if up else (f"{target}:/{sample}", folder / "copy")
        return [*program, "cp", *sides]

    def clear() -> None:
        """So that neither pays for what is left for the disk to do."""
        site.look("rm -rf /copy")
        subprocess.run(["rm", "-rf", folder / "copy"], check=True)
        os.sync()

    samples = (
        ("large", f"{LARGE_MB} MB", MOST_RATIO),
        ("several", f"{LARGE_MB} MB in {LARGE_FILES} files", MOST_RATIO),
        ("many", f"{SMALL_FILES:,} small files", None),
    )
    for sample, what, limit in samples:
        site.lab.docker("cp", folder / sample, f"{site.container}:/{sample}")
        for up, way in ((True, "into"), (False, "out of")):
            rivals = (partial(subprocess.check_call, command(ours, sample, up)) for ours in (True, False))
            ours, theirs = race(*rivals, TURNS, between=clear)
            yield Row(f"`cp`, {what} {way} a container", ours, "s", "`docker cp`", theirs, limit)
    peaks = {
        "client": max(_peak_memory(command(True, "large", up)) for up in (True, False)),
        "supervisor": site.supervisor_memory(),
    }
    for who, peak in peaks.items():
        yield Row(f"`cp`, the {who}'s peak memory", peak / 1e6, "MB", limit=MOST_MEMORY_MB)


def _peak_memory(command: list[str | Path]) -> int:
    """From /proc, since the figure of wait4() starts at the parent's own."""
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(found[1]) * 1024
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return peak
