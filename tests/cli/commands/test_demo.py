import re
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.waiting import until

pytestmark = pytest.mark.extended


@pytest.fixture
def env(tmp_path):
    """Gives the demo a temporary folder of its own, and checks that it leaves nothing."""
    yield {"TMPDIR": str(tmp_path)}
    assert list(tmp_path.iterdir()) == []
    until(lambda: not processes_naming(tmp_path), "the demo's processes to end")


def processes_naming(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if any(bytes(folder) in (process / part).read_bytes() for part in ("cmdline", "mountinfo")):
                found.append(process)
    return found


def test_without_a_terminal_the_demo_prints_the_output_and_how_each_run_ended(cli, home, env):
    done = cli("demo", env=env)
    text = done.stdout.decode()
    assert re.search(r"^test: ok$.*^cat: .*^waiting for a lock$.*^[\d:]+ still here$", text, re.M | re.S)
    assert re.findall(r"^\w+ +\S (.+?) +local/scratch", text, re.M) == [
        "succeeded",
        "exit 1",
        "timed out",
        "cancelled",
    ]
    assert done.stderr == b""
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_demo_cleans_up(cli, env, number):
    process = cli.start("demo", env=env)
    process.stdout.readline()
    assert processes_naming(Path(env["TMPDIR"]))
    process.send_signal(number)
    assert (process.communicate()[1], process.returncode) == (b"", 128 + number)


def test_on_a_terminal_the_demo_opens_the_dashboard(terminal, env):
    screen = terminal("runwatch", "demo", columns=120, env=env)
    screen.expect("exit 1")
    screen.type("q")
    assert screen.finish() == 0


def test_closing_the_demos_terminal_cleans_up(terminal, env):
    screen = terminal("runwatch", "demo", columns=120, env=env)
    screen.expect("exit 1")
    screen.hang_up()
    screen.process.wait()
    assert not list(Path(env["TMPDIR"]).iterdir())
