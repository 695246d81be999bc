import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import runwatch
from runwatch.core import wire
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.connection import receive, supervisor_alive, supervisor_command
from runwatch.core.model import errors
from runwatch.core.model.runs import GetRun, ListRuns, WatchRuns
from runwatch.core.model.supervisor import GetStatus
from tests import sites
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("real_start")


def test_twenty_clients_at_once_start_one_supervisor(home):
    def pid(_):
        with SupervisorClient(home) as client:
            return client.call(GetStatus()).pid

    with ThreadPoolExecutor(20) as threads:
        assert len(set(threads.map(pid, range(20)))) == 1


def test_its_folder_is_private_and_it_keeps_nothing_of_the_shell_that_started_it(home, monkeypatch, client):
    home.chmod(0o755)
    monkeypatch.setenv("SSH_AUTH_SOCK", "/no/agent")
    monkeypatch.setenv("LANGUAGE_API_KEY", "hush")
    pid = client.call(GetStatus()).pid
    environment = Path(f"/proc/{pid}/environ").read_text()
    assert not [name for name in ("DOCKER_HOST", "SSH_AUTH_SOCK", "LANGUAGE_API_KEY") if name in environment]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (home, *home.iterdir())} == {0}
    assert os.getsid(pid) != os.getsid(0)


def test_it_can_be_terminated_though_its_starter_blocked_that(client):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        pid = client.call(GetStatus()).pid
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.kill(pid, signal.SIGTERM)
    until(lambda: not supervisor_alive(client.paths), "the supervisor to end")


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user takes root")
def test_another_user_is_refused_even_where_the_socket_can_be_reached(home, client):
    client.call(GetStatus())
    (home / "supervisor.sock").chmod(0o777)
    folder = os.open(home, os.O_RDONLY)
    home.chmod(0o711)
    os.seteuid(65534)
    try:
        stranger = socket.socket(socket.AF_UNIX)
        stranger.connect(f"/proc/self/fd/{folder}/supervisor.sock")
    finally:
        os.seteuid(0)
        os.close(folder)
    with stranger:
        assert isinstance(wire.decode_error(receive(stranger)[1]), errors.NotAllowed)


def test_it_leaves_when_idle_but_not_while_a_run_is_unfinished(open_site):
    site = open_site()
    site.configure('[supervisor]\nidle_exit = "0.3s"')
    site.client.stop_supervisor()
    run, pid = site.start(["sleep", "1.5"]), site.supervisor_pid()
    site.client.close()
    until(lambda: not supervisor_alive(site.client.paths), "the supervisor to leave")
    assert (site.home / "supervisor.lock").read_text().strip() == str(pid)
    assert site.show(run).status == "succeeded"


def test_a_newer_installation_replaces_it_and_an_older_one_does_not(open_site, tmp_path):
    site = open_site()
    run, first = site.start_ready("echo ready; sleep 1; echo after"), site.supervisor_pid()
    newer = shutil.copytree(Path(runwatch.__file__).parent, tmp_path / "runwatch") / "__init__.py"
    newer.write_text('__version__ = "99.0.0"')
    command = [sys.executable, "-c", "from runwatch.cli.main import main; main()", "runs"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    assert site.result(run).stdout == b"ready\nafter\n"
    status = site.call(GetStatus())
    assert (status.pid != first, status.version) == (True, "99.0.0")


def test_a_very_long_state_folder_with_spaces_works(tmp_path, home):
    folder = tmp_path / ("a long name " * 17)[:200].strip()
    with sites.opened(folder) as site:
        assert site.run(["echo", "fine"]).stdout == b"fine\n"
        assert (folder / "supervisor.sock").is_socket()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda home: (home / "runwatch.db").write_text("not a database" * 100), "runwatch.db.*move it away"),
        (lambda home: home.chmod(0o1777), "not yours alone"),
    ],
)
def test_a_supervisor_that_cannot_start_says_why(home, client, damage, message):
    damage(home)
    with pytest.raises(errors.SupervisorUnavailable, match=message):
        client.call(GetStatus())


def test_a_second_one_in_the_foreground_is_refused(client):
    client.call(GetStatus())
    argv, env = supervisor_command(client.paths)
    second = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (second.returncode, "already running" in second.stderr) == (1, True)


def test_broken_settings_stop_new_work_but_not_a_cancel(open_site):
    site = open_site()
    run = site.start_ready("echo ready; sleep 460")
    site.configure("[limits]\nlog_sise = 1")
    with pytest.raises(errors.InvalidSettings, match="log_size"):
        site.start(["true"])
    assert site.result(site.cancel(run)).run.status == "cancelled"
    site.configure("")
    assert site.run(["true"]).run.status == "succeeded"


def test_a_run_is_named_by_a_prefix_or_as_the_last_and_lists_are_filtered(open_site):
    site = open_site()
    with pytest.raises(errors.NotFound, match="no runs yet"):
        site.call(GetRun("last"))
    good, bad = site.run(["true"]).run, site.run(["false"]).run
    assert (site.call(GetRun(good.id[:9].upper())), site.call(GetRun("last"))) == (good, bad)
    for name in ("", "%", "*", "' OR 1 --"):
        with pytest.raises(errors.NotFound):
            site.call(GetRun(name))
    assert site.call(ListRuns(statuses=("failed",), target="scr*")) == [bad]
    assert site.call(ListRuns(before=bad.id, target="local")) == [good]
    assert site.call(ListRuns(since=bad.created_at)) == [bad]
    assert site.call(ListRuns(target="other")) == []


def test_a_watcher_sees_runs_change_across_a_restart(open_site):
    site = open_site()
    earlier = site.run(["true"]).run
    with SupervisorClient(site.home) as client:
        batches = client.stream(WatchRuns())
        assert next(batches) == [earlier]
        site.kill_supervisor()
        later = site.run("echo one; exit 2").run
        assert any(later in batch for batch in batches)
