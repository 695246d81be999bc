"""Runs that the last release with a shell journal left going are seen to their end by this code."""

import hashlib
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

import runwatch
from runwatch.core import wire
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import AddWorkspace, CreateToken, ListWorkspaces, Role, Workspace
from runwatch.core.model.runs import Guarantee, Status, WriteInput
from runwatch.core.model.sandboxes import (
    CreateSandbox,
    RemoveSandbox,
    RemoveSnapshot,
    SandboxSpec,
    TakeSnapshot,
)
from runwatch.core.runs.endings import LEFT_OPEN
from runwatch.core.runs.journal import UPGRADED
from tests import sites
from tests.cli.driver import CommandLine, only_line
from tests.lab import images
from tests.programs import require, require_isolation
from tests.sites import in_background
from tests.waiting import until

RELEASE = "3dafc19"
CHECKOUT = Path(__file__).parents[2]
AWAIT_GO = "until [ -e go ]; do sleep 0.05; done"
TWO_HALVES = (
    f"echo once >>starts; echo ready; echo early >&2; {AWAIT_GO}; cat starts; printf late >&2; exit 3"
)
BOTH_HALVES = ((Status.FAILED, 3), b"ready\nonce\n", b"early\nlate", "")

pytestmark = [pytest.mark.extended, pytest.mark.one_of("old")]


def on(*kinds):
    return pytest.mark.parametrize("old", kinds, indirect=True)


@pytest.fixture(scope="module")
def released_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    parts = ("src", "cli", "core", "gateway", "themes", "tui")
    archive = subprocess.run([require("git"), "archive", RELEASE, *parts], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}; fetch its whole history")
    subprocess.run([require("tar"), "-x", "-C", folder], input=archive.stdout, check=True)
    os.utime(folder / "src/runwatch/__init__.py", (1, 1))  # its time orders installations of one version
    return folder / "src"


class OldSite(sites.Site):
    """A site whose supervisor is the released one, until `upgrade`."""

    def __init__(self, source, home, *arguments):
        self._source, self._patch = source, pytest.MonkeyPatch()
        start = "from runwatch.core.client.blocking import Client; Client().open()"
        environment = os.environ | {"PYTHONPATH": str(source)}
        subprocess.run([sys.executable, "-P", "-c", start], env=environment, check=True)
        self._patch.setattr(wire, "build", tuple)  # so that this process's clients don't replace it yet
        self._patch.setattr(wire, "PROTOCOL", 1)
        super().__init__(home, *arguments)
        assert self.is_old()

    def is_old(self):
        with SupervisorClient(self.home) as self.client:
            return bytes(self._source) in Path(f"/proc/{self.supervisor_pid()}/environ").read_bytes()

    def become_new_client(self):
        self._patch.undo()

    def upgrade(self, *, killed=True, meanwhile=lambda: None):
        assert self.is_old()
        if killed:
            self.kill_supervisor()
        meanwhile()
        self.become_new_client()
        assert not self.is_old()

    def beside(self, script):
        """Run shell text in the runs' directory, with no supervisor."""
        if self.lab:
            return self.look(script)
        work = self.home / "local/scratch/work"
        return subprocess.run(["sh", "-c", script], cwd=work, capture_output=True, text=True).stdout.strip()

    def go(self):
        self.beside("touch go")

    def journals(self):
        if self.lab:
            return self.look("find /tmp /var/tmp /dev/shm -path '*/.runwatch-*/notes' 2>/dev/null").split()
        return [str(notes) for notes in self.home.glob("local/**/.runwatch-*/notes")]

    def await_note(self, word):
        [notes] = self.journals()
        return until(lambda: self.beside(f"grep '^{word} ' {notes}"), f"the note {word}").split()[1:]

    def outcome(self, run):
        result = self.result(run)
        return result.ending, result.stdout, result.stderr, result.remarks


@pytest.fixture
def open_old(released_source, home, start_container):
    opened = []

    def open_old(lab=None, image=None, *options, over_ssh=False):
        container = lab and start_container(lab, image, *options)
        opened.append(OldSite(released_source, home, lab, container, over_ssh))
        return opened[-1]

    yield open_old
    for site in opened:
        site.become_new_client()
        if not site.lab:
            with suppress(FileNotFoundError):
                site.go()  # so that a test which fails leaves no command waiting
        site.close()


