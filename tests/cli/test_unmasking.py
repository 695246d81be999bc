"""Masking never spoils a redirected output unnoticed, and a secret is still never stored."""

import io
import os
import subprocess
import tarfile
import time

import pytest

import runwatch
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.runs import FollowRun, GetRun, Launch, RunSpec, StartRun
from tests.cli.driver import RUNWATCH, SCRATCH, only_line, remove_sandboxes
from tests.lab import images
from tests.traces import files_with
from tests.waiting import until

pytestmark = pytest.mark.extended

VALUE = "correct-horse-battery"
PW = {"PW": VALUE}
ECHO = ("-c", 'echo "*** $PW"')
EXACT = f"*** {VALUE}\n".encode()


@pytest.fixture
def to_file(cli, tmp_path):
    """Runs a command with stdout in a regular file, and returns what that holds, and its stderr."""

    def run(*args, status=0, env=PW):
        with (tmp_path / "out").open("wb") as file:
            process = cli.start(*args, env=env, stdout=file)
            stderr = process.communicate()[1]
        assert process.returncode == status, stderr
        return (tmp_path / "out").read_bytes(), stderr

    return run


@pytest.fixture
def shop(team, cli, monkeypatch):
    monkeypatch.setenv("RUNWATCH_HOME", str(team.home))
    yield team
    remove_sandboxes(SupervisorClient(team.home))


@pytest.mark.parametrize("value", [VALUE, "abc", "***", "two\nlines\r\n", "中" * 30_000], ids=range(5))
def test_a_redirected_archive_is_whole(to_file, value):
    script = 'printf "a%sb" "$PW" >file; tar cf - file; rm file'
    archive, stderr = to_file("exec", "--secret", "PW", SCRATCH, "-c", script, env={"PW": value})
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert tar.extractfile("file").read() == f"a{value}b".encode()
    assert stderr == b""


def test_the_log_and_stderr_stay_masked_and_the_value_is_stored_nowhere(to_file, cli, home):
    assert to_file("exec", "--secret", "PW", SCRATCH, "-c", "echo $PW; echo $PW >&2") == (
        f"{VALUE}\n".encode(),
        b"***\n",
    )
    until(lambda: not files_with(home, VALUE), "the run's secrets to be deleted")
    assert cli("logs", "last").stdout == b"***\n"
    stdout, stderr = to_file("logs", "last", status=125)
    assert stdout == b"***\n" and b"stdout is not exact" in stderr


def test_a_pipe_is_masked_and_told_unless_it_asks(cli):
    masked = cli("exec", "--secret", "PW", SCRATCH, *ECHO, env=PW, status=125)
    assert masked.stdout == b"*** ***\n" and "in 1 place; " in only_line(masked.stderr)
    assert cli("rerun", "--unmasked", "last", env=PW).stdout == EXACT
    result = cli.json("rerun", "last", env=PW, status=125)
    assert (result["stdout"], result["stdout_masks"], result["status"]) == ("*** ***\n", 1, "succeeded")
    assert cli.json("wait", "last", status=125) == result and not cli("wait", "last").stderr
    assert cli.json("rerun", "--unmasked", "last", env=PW)["stdout"] == EXACT.decode()
    assert "leave out -d" in only_line(cli("rerun", "-d", "--unmasked", "last", env=PW, status=125).stderr)


def test_the_status_changes_only_where_stdout_was_changed_and_taken(cli, terminal):
    words = ("exec", "--secret", "PW", SCRATCH)
    assert cli(*words, "-c", "echo plain; echo $PW >&2", env=PW).stderr == b"***\n"
    cli(*words, "-c", "echo $PW; exit 3", env=PW, status=3)
    assert cli.start(*words, *ECHO, env=PW, stdout=subprocess.DEVNULL).wait() == 0
    screen = terminal(RUNWATCH, *words, *ECHO, env=PW)
    assert (screen.finish(), screen.text) == (0, "*** ***\n")


