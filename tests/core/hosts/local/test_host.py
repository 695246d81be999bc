import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from runwatch.core.model.hosts import Capability, HostState
from runwatch.core.runner.boot import NoRunner, start_runner
from runwatch.core.runner.link import ExecTarget
from tests import signals
from tests.core.hosts.helpers import execute, shell
from tests.waiting import until

pytestmark = pytest.mark.extended

NOBODY = 65534
CHECKOUT = Path(__file__).parents[4]


class Supervisor:
    def __init__(self, folder, uid):
        python = [sys.executable, "-m", "tests.core.hosts.local.local_supervisor", folder, str(uid)]
        self.process = subprocess.Popen(
            ["sh", "-c", 'ulimit -Sn 321; exec "$@"', "sh", *python],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"HOME": str(folder / "home"), "API_TOKEN": "secret"},
            cwd=CHECKOUT,
            text=True,
        )
        self.warnings = json.loads(self.process.stdout.readline())

    def run(self, text):
        print(json.dumps(text), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline()).strip()

    def kill(self):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()


@pytest.fixture(params=["this user", "an ordinary user"])
def uid(request):
    return NOBODY if request.param == "an ordinary user" and os.getuid() == 0 else os.getuid()


@pytest.fixture
def folder(uid):
    """As root, somewhere that nothing hides by chance, as /tmp and /home are."""
    folder = Path(tempfile.mkdtemp(prefix="runwatch test ", dir="/var/lib" if os.getuid() == 0 else "/tmp"))
    for name in ("home", "config", "state"):
        (folder / name).mkdir()
        (folder / name / "private").write_text("private")
    for path in (folder, *folder.rglob("*")):
        os.chown(path, uid, -1)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def start(folder, uid):
    started = []

    def start():
        started.append(Supervisor(folder, uid))
        if started[-1].warnings:
            pytest.skip(started[-1].warnings[0])
        return started[-1]

    yield start
    for supervisor in started:
        supervisor.kill()


def init_pid(folder):
    return json.loads((folder / "state/local/scratch/holder.json").read_text())["child-pid"]


def is_gone(pid):
    try:
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def test_a_command_sees_none_of_the_owners_files_or_processes(start, folder, uid):
    supervisor = start()
    run = supervisor.run
    assert run("id -u; pwd; echo $HOME").split() == [str(uid), "/home/scratch", "/home/scratch"]
    for root in ("", "/proc/1/root"):
        assert run(f'cat "{root}{folder}"/*/private 2>/dev/null') == ""
    assert run("find /run /root /home /tmp /var/tmp -mindepth 1 ! -type d ! -name '*resolv*'") == ""
    assert (
        run("grep -l local_superviso[r] /proc/[0-9]*/cmdline; grep -l API_TOKEN /proc/[0-9]*/environ") == ""
    )
    assert run("grep -E '^Cap(Eff|Prm)|NoNewPrivs' /proc/self/status").split()[1::2] == ["0" * 16] * 2 + ["1"]
    for place in (folder, "/run", "/home"):
        assert run(f'test -w "{place}" || echo read-only') == "read-only"


def test_a_command_inherits_nothing_of_the_supervisors_state(start):
    run = start().run
    assert run("umask; ulimit -Sn").split() == ["0022", "321"]
    assert signals.named_in(run("exec grep -E '^Sig(Ign|Blk)' /proc/self/status")) == set()
    assert run("ls /proc/$$/fd; :").split() == ["0", "1", "2"]
    names = {line.partition("=")[0] for line in run("env").splitlines()}
    assert names - {"PWD", "SHLVL", "_"} == {"PATH", "HOME", "LANG", "USER"}


