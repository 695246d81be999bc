import hashlib
import os
import random
import re
import select
import signal
import subprocess
import sys
import termios
import threading
from contextlib import contextmanager

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import AddWorkspace, CreateToken, Role, Workspace
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import HostFailed, InvalidInput, NotAllowed, NotFound, Unsupported
from runwatch.core.model.hosts import EditHost, OpenShell, WriteShell
from runwatch.core.runs.shell import HANG_UP_SECONDS
from tests.core.sharing import on_each_shell, on_every_kind, on_one_kind
from tests.core.supervisor.feeds import Feed
from tests.lab import images
from tests.lab.postgres import start_postgres
from tests.sites import HARDENED, Site
from tests.waiting import until

PROGRAM = """
import fcntl, sys, termios
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.terminal import run_shell
from runwatch.core.model.errors import RunwatchError
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
try:
    print("status", run_shell(SupervisorClient(sys.argv[1]), sys.argv[2]), "then", input())
except RunwatchError as error:
    sys.exit(error.message)
"""


class Terminal:
    """run_shell in a process of its own, on a real pseudo-terminal."""

    def __init__(self, site):
        self.ours, self.theirs = os.openpty()
        termios.tcsetwinsize(self.ours, (30, 100))
        self.modes = termios.tcgetattr(self.theirs)
        self.seen = b""
        self.process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, site.home, site.target],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs),
            env=os.environ | {"TERM": "no-such-terminal"},
            start_new_session=True,
        )

    def type(self, keys):
        while keys:
            keys = keys[os.write(self.ours, keys) :]

    def expect(self, pattern):
        while not (found := re.search(pattern, self.seen)):
            assert select.select([self.ours], [], [], 30)[0], f"no {pattern} in {self.seen[-500:]}"
            self.seen += os.read(self.ours, 1 << 16)
        self.seen = self.seen[found.end() :]
        return found

    def is_restored(self):
        return termios.tcgetattr(self.theirs) == self.modes


@contextmanager
def terminal_on(site):
    terminal = Terminal(site)
    try:
        terminal.expect(rb"[#$] ")
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.ours)
        os.close(terminal.theirs)


@pytest.fixture(params=["runner", "guard"])
def way(request):
    """Return a function that makes a site's shells go under the runner, or beside the guard."""

    def choose(site):
        site.call(EditHost(site.target.partition("/")[0], runner=request.param == "runner"))
        return site

    return choose


def entries(site):
    return site.call(ListAudit(action="shell"))


@on_every_kind
def test_a_shell_has_a_real_terminal_and_gives_back_its_status_and_the_keyboard(site, way):
    with terminal_on(way(site)) as terminal:
        terminal.type(b'stty size; echo "$0" $TERM hunter2\r')
        program = terminal.expect(rb"30 100\r\n(\w+) xterm hunter2")[1].decode()
        assert program == ("bash" if site.look("command -v bash") else "sh")
        termios.tcsetwinsize(terminal.ours, (41, 123))
        terminal.type(b"until stty size | grep 41; do sleep 0.05; done\r")
        terminal.expect(b"41 123")
        terminal.type(b"sleep 7101\r")
        until(lambda: site.sleepers(7101))
        terminal.type(b"\x03")
        terminal.expect(rb"\^C[^#$]*[#$] ")
        terminal.type(b"echo $?; exit 42\r")
        terminal.expect(b"130")
        until(terminal.is_restored)
        terminal.type(b"mine\r")
        terminal.expect(b"status 42 then mine")
    closed, opened = entries(site)[:2]
    assert (opened.action, opened.outcome, opened.target) == ("shell.open", "accepted", site.target)
    assert opened.command == (program,)
    assert closed.action == "shell.close" and re.fullmatch(r"after \d+\.\ds, exit 42", closed.detail)
    assert not any(b"hunter2" in file.read_bytes() for file in site.home.glob("*") if file.is_file())


@on_every_kind
def test_a_large_paste_arrives_exactly_while_output_flows(site, way):
    way(site)
    data = random.Random(1).randbytes(1 << 20) + b"."
    with terminal_on(site) as terminal:
        terminal.type(b"stty raw -echo; echo go$?; head -c %d | tee /dev/tty | md5sum\r" % len(data))
        terminal.expect(b"go0")
        typist = threading.Thread(target=terminal.type, args=[data], daemon=True)
        typist.start()
        terminal.expect(hashlib.md5(data).hexdigest().encode())
        typist.join()


@on_each_shell
@pytest.mark.parametrize("event", ["client killed", "supervisor killed"])
def test_neither_the_shell_nor_its_foreground_job_outlives_a_kill(site, way, event):
    assert_hung_up_after(event, way(site))