def test_a_terminals_newlines_in_a_secret_are_restored_as_printed(to_file):
    stdout, _ = to_file("exec", "-t", "--secret", "PW", SCRATCH, *ECHO, env={"PW": "two\nlines"})
    assert stdout == b"*** two\r\nlines\r\n"


@pytest.mark.parametrize("limit", ["none", "cap", "no-log"])
def test_it_is_exact_through_kills_of_the_supervisor(cli, open_site, engine, tmp_path, limit):
    site = open_site(engine)
    site.configure('[limits]\nlog_size = "64k"' if limit == "cap" else "")
    script = (
        'for n in 1 2 3; do seq 20000 | sed "s/00$/$A/; s/50$/$B/"; printf %s "${A%????}";'
        ' until [ -e /tmp/go$n ]; do sleep 0.05; done; echo "${A#????}"; done'
    )
    secrets = {"A": "aaaaAAAA", "B": "bbbbBBBB"}
    options = ("--secret", "B", "--secret", "A", *["--no-log"] * (limit == "no-log"))
    with (out := tmp_path / "out").open("wb") as file:
        process = cli.start("exec", *options, site.target, "-c", script, env=secrets, stdout=file)
    for turn in (1, 2, 3):
        until(lambda turn=turn: out.read_bytes().count(b"\n19999\n") == turn, "a round of output")
        site.kill_supervisor()
        site.look(f"touch /tmp/go{turn}")
    assert process.wait() == 0, process.stderr.read()
    ends = {"00": secrets["A"], "50": secrets["B"]}
    lines = [text[:-2] + ends.get(text[-2:], text[-2:]) for text in map(str, range(1, 20001))]
    assert out.read_text() == ("\n".join(lines) + "\naaaaAAAA\n") * 3
    assert site.call(GetRun("last")).stdout_masks == 3 * 401


def test_a_reader_that_is_still_behind_when_the_supervisor_restarts_gets_it_all(cli, open_site):
    site = open_site()
    script = "seq 2000000; echo $PW"
    process = cli.start("exec", "--unmasked", "--secret", "PW", SCRATCH, "-c", script, env=PW)
    os.read(process.stdout.fileno(), 1)
    until(lambda: site.call(GetRun("last")).status.finished, "the run to end")
    site.kill_supervisor()
    assert process.communicate()[0].endswith(f"\n2000000\n{VALUE}\n".encode())
    assert process.returncode == 0


def test_a_retry_by_key_never_gets_another_value_put_in(to_file):
    words = ("exec", "--key", "once", "--secret", "PW", SCRATCH, *ECHO)
    assert to_file(*words)[0] == EXACT
    assert to_file(*words, env={"PW": "changed-since"}, status=125)[0] == b"*** ***\n"


def test_a_batch_is_treated_as_its_runs_are(to_file, cli):
    words = ("exec", "--secret", "PW", f"{SCRATCH},", *ECHO)
    stdout, stderr = to_file(*words)
    assert stdout == b"local/scratch | " + EXACT and VALUE.encode() not in stderr
    assert b"stdout is not exact" in cli(*words, env=PW, status=125).stderr
    assert to_file("logs", "--batch", "last", status=125)[0] == b"local/scratch | *** ***\n"


@pytest.mark.parametrize("who", ["owner", "operator"])
def test_a_sandboxes_secret_is_exact_only_for_who_gave_it(shop, to_file, cli, who):
    me = {} if who == "owner" else shop.token()[1]
    place = ("--host", "lab", "--image", images.BUSYBOX, "--secret", "PW")
    assert to_file("sandbox", "run", *place, *ECHO, env=me | PW)[0] == EXACT
    box = cli.json("sandbox create", *place, env=me | PW)["id"]
    assert to_file("exec", box, *ECHO, env=me)[0] == EXACT
    for other in [] if who == "owner" else [{}, shop.token()[1]]:
        assert to_file("exec", "--unmasked", box, *ECHO, env=other | PW, status=125)[0] == b"*** ***\n"
    cli("exec", box, "-c", "echo $PW >file", env=me)
    assert cli("cp", f"{box}:file", "-", env=me).stdout == f"{VALUE}\n".encode()


