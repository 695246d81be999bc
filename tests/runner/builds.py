"""The builds of the runner that the tests drive."""

import platform
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from runwatch.core.hosts.scripts import BUILDS, read_build
from tests.programs import require

CHECKOUT = Path(__file__).parents[2]
SOURCE = CHECKOUT / "runner"
EMULATORS = {"x86_64": "qemu-x86_64", "aarch64": "qemu-aarch64", "armv7": "qemu-arm"}
NATIVE = BUILDS.get(platform.machine(), "x86_64")
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


class Build(NamedTuple):
    program: Path
    emulator: tuple[str, ...] = ()


def committed(processor, folder):
    """Return a copy of a committed program, with an emulator if this machine needs one."""
    require_linux()
    emulator = ()
    if processor != BUILDS.get(platform.machine()):
        emulator = (
            require(EMULATORS[processor], path=CHECKOUT / ".venv/qemu/bin", remedy="run `make qemu`"),
        )
    program = folder / processor
    program.write_bytes(read_build(next(name for name in BUILDS if BUILDS[name] == processor)))
    program.chmod(0o755)
    return Build(program, emulator)


def sanitized(folder):
    """Build the runner on the C library, which the sanitizers need, in place of start.c."""
    return Build(compile_c(folder / "sanitized", *sources_but("start.c")))


def sources_but(*names):
    return [file for file in sorted(SOURCE.glob("*.c")) if file.name not in names]


def compile_c(program, *arguments):
    """Compile a program under ASan and UBSan, with the runner's own warnings."""
    require_linux()
    options = (f"@{SOURCE / 'warnings.txt'}", *SANITIZERS, "-g", "-O1", "-no-pie", f"-I{SOURCE}")
    done = subprocess.run(
        [require("clang-14"), *options, "-o", program, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return program


def require_linux():
    if sys.platform != "linux":
        pytest.skip("the runner is a program for Linux")
