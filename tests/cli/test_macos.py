"""The command line, the dashboard and the supervisor, on a Python that as_macos.py makes act like a Mac's."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from runwatch.core.client.blocking import SupervisorClient
from tests.cli.driver import RUNWATCH, SCRATCH, environment
from tests.waiting import until

TICKING = "while echo y; do sleep 0.05; done"

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(sys.platform != "linux", reason="the other tests run on the real thing"),
]


@pytest.fixture(scope="module")
def mac(tmp_path_factory):
    """Yield the variables of a Mac whose state folder has its usual space, and is too long for a socket."""
    folder = tmp_path_factory.mktemp("mac")
    shutil.copy(Path(__file__).with_name("as_macos.py"), folder / "sitecustomize.py")
    home = folder / ("long-name-" * 6) / "Library/Application Support/runwatch"
    yield {"PYTHONPATH": str(folder), "RUNWATCH_HOME": str(home), "DOCKER_HOST": f"unix://{folder}/none"}
    SupervisorClient(home).stop_supervisor()
    assert "Traceback" not in (home / "supervisor.log").read_text()


@pytest.fixture
def home(mac, monkeypatch):
    for name, value in mac.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    return Path(mac["RUNWATCH_HOME"])


def test_a_run_has_its_input_output_status_and_timeout(cli):
    assert cli("exec", "-i", SCRATCH, "-c", "cat; exit 3", input=b"in", status=3).stdout == b"in"
    assert "macOS" in cli.json("show", "last")["no_runner"]
    assert cli("logs", "last").stdout == b"in"
    cli("exec", "--timeout", "0.2", SCRATCH, "-c", "sleep 600 | cat", status=124)


def test_the_supervisor_is_more_than_a_fork(cli):
    cli("ps", "local")
    pid = cli.json("supervisor status")["pid"]
    assert Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"--detached\0")


def test_head_on_a_terminal_cancels_the_run(cli, terminal):
    screen = terminal("sh", "-c", f"runwatch exec {SCRATCH} -c '{TICKING}' | head -1")
    assert screen.finish() == 0
    assert cli.json("show", "last")["status"] == "cancelled"


def test_a_lost_connection_only_detaches(cli):
    (out, stdout), (errors, stderr) = socket.socketpair(), socket.socketpair()
    with out, stdout, errors, stderr:
        process = cli.start("exec", SCRATCH, "-c", TICKING, stdout=stdout, stderr=stderr)
        assert out.recv(1) == b"y"
    process.wait()
    run = cli.json("show", "last")
    assert (run["status"], run["stopping"]) == ("running", False)


def test_a_large_file_is_copied_both_ways_and_to_a_descriptor(cli, tmp_path):
    (tmp_path / "large").write_bytes(content := os.urandom(3 << 20))
    cli("cp", tmp_path / "large", f"{SCRATCH}:large")
    cli("cp", f"{SCRATCH}:large", tmp_path / "back")
    with (tmp_path / "open").open("wb") as file:
        argv = [RUNWATCH, "cp", f"{SCRATCH}:large", "/dev/fd/1"]
        subprocess.run(argv, stdout=file, env=environment(), check=True)
    assert (tmp_path / "back").read_bytes() == (tmp_path / "open").read_bytes() == content


def test_a_sandbox_is_made_copied_and_removed(cli):
    cli("sandbox", "create", "first", "--host", "local")
    cli("exec", "local/first", "-c", "echo kept >note")
    snapshot = cli.json("sandbox snapshot", "first")["id"]
    cli("sandbox", "create", "second", "--host", "local", "--from", snapshot)
    assert cli("exec", "local/second", "cat", "note").stdout == b"kept\n"
    cli("sandbox", "rm", "first", "second")
    assert cli.json("sandbox ls") == []


def test_a_shell_and_the_dashboard_work_on_a_terminal(cli, terminal):
    shell = terminal("runwatch", "shell", SCRATCH)
    shell.type("echo $((6 * 7)); exit 3\n")
    assert shell.finish() == 3 and "42" in shell.text
    cli("exec", SCRATCH, "seq", "777000", "777001")
    dashboard = terminal("runwatch", columns=120)
    dashboard.expect("777001")
    dashboard.hang_up()
    until(lambda: dashboard.process.poll() is not None, "the dashboard to end")
