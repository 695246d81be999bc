import hashlib
import io
import os
import queue
import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from runwatch import (
    Client,
    HostUnreachable,
    InvalidInput,
    OutputIncomplete,
    RunFailed,
    Status,
    StillRunning,
    StorageFailed,
    Stream,
)
from runwatch.core.client import blocking
from runwatch.core.model.runs import Prune
from runwatch.core.model.supervisor import GetStatus
from tests.damaging import COMMAND, assert_is_the_sound_part, zero_the_middle
from tests.waiting import until

DATA = random.Random(0).randbytes(3 << 20)


def test_arguments_arrive_unchanged_and_bytes_come_back_exactly(scratch):
    assert scratch.run(["printf", "%s|", "$(x)", "", Path("a b")]).stdout == "$(x)||a b|"
    result = scratch.run(r"printf '\377é'; echo oops >&2")
    assert (result.raw_stdout, result.stdout, result.stderr) == (b"\xff\xc3\xa9", "\ufffdé", "oops\n")


@pytest.mark.parametrize("form", [bytes, io.BytesIO, lambda data: [data[:5], b"", data[5:]]])
def test_stdin_arrives_whole_in_each_form(scratch, form):
    assert scratch.run("sha256sum", stdin=form(DATA)).stdout.split()[0] == hashlib.sha256(DATA).hexdigest()


def test_stdin_may_be_empty_text_or_a_text_file(scratch):
    assert [scratch.run("cat", stdin=stdin).stdout for stdin in ("", io.StringIO("é\n"))] == ["", "é\n"]


def test_stdin_is_sent_as_it_comes_and_a_source_that_never_ends_holds_nothing_up(scratch):
    lines = queue.Queue()
    job = scratch.start('read a; echo "got $a"; read b', stdin=iter(lines.get, None))
    lines.put("one\n")
    assert next(job.follow()).text == "got one\n"
    lines.put("two\n")
    assert job.wait().ok


def test_a_source_of_stdin_that_fails_cancels_the_run_and_is_raised(client, scratch):
    def failing():
        yield b"part"
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        scratch.run("cat", stdin=failing())
    assert client.runs(limit=1)[0].status is Status.CANCELLED


def test_an_error_in_a_clients_block_does_not_wait_for_stdin(client):
    lines = queue.Queue()
    with pytest.raises(ZeroDivisionError), Client() as other:
        job = other.target("local/scratch").start("cat", stdin=iter(lines.get, None))
        raise ZeroDivisionError
    assert not job.show().status.finished
    lines.put(None)
    assert job.wait().ok


def test_a_program_that_exits_at_once_still_delivers_its_stdin(client):
    job = "Client().target('local/scratch').start('wc -c', stdin=bytes(5 << 20))"
    code = f"from runwatch import Client; print({job}.id)"
    run_id = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    assert client.get_run(run_id).wait().stdout.strip() == str(5 << 20)


def test_a_secret_is_taken_from_the_environment_by_name(scratch, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "a-long-secret")
    result = scratch.run('echo "${#API_TOKEN} $API_TOKEN"', secrets=["API_TOKEN"])
    assert result.stdout.startswith("13 ")
    assert "a-long-secret" not in result.stdout


def test_check_raises_with_the_result_and_the_last_complaint(scratch):
    with pytest.raises(RunFailed, match="exit status 4, after printing 'no luck'") as failure:
        scratch.run("echo no luck >&2; exit 4", check=True)
    assert failure.value.result.exit_code == 4
    with pytest.raises(RunFailed, match="no-such-program"):
        scratch.run(["no-such-program"]).check()


def test_with_no_log_the_result_has_the_output_and_the_log_has_none(client, scratch):
    result = scratch.run("echo warning >&2; seq 1 100000", no_log=True)
    assert (result.stdout.split(), result.stderr) == ([str(n) for n in range(1, 100_001)], "warning\n")
    assert [event for event in client.get_run(result.run.id).follow() if event.stream != "system"] == []
    assert not scratch.start("echo unseen", no_log=True).wait().complete


def test_cut_output_cannot_be_read_as_whole_but_the_other_stream_can(scratch):
    result = scratch.run("echo warning >&2; seq 1 100000", max_bytes=2000)
    for name in ("stdout", "raw_stdout"):
        with pytest.raises(OutputIncomplete, match="its log was cut"):
            getattr(result, name)
    start, size, end = re.split(r"\n\[runwatch: ([\d,]+) bytes left out]\n", result.excerpt())
    whole = "".join(f"{number}\n" for number in range(1, 100_001))
    assert (start, end) == (whole[: len(start)], whole[len(start) + int(size.replace(",", "")) :])
    assert (result.ok, result.complete, result.stderr) == (True, False, "warning\n")