def test_a_sandboxes_variables_are_masked_in_anothers_run(shop, to_file, cli):
    (_, ada), (_, bob) = shop.token(), shop.token()
    given = ("-e", "A_URL=postgres://ada:pw@db", "-e", "DEBUG=1")
    box = cli.json("sandbox create", "--image", images.BUSYBOX, *given, env=ada)["id"]
    words = ("exec", "--secret", "PW", box, "-c", "echo $A_URL ${#A_URL} $DEBUG $PW")
    assert to_file(*words, env=ada | PW)[0] == f"postgres://ada:pw@db 20 1 {VALUE}\n".encode()
    assert to_file(*words, env=bob | PW, status=125)[0] == f"*** 20 1 {VALUE}\n".encode()


def test_a_granted_secret_is_never_unmasked(shop, to_file, cli):
    me, script = shop.token()[1], ("-c", "echo $API_KEY $PW")
    both = ("--secret", "API_KEY", "--secret", "PW")
    stdout, stderr = to_file("exec", "--unmasked", *both, shop.target, *script, env=me | PW, status=125)
    assert stdout == f"*** {VALUE}\n".encode() and "in 1 place; only a secret of your own" in only_line(
        stderr
    )
    box = cli.json("sandbox create", "--image", images.BUSYBOX, *both, env=me | PW)["id"]
    assert to_file("exec", box, *script, env=me, status=125)[0] == f"*** {VALUE}\n".encode()


def test_another_reader_is_told_nothing_of_a_running_commands_secret(shop, cli):
    script = "echo $PW; sleep 60"
    run = cli.json("exec", "-d", "--secret", "PW", shop.target, "-c", script, env=shop.token()[1] | PW)["id"]
    until(lambda: shop.owner.call(GetRun(run)).stdout_masks, "its output")
    replies = list(shop.owner.stream(FollowRun(run, follow=False, unmask={})))
    assert [reply.masks for reply in replies if reply.events] == [None]


def test_python_gives_exact_bytes_or_raises(home):
    with runwatch.Client(home) as client:
        scratch = client.target(SCRATCH)
        result = scratch.run(ECHO[1], secrets=PW)
        assert result.stdout == "*** ***\n"
        with pytest.raises(runwatch.OutputIncomplete, match="unmasked=True"):
            _ = result.raw_stdout
        job = scratch.start(f"{ECHO[1]}; echo $PW >&2", secrets=PW, unmasked=True)
        assert (job.wait().raw_stdout, job.wait().stderr) == (EXACT, "***\n")
        assert b"".join(event.data for event in job.follow() if event.stream == "stdout") == EXACT
        assert client.get_run(job.id).wait().stdout == "*** ***\n"
        cut = scratch.run("echo $PW; seq 100000; echo $PW", secrets=PW, unmasked=True, max_bytes="1k")
        assert cut.excerpt().count(VALUE) == 2


def test_a_secret_of_several_lines_is_masked_when_a_shell_joins_or_trims_them(to_file, cli):
    script, key = 'echo $PW; echo "[$(echo "$PW")]"', {"PW": "first line\n  second\n"}
    stdout, _ = to_file("exec", "--secret", "PW", SCRATCH, "-c", script, env=key)
    assert stdout == b"first line second\n[first line\n  second]\n"
    assert cli("logs", "last").stdout == b"***\n[***]\n"


def test_a_run_that_ends_while_its_follower_is_being_checked_is_seen_to_end(client):
    spec = RunSpec(target=SCRATCH, command=("sh", "-c", "echo $PW"), secret_names=("PW",))
    for turn in range(200):
        run = client.call(StartRun(spec, Launch(secrets=PW)))
        time.sleep(turn % 20 / 2000)  # so that some follower comes at just that moment
        *_, last = client.stream(FollowRun(run.id, unmask=PW))
        assert last.run.status == "succeeded"
