"""What the runner learns from real control groups of version 2, in each layout that an engine gives them."""

import secrets
import subprocess
import tempfile
from pathlib import Path

import pytest

from runwatch.core.runner import protocol
from runwatch.core.runner.protocol import Kind, Option

pytestmark = pytest.mark.cgroup2

TOP = Path("/sys/fs/cgroup")
MEGABYTE = 1 << 20
LIMIT = 24 * MEGABYTE
SHARE = 8  # the runner takes an eighth of what is free


def after(script):
    """Return the start of a command line that runs the script, and then the rest in the same process."""
    return "sh", "-ec", f'{script}; exec "$@"', "sh"


ALONE = ("unshare", "--cgroup", "--mount", *after(f"umount {TOP}; mount -t cgroup2 cgroup2 {TOP}"))
MOVED_DOWN = (*ALONE, *after(f"echo $$ >{TOP}/inner/cgroup.procs"))
LAYOUTS = {
    "with no namespace": (),
    "in a namespace": ALONE,
    "in a group with no counters": MOVED_DOWN,
    # As in a container that runs systemd, or an engine of its own.
    "in a group below the limit": (*MOVED_DOWN, *after(f"echo +memory >{TOP}/cgroup.subtree_control")),
}


@pytest.fixture(scope="session")
def build(native_build):
    return native_build


@pytest.fixture
def group():
    """A group with a limit on memory. It goes with the kernel, which is the tests' own."""
    (path := TOP / f"runwatch-test-{secrets.token_hex(4)}").mkdir()
    (path / "memory.max").write_text(str(LIMIT))
    (path / "inner").mkdir()
    return path


def entering(group):
    return after(f"echo $$ >{group}/cgroup.procs")


def room_of(runner):
    """Return how much the runner will hold, which it announces as its window for input, up to 4 MiB."""
    return runner.run(["true"], Option.WITH_INPUT).input_window


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_runner_takes_only_a_share_of_the_limit(group, start_runner, layout):
    runner = start_runner(wrapper=(*entering(group), *LAYOUTS[layout]))
    assert LIMIT / 2 < room_of(runner) * SHARE <= LIMIT


def test_a_limit_of_max_is_none(group, start_runner):
    (group / "memory.max").write_text("max")
    assert room_of(start_runner(wrapper=entering(group))) * SHARE > LIMIT


@pytest.mark.parametrize(("folder", "counts"), [("/dev/shm", True), ("/var", False)], ids=["used", "cached"])
def test_memory_in_use_is_not_free_and_a_files_cache_is(group, start_runner, folder, counts):
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        fill = ("dd", "if=/dev/zero", f"of={file.name}", "bs=1M", "count=16", "conv=fsync", "status=none")
        subprocess.run([*entering(group), *fill], check=True)
        assert int((group / "memory.current").read_text()) >= 16 * MEGABYTE
        room = room_of(start_runner(wrapper=entering(group)))
    assert (room * SHARE <= LIMIT - 16 * MEGABYTE) == counts


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_kill_for_want_of_memory_is_told_from_any_other(group, start_runner, layout):
    runner = start_runner(wrapper=(*entering(group), *LAYOUTS[layout]))
    starved = runner.run(["tail", "/dev/zero"])
    assert (starved.exit_code, starved.out_of_memory) == (137, True)
    runner.send(protocol.frame(Kind.RELEASE))
    killed = runner.run("kill -9 $$")
    assert (killed.exit_code, killed.out_of_memory) == (137, False)