@pytest.fixture(params=sites.KINDS)
def old(request, open_old, home, monkeypatch):
    lab, image = sites.ALL_KINDS[request.param]
    if request.param == "local-not-isolated":
        monkeypatch.setenv("PATH", f"{sites.broken_bubblewrap(home)}:{os.environ['PATH']}")
    return open_old(lab and request.getfixturevalue(lab), image, over_ssh=request.param.startswith("ssh-"))


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "alive"])
def test_a_run_gets_all_its_output_and_its_exit_status_and_starts_once(old, killed):
    run = old.start_ready(TWO_HALVES)
    old.upgrade(killed=killed)
    old.go()
    assert old.outcome(run) == BOTH_HALVES


def test_a_run_that_ended_meanwhile_gets_them_too(old):
    run = old.start_ready(TWO_HALVES)
    old.upgrade(meanwhile=lambda: (old.go(), old.await_note("exit")))
    assert old.outcome(run) == BOTH_HALVES


@on("docker-ash", "ssh-dash", "local")
def test_the_journal_is_removed_afterwards(old):
    run = old.start_ready(TWO_HALVES)
    old.upgrade()
    assert old.journals()
    old.go()
    old.result(run)
    until(lambda: not old.journals(), "the journal to go")


@on("docker-ash", "docker-bash", "ssh-dash")
def test_no_process_of_the_old_runner_stays(old):
    run = old.start_ready(TWO_HALVES, timeout_ms=600_000)
    old.upgrade()
    old.go()
    old.result(run)
    old.await_no_leftovers()


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "alive"])
def test_a_flood_far_larger_than_its_journal_goes_on_through_the_upgrade(old, killed):
    old.configure('[limits]\njournal_size = "1MiB"\n')
    # It floods until `go`, however long the upgrade takes, and then some more.
    run = old.start("n=0; until [ -e go ]; do seq 100000; n=$((n + 1)); done; seq 2000000; echo $n >&2")
    until(lambda: old.show(run).stdout_bytes > 1 << 20)
    old.upgrade(killed=killed)
    old.go()
    ending, stdout, rounds, remarks = old.outcome(run)
    expected = numbers(100_000) * int(rounds) + numbers(2_000_000)
    assert (ending, remarks) == ((Status.SUCCEEDED, 0), "")
    assert hashlib.sha256(stdout).hexdigest() == hashlib.sha256(expected).hexdigest()


def numbers(last):
    return b"".join(b"%d\n" % number for number in range(1, last + 1))


@on("docker-ash", "local")
def test_a_secret_that_spans_the_upgrade_is_masked(old):
    script = f'printf "$KEY ready open-"; {AWAIT_GO}; echo "sesame $KEY"'
    run = old.start_ready(script, secrets={"KEY": "open-sesame"})
    old.upgrade()
    old.go()
    mask, *rest = old.result(run).stdout.split()
    assert (rest, b"open" in mask) == ([b"ready", mask, mask], False)


@on("docker-ash", "ssh-dash")
def test_a_daemon_that_holds_a_stream_lives_on_and_does_not_hold_up_the_ending(old):
    daemon = "until [ -e speak ]; do sleep 0.05; done; seq 500000 && touch spoke"
    run = old.start_ready(f"({daemon}) & echo ready; {AWAIT_GO}; printf last")
    old.upgrade()
    old.go()
    result = old.result(run)
    assert (result.ending, result.stdout) == ((Status.SUCCEEDED, 0), b"ready\nlast")
    assert result.run.reason == LEFT_OPEN
    until(lambda: not old.journals())
    old.beside("touch speak")
    until(lambda: old.beside("ls spoke 2>/dev/null"), "the daemon to have printed")


@pytest.mark.slow
@on("docker-ash", "ssh-dash", "local")
@pytest.mark.parametrize("watched", [True, False], ids=["after", "meanwhile"])
def test_the_old_timer_keeps_the_timeout(old, watched):
    run = old.start_ready("echo ready; sleep 611", timeout_ms=4000)
    old.upgrade(meanwhile=lambda: watched or old.await_note("stopped"))
    result = old.result(run)
    assert (result.run.status, result.stdout, result.remarks) == (Status.TIMED_OUT, b"ready\n", "")
    assert old.sleepers(611) == 0


def test_a_cancel_ends_every_process_and_keeps_the_last_words(old):
    run = old.start_ready("trap 'echo bye; exit 9' TERM; (setsid sleep 612 &); echo ready; sleep 612 & wait")
    old.upgrade()
    old.cancel(run)
    assert old.outcome(run) == ((Status.CANCELLED, 9), b"ready\nbye\n", b"", "")
    assert old.sleepers(612) == 0