def test_processes_and_files_outlive_a_killed_supervisor_and_the_space_goes_when_they_do(start, folder):
    first = start()
    files = "kept /tmp/kept /var/tmp/kept /dev/shm/kept"
    pid = first.run(f"echo x | tee {files} >/dev/null; MARK=1 setsid sleep 60 >/dev/null 2>&1 & echo $!")
    space = init_pid(folder)
    first.kill()

    second = start()
    assert second.run(f"cat {files} /proc/{pid}/comm").split() == ["x"] * 4 + ["sleep"]
    assert second.run(f"grep -c MARK=1 /proc/{pid}/environ; kill {pid}") == "1"
    until(lambda: second.run(f"test -e /proc/{pid} || echo reaped"))
    assert init_pid(folder) == space and not is_gone(space)
    second.kill()
    until(lambda: is_gone(space), "the first process to leave")
    assert start().run("cat kept /tmp/kept").split() == ["x", "x"]


def test_the_space_survives_a_command_that_signals_it_and_is_made_again_if_it_is_killed(start, folder):
    supervisor = start()
    supervisor.run("kill -KILL 1 2")  # the first process and its `cat`
    space = init_pid(folder)
    assert supervisor.run("echo alive") == "alive" and init_pid(folder) == space
    os.kill(space, signal.SIGKILL)
    until(lambda: is_gone(space))
    assert supervisor.run("echo again") == "again" and init_pid(folder) != space


def test_the_space_is_made_again_though_bubblewrap_has_yet_to_see_it_die(start, folder):
    supervisor = start()
    supervisor.run("true")
    space = init_pid(folder)
    bubblewrap = int(Path(f"/proc/{space}/status").read_text().partition("PPid:")[2].split()[0])
    os.kill(bubblewrap, signal.SIGSTOP)
    thaw = threading.Timer(1, os.kill, (bubblewrap, signal.SIGCONT))
    thaw.start()
    os.kill(space, signal.SIGKILL)
    until(lambda: is_gone(space))
    assert supervisor.run("echo again") == "again" and init_pid(folder) != space
    thaw.join()


def test_without_bubblewrap_it_works_and_says_that_it_is_not_isolated(
    broken_bubblewrap, run, registry, caller_env, paths
):
    host = run(registry.get("local", caller_env))
    info = run(host.check())
    assert info.state is HostState.UP and Capability.ISOLATION not in info.capabilities
    assert info.warnings[0].startswith("not isolated") and "user namespaces" in info.warnings[0]
    assert [(target.isolated, target.status) for target in run(host.targets())] == [(False, "not isolated")]
    (folder,) = map(Path, host.scratch_folders("scratch"))
    assert folder.is_relative_to(paths.state_dir) and folder.stat().st_mode & 0o077 == 0
    assert Path(run(execute(host, "scratch", "pwd")).stdout.decode().strip()).is_relative_to(paths.state_dir)


def test_output_ends_though_a_daemon_keeps_the_pipes(run, registry, caller_env):
    host = run(registry.get("local", caller_env))
    pid = int(run(shell(host, "scratch", "sleep 100 & echo $!")).stdout)
    assert run(shell(host, "scratch", f"kill {pid}")).code == 0


@pytest.mark.parametrize("network", [True, False])
def test_a_sandbox_works_for_any_user(start, folder, uid, network):
    start().kill()  # which skips where nothing can be isolated
    where = "readlink /proc/self/ns/net /proc/self/ns/pid"
    commands = [
        where,
        where,
        "mkdir closed; id -u >closed/file; chmod 500 closed",
        "cat /sandbox/closed/file",
    ]
    python = [sys.executable, "-m", "tests.core.hosts.local.ordinary_user", folder, str(uid), str(network)]
    first, second, _, copied = json.loads(subprocess.check_output([*python, *commands], cwd=CHECKOUT))
    assert not list(folder.glob("state/local/s[an]*/*"))
    assert (first, copied) == (second, str(uid))
    assert (str(Path("/proc/self/ns/net").readlink()) in first) == network


def test_on_macos_there_is_no_runner(run, registry, caller_env, monkeypatch):
    host = run(registry.get("local", caller_env))
    monkeypatch.setattr("runwatch.core.hosts.local.host.ON_MACOS", True)
    with pytest.raises(NoRunner, match="macOS"):
        run(start_runner(ExecTarget(host, "scratch"), ".runwatch-", handshake=None))