@on_one_kind
@pytest.mark.parametrize("event", ["client terminated", "supervisor stops"])
def test_neither_the_shell_nor_its_foreground_job_outlives_an_orderly_end(site, way, event):
    assert_hung_up_after(event, way(site))


def assert_hung_up_after(event, site):
    # On `local` the terminal goes with a supervisor that is killed, and with it the record of who had it.
    stubborn = event == "client killed" or (event == "supervisor killed" and site.lab)
    earlier = len(entries(site))
    with terminal_on(site) as terminal:
        terminal.type(b"echo pid$$; sh -c '%s sleep 7102; :'\r" % (b'trap "" HUP;' if stubborn else b""))
        pid = int(terminal.expect(rb"pid(\d+)\r")[1])
        until(lambda: site.sleepers(7102))
        if event.startswith("client"):
            number = signal.SIGKILL if event == "client killed" else signal.SIGTERM
            terminal.process.send_signal(number)
            assert terminal.process.wait() == -number
        else:
            site.client.stop_supervisor() if event == "supervisor stops" else site.kill_supervisor()
            terminal.expect(b"the supervisor stopped|was lost")
        assert event == "client killed" or terminal.is_restored()
    until(lambda: not site.sleepers(7102) and not site.look(f"grep -v ') Z' /proc/{pid}/stat 2>/dev/null"))
    until(lambda: entries(site)[0].action == "shell.close")
    if event == "supervisor killed":
        site.client.stop_supervisor()
        assert [entry.outcome for entry in entries(site)[::-1][earlier:]] == ["accepted", "lost"]
    else:
        assert (
            f"hung up, as {'its' if 'client' in event else 'the'} {event.split()[0]} left"
            in entries(site)[0].detail
        )


def test_a_cut_link_ends_the_shell_on_both_sides_but_spares_what_nohup_started(open_site, remote, way):
    site = way(open_site(remote, images.GNU, over_ssh=True))
    with terminal_on(site) as terminal:
        terminal.type(b"nohup sleep 7103 >/dev/null 2>&1 & sleep 7104\r")
        until(lambda: site.sleepers(7103) and site.sleepers(7104))
        remote.cut()
        terminal.expect(b"was lost|broke")
        assert terminal.is_restored()
    until(lambda: "bash" not in site.leftovers())
    until(lambda: not site.sleepers(7104))
    assert site.sleepers(7103) == 1
    assert ", lost: " in entries(site)[0].detail


@pytest.fixture
def database(home, remote):
    """PostgreSQL as a first process. It restarts all its sessions when an orphan dies of a signal."""
    site = Site(home, remote, start_postgres(remote), over_ssh=True)
    yield site
    remote.remove(site.container)
    site.close()


@pytest.mark.parametrize("event", ["client killed", "link cut", "supervisor killed"])
def test_a_hang_up_leaves_no_orphan_to_a_postgresql_that_is_the_first_process(database, way, event):
    site = way(database)
    with terminal_on(site) as terminal:
        terminal.type(b"sleep 30 | cat\r")
        until(lambda: site.sleepers(30) and "(cat)" in site.leftovers())
        {"client killed": terminal.process.kill, "link cut": site.lab.cut}.get(event, site.kill_supervisor)()
        until(lambda: not re.search(r"\((sleep|cat|bash|sh|runwatch)\)", site.leftovers()), "all to end", 20)
    assert site.look("psql -U postgres -Atc 'select 1'") == "1"
    assert not re.search("terminated by signal|exited with exit code", site.lab.output(site.container))


def test_a_daemon_outlives_its_shell_and_its_death_does_not_reach_the_first_process(database):
    with terminal_on(database) as terminal:
        terminal.type(b"nohup sleep 7105 >/dev/null 2>&1 & echo pid$!; sleep 30 | cat\r")
        daemon = int(terminal.expect(rb"pid(\d+)\r")[1])
        until(lambda: database.sleepers(7105) and database.sleepers(30))
        database.lab.cut()
        until(lambda: not re.search(r"\((cat|bash)\)", database.leftovers()), "the shell to end", 20)
    assert database.sleepers(7105) == 1
    database.look(f"kill -KILL {daemon}")
    until(lambda: "(runwatch)" not in database.leftovers(), "the runner to leave")
    assert "terminated by signal" not in database.lab.output(database.container)


def test_an_exit_does_not_wait_for_a_daemon(open_site, engine):
    site = open_site(engine, images.GNU)
    with terminal_on(site) as terminal:
        terminal.type(b"nohup sleep 7106 >/dev/null 2>&1 &\r")
        until(lambda: site.sleepers(7106))
        terminal.type(b"exit 3\r")
        until(terminal.is_restored, "the terminal", HANG_UP_SECONDS - 1)
    assert site.sleepers(7106) == 1