@on("docker-ash")
def test_a_flood_that_never_pauses_can_be_cancelled(old):
    old.configure('[limits]\nlog_size = "1MiB"\njournal_size = "8MiB"\n')
    run = old.start_ready(["yes", "ready"])
    old.upgrade()
    old.cancel(run)
    assert until(lambda: old.show(run).status.finished and old.show(run)).status is Status.CANCELLED


@on("docker-ash")
def test_output_that_a_killed_helper_lost_is_marked(old):
    run = old.start_ready(f"echo ready; {AWAIT_GO}")
    old.upgrade(meanwhile=lambda: old.beside(f"kill -9 {old.await_note('pumps')[0]}"))
    old.go()
    result = old.result(run)
    assert (result.ending, result.run.unknown_gap) == ((Status.SUCCEEDED, 0), True)


@pytest.mark.slow
@on("docker-ash")
def test_a_run_whose_keeper_was_killed_is_lost_even_if_a_daemon_holds_its_streams(old):
    run = old.start_ready(f"sleep 613 & echo ready; {AWAIT_GO}; echo last")
    old.upgrade(meanwhile=lambda: old.beside(f"kill -9 {old.await_note('keeper')[0]}"))
    old.go()
    until(lambda: old.show(run).status.finished)
    assert old.outcome(run)[:2] == ((Status.LOST, None), b"ready\nlast\n")


@on("docker-ash")
def test_an_ending_is_found_after_a_restart_of_the_container(old):
    def end_and_restart():
        old.go()
        old.await_note("eof e")
        old.await_note("eof o")
        old.lab.docker("restart", "-t", "0", old.container)

    run = old.start_ready(TWO_HALVES)
    old.upgrade(meanwhile=end_and_restart)
    assert old.outcome(run) == BOTH_HALVES


@on("docker-ash", "ssh-dash", "local")
def test_a_run_that_is_still_being_fed_is_stopped_before_it_sees_an_end(old):
    run = old.start("cat; echo ended", stdin=True)
    with SupervisorClient(old.home) as writer:
        writer.call(WriteInput(run.id, 0, b"ready\n"))
        old.await_output(run)
        old.upgrade()
    result = old.result(run)
    assert (result.run.status, result.stdout) == (Status.CANCELLED, b"ready\n")
    assert UPGRADED in result.run.reason


@on("docker-ash", "local")
def test_a_run_that_has_all_its_stdin_goes_on(old):
    run = old.start(f"echo ready; {AWAIT_GO}; cat", stdin=True)
    old.client.call(WriteInput(run.id, 0, b"all of it", end=True))
    old.await_output(run)
    old.upgrade(killed=False)
    old.go()
    assert old.outcome(run) == ((Status.SUCCEEDED, 0), b"ready\nall of it", b"", "")


@on("docker-ash", "local", "local-not-isolated")
def test_a_run_in_a_sandbox_is_seen_to_its_end(old):
    spec = SandboxSpec(host=old.target.partition("/")[0], image=old.lab and images.BUSYBOX)
    sandbox = list(old.client.stream(CreateSandbox(spec)))[-1].sandbox
    old.target = sandbox.id
    try:
        run = old.start_ready(TWO_HALVES)
        old.upgrade()
        old.run("touch go")
        assert old.outcome(run) == BOTH_HALVES
    finally:
        old.call(RemoveSandbox(sandbox.id))


@on("docker-ash")
@pytest.mark.parametrize("enforced", [True, False], ids=["enforced", "not-enforced"])
def test_a_workspace_becomes_public_where_its_host_can_enforce_that(old, enforced):
    old.call(AddWorkspace(Workspace(name="shop", sandbox_host="near", images=(images.BUSYBOX,))))
    token = old.call(CreateToken("ci", "shop", Role.OPERATOR)).token
    old.upgrade()
    if not enforced:
        old.turn_runner_off()
    with runwatch.Client(old.home, token=token) as member, member.sandbox() as box:
        assert (box.status().public_only, box.run("echo hi").stdout) == (enforced, "hi\n")
    assert [one.public_only for one in old.call(ListWorkspaces())] == [enforced]


