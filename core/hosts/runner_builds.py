"""The committed builds of the runner, by processor."""

from functools import cache
from importlib.resources import files

from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import Unsupported

BUILDS = {
    **dict.fromkeys(("x86_64", "amd64"), "x86_64"),
    **dict.fromkeys(("aarch64", "arm64"), "aarch64"),
    **dict.fromkeys(("armv7l", "armv8l", "arm"), "armv7"),
}


@cache
def read_build(machine: str) -> bytes:
    """Returns the program for a processor, or raises Unsupported with a clause that says there is none."""
    if machine not in BUILDS:
        raise Unsupported(f"there is no build for the processor, {one_line(machine) or 'which is unknown'}")
    return files("runwatch.core.runner").joinpath("bin", f"runner-{BUILDS[machine]}").read_bytes()