def test_a_hang_up_ends_a_shell_that_was_started_from_the_shell(open_site, engine):
    site = open_site(engine, images.GNU)
    with terminal_on(site) as terminal:
        for line, prompt in ((b"PS1=outer$? exec dash\r", b"outer0"), (b"PS1=inner$? dash\r", b"inner0")):
            terminal.type(line)
            terminal.expect(prompt)
        terminal.type(b"sleep 7107\r")
        until(lambda: site.sleepers(7107))
    site.await_no_leftovers()


@pytest.mark.parametrize(
    ("lab", "options"),
    [
        pytest.param("engine", HARDENED, id="hardened"),
        ("podman", ()),
        pytest.param("cluster", (), id="kubernetes"),
    ],
)
def test_a_shell_works_and_is_hung_up_in_other_kinds_of_target(request, open_site, way, lab, options):
    assert_hung_up_after(
        "client killed", way(open_site(request.getfixturevalue(lab), images.BUSYBOX, *options))
    )


def test_a_shell_opens_in_another_directory_where_the_targets_own_is_gone(open_site, engine, way):
    site = way(open_site(engine, images.BUSYBOX, "--workdir", "/gone"))
    site.look("rmdir /gone")
    with Feed(site.home, OpenShell(site.target, 24, 80, workdir="/etc")) as feed:
        site.call(WriteShell(feed.until(lambda: feed.replies)[0].shell, b"echo in$PWD; exit\r"))
        until(lambda: feed.ended)
    assert b"in/etc" in b"".join(reply.data for reply in feed.replies)


def test_a_shell_takes_a_user_and_a_directory(open_site, engine, way):
    site = way(open_site(engine))
    with Feed(site.home, OpenShell(site.target, 24, 80, user="nobody", workdir="/etc")) as feed:
        site.call(WriteShell(feed.until(lambda: feed.replies)[0].shell, b"echo $(id -u)$PWD; exit\r"))
        until(lambda: feed.ended)
    assert b"65534/etc" in b"".join(reply.data for reply in feed.replies)
    assert (feed.replies[-1].ended, feed.replies[-1].exit_code) == (True, 0)
    assert entries(site)[1].detail == "as nobody in /etc"
    with pytest.raises(NotFound):
        site.call(WriteShell(feed.replies[0].shell, b"x"))
    until(lambda: not site.leftovers())


def test_a_shell_that_can_not_be_opened_says_why_and_is_audited(open_site, engine, start_container, way):
    site = way(open_site(engine))
    bare, stopped = start_container(engine, images.NOSHELL), start_container(engine, command=("echo",))
    engine.docker("wait", stopped)

    def refused(kind, words, target=site.target, rows=24, **options):
        with pytest.raises(kind, match=words) as failure:
            next(site.client.stream(OpenShell(target, rows, 80, **options)))
        entry = entries(site)[0]
        assert (entry.action, entry.outcome, entry.detail) == ("shell.open", "refused", failure.value.message)

    refused(Unsupported, "neither bash nor sh", f"near/{bare}")
    refused(HostFailed, "is stopped", f"near/{stopped}")
    refused(NotFound, "no target", "near/nothing")
    refused(HostFailed, "no user 'ghost'", user="ghost")
    refused(HostFailed, "/nowhere", workdir="/nowhere")
    refused(InvalidInput, "rows", rows=0)
    refused(InvalidInput, "TERM", term="$(id)")
    site.call(EditHost("near", read_only=True))
    refused(NotAllowed, "read-only")
    until(lambda: not site.leftovers())


def test_a_client_that_leaves_while_its_shell_opens_leaves_nothing(open_site, engine, way):
    site = way(open_site(engine))
    with Feed(site.home, OpenShell(site.target, 24, 80)):
        until(lambda: engine.docker("inspect", "--format", "{{len .ExecIDs}}", site.container) != "0")
    until(lambda: [entry.action for entry in entries(site)] == ["shell.close", "shell.open"])
    until(lambda: not site.leftovers())


def test_only_its_own_principal_can_type_into_a_shell(open_site):
    site = open_site()
    site.call(AddWorkspace(Workspace(name="shop")))
    token = site.call(CreateToken("lead", "shop", Role.ADMIN)).token
    with (
        Feed(site.home, OpenShell(site.target, 24, 80)) as feed,
        SupervisorClient(site.home, token=token) as lead,
    ):
        keys = WriteShell(feed.until(lambda: feed.replies)[0].shell, b"exit 3\r")
        with pytest.raises(NotFound, match="not open"):
            lead.call(keys)
        site.call(keys)
        until(lambda: feed.ended)
    assert feed.replies[-1].exit_code == 3