@on("docker-ash", "local")
def test_the_snapshot_of_a_sandbox_with_no_network_gives_none(old):
    host, image = old.target.partition("/")[0], old.lab and images.BUSYBOX
    require_isolation()
    snapshots = []
    for network in (False, True):
        spec = SandboxSpec(host=host, image=image, network=network)
        sandbox = list(old.client.stream(CreateSandbox(spec)))[-1].sandbox
        snapshots.append(old.call(TakeSnapshot(sandbox.id)).id)
        old.call(RemoveSandbox(sandbox.id))
    old.upgrade()
    with runwatch.Client(old.home) as owner:
        for snapshot, network in zip(snapshots, (False, True), strict=True):
            with owner.sandbox(snapshot=snapshot) as box:
                assert box.status().network is network
            old.call(RemoveSnapshot(snapshot))


@on("docker-ash", "local")
def test_a_queued_run_starts_once_and_under_the_new_runner(old):
    old.configure("[limits]\nruns_per_host = 1\n")
    old.start_ready(f"echo ready; {AWAIT_GO}")
    queued = old.start("echo once >>starts; cat starts /proc/$PPID/comm")
    assert old.show(queued).status is Status.QUEUED
    old.upgrade()
    old.go()
    assert old.outcome(queued) == ((Status.SUCCEEDED, 0), b"once\nrunwatch\n", b"", "")


@on("docker-ash")
def test_a_run_whose_order_to_start_never_arrived_is_not_started(old):
    def commit_to_starting():
        with closing(sqlite3.connect(old.home / "runwatch.db")) as database, database:
            database.execute(
                "UPDATE runs SET placement = json_set(placement, '$.mode', 'journal', '$.incarnation',"
                " (SELECT json_extract(placement, '$.incarnation') FROM runs WHERE id = ?)) WHERE id = ?",
                (first.id, run.id),
            )

    old.configure("[limits]\nruns_per_host = 1\n")
    first = old.start_ready(f"echo ready; {AWAIT_GO}")
    run = old.start("touch started")
    old.upgrade(meanwhile=commit_to_starting)
    assert old.result(run).run.status is Status.NOT_STARTED
    assert old.beside("ls started 2>/dev/null") == ""


@pytest.fixture(params=["terminal", "pass-through"])
def without_journal(request, open_old, engine):
    """Return a site and a run in it that has no journal, and so can't change supervisors."""
    on_terminal = request.param == "terminal"
    site = open_old(engine, images.BUSYBOX, *(() if on_terminal else ("--read-only", "--ipc", "none")))
    run = site.start_ready("echo ready; sleep 614; exit 3", tty=on_terminal)
    assert Guarantee.RECOVERY in site.show(run).missing_guarantees
    return site, run


def test_the_old_supervisor_only_shows_and_cancels_until_a_run_with_no_journal_ends(without_journal):
    old, run = without_journal
    old.become_new_client()
    cli = CommandLine()
    for command in (
        ("exec", "-i", old.target, "-c", "cat >started"),
        ("cp", "-", f"{old.target}:started"),
        ("workspace", "add", "shop"),  # which it would give an open network
    ):
        refused = cli(*command, status=125 if command[0] == "exec" else 1)
        assert "the upgrade is waiting for a run" in only_line(refused.stderr)
    assert [one["id"] for one in cli.json("runs", "--status", "running")] == [run.id]
    assert cli("logs", run.id).stdout.split() == [b"ready"]
    assert b"running" in cli("show", run.id).stdout
    assert (old.is_old(), old.beside("ls started 2>/dev/null")) == (True, "")
    with in_background(lambda: old.result(run)) as followed:
        old.beside("kill $(pidof sleep | tr ' ' '\\n' | grep -vx 1)")
    assert followed[0].ending == (Status.FAILED, 3)
    until(lambda: not old.is_old())


@pytest.mark.parametrize("without_journal", ["terminal"], indirect=True)
def test_cancelling_the_run_that_keeps_the_old_supervisor_completes_the_upgrade(without_journal):
    old, run = without_journal
    old.become_new_client()
    cli = CommandLine()
    cli("cancel", run.id)
    cli("wait", run.id, status=130)
    assert cli("exec", "-i", old.target, "cat", input=b"text").stdout == b"text"


def test_a_run_with_no_journal_can_be_stopped_after_a_kill(without_journal):
    old, run = without_journal
    old.upgrade()
    assert old.sleepers(614) == 1
    old.cancel(run)
    assert (old.result(run).run.status, old.sleepers(614)) == (Status.CANCELLED, 0)