def test_a_pruned_log_is_not_taken_for_silence(scratch):
    job = scratch.start("echo words")
    job.wait()
    with blocking.SupervisorClient() as inner:
        inner.call(Prune((job.id,)))
    with pytest.raises(OutputIncomplete, match="pruned"):
        assert job.wait().stdout
    with pytest.raises(OutputIncomplete, match="pruned"):
        list(job.follow())


def test_a_wait_that_runs_out_leaves_the_run_going_until_it_is_cancelled(scratch):
    job = scratch.start("echo ready; sleep 300")
    first = next(job.follow())
    with pytest.raises(StillRunning, match="is still running"):
        job.wait(timeout=0.05)
    assert list(job.follow(live=False)) == [first]
    assert job.cancel().stopping
    result = job.wait("1m")
    assert (result.run.status, result.stdout) == (Status.CANCELLED, "ready\n")


def test_following_goes_on_through_the_supervisors_death(scratch):
    job = scratch.start("echo one; until [ -e go ]; do sleep 0.05; done; echo two")
    events = job.follow()
    assert next(events).text == "one\n"
    with blocking.SupervisorClient() as inner:
        os.kill(inner.call(GetStatus()).pid, signal.SIGKILL)
    scratch.run("touch go")
    assert [event.text for event in events if event.stream is Stream.STDOUT] == ["two\n"]


def test_an_interrupt_cancels_the_run_that_is_waited_for(client):
    code = "import runwatch; runwatch.Client().target('local/scratch').run('echo ready; sleep 301')"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as program:
        [run] = until(lambda: [run for run in client.runs() if "301" in run.command[-1] and run.stdout_bytes])
        program.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in program.communicate()[1]
    assert client.get_run(run.id).wait().run.status is Status.CANCELLED


def test_threads_share_a_client(scratch):
    with ThreadPoolExecutor(12) as pool:
        answers = pool.map(lambda number: scratch.run(["echo", str(number)]).stdout, range(36))
        assert list(answers) == [f"{number}\n" for number in range(36)]


def test_the_same_key_gives_the_first_run(scratch):
    assert scratch.run("cat", stdin="once", key="k").run == scratch.run("cat", stdin="once", key="k").run


@pytest.mark.parametrize("timeout", [90, 90.0, "1m30s", timedelta(seconds=90)])
def test_a_duration_has_several_forms(scratch, timeout):
    assert scratch.run("true", timeout=timeout).run.timeout_ms == 90_000


def test_runs_are_listed_since_a_time(client, scratch):
    scratch.run("true")
    now = datetime.now()
    run = scratch.run("false").run
    assert client.runs(since=now, status=[Status.FAILED, "succeeded"]) == [run]
    with pytest.raises(InvalidInput, match="give any of waiting, queued"):
        client.runs(status="done")


@pytest.mark.parametrize(
    ("command", "options", "complaint"),
    [
        ([], {}, "no program to run"),
        (b"true", {}, "shell text or a list"),
        (["sleep", 1], {}, "command has a value of the wrong type"),
        ("echo \udcff", {}, "not valid Unicode"),
        ("true", {"env": {"PORT": 80}}, "env has a value of the wrong type"),
        ("true", {"timeout": "soon"}, "timeout: 'soon' is not a duration"),
        ("true", {"timeout": float("nan")}, "timeout: nan is not a duration"),
        ("true", {"timeout": 0}, "must be above zero"),
        ("true", {"max_bytes": 1.5}, "max_bytes: 1.5 is not a size"),
        ("true", {"secrets": "NOT_SET=value"}, "the secret 'NOT_SET' is not set"),
        ("true", {"stdin": 5}, "stdin takes"),
    ],
)
def test_a_bad_argument_is_named_and_starts_nothing(client, scratch, command, options, complaint):
    before = client.runs(limit=1)
    with pytest.raises(InvalidInput, match=complaint):
        scratch.run(command, **options)
    assert client.runs(limit=1) == before


def test_an_unknown_keyword_is_refused(scratch):
    with pytest.raises(TypeError, match="'cwd'; the options are stdin"):
        scratch.run("true", cwd="/")


def test_a_list_that_lacks_a_host_does_not_pass_for_whole(home):
    (home / "no-engine.sock").touch()
    with Client(home) as client:
        with pytest.raises(HostUnreachable, match=r"would lack 'docker'.*skip_unreachable"):
            client.targets()
        assert [target.target for target in client.targets(skip_unreachable=True)] == ["local/scratch"]


def test_a_damaged_log_raises_after_what_is_sound(scratch, shared_home):
    handle, events = scratch.start(COMMAND), []
    handle.wait()
    zero_the_middle(shared_home, handle.id)
    with pytest.raises(StorageFailed, match="damaged"):
        handle.wait()
    with pytest.raises(StorageFailed, match="damaged"):
        events.extend(handle.follow())
    assert_is_the_sound_part("".join(event.text for event in events if event.stream is Stream.STDOUT))
