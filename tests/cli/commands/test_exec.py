import json
import os
import random
import subprocess

import pytest

from runwatch.core.model.supervisor import GetStatus
from tests.cli.driver import RUNWATCH, SCRATCH, only_line

NOISE = random.Random(1).randbytes(5 << 20)


@pytest.fixture
def home(reused_home):
    return reused_home


def test_streams_stay_apart_and_the_status_is_the_commands(cli):
    done = cli("exec", SCRATCH, "-c", "printf out; printf err >&2; exit 3", status=3)
    assert (done.stdout, done.stderr) == (b"out", b"err")
    done = cli("logs", "last")
    assert (done.stdout, done.stderr) == (b"out", b"err")
    assert cli("wait", "last", status=3).stdout == b""


def test_arguments_and_variables_arrive_unchanged(cli):
    awkward = ["", "-d", "--json", "--", "a b", "$(id)", "'\"", "two\nlines"]
    expected = "".join(f"<{word}>" for word in awkward).encode()
    assert cli("exec", SCRATCH, "--", "printf", "<%s>", *awkward).stdout == expected
    assert cli("exec", "-ie", "A=1", SCRATCH, "-w/", "printf", "<%s>", *awkward).stdout == expected
    assert cli("exec", "-e", "A=-'$(id)\n", SCRATCH, "-c", 'printf %s "$A"').stdout == b"-'$(id)\n"


@pytest.mark.parametrize("data", [b"", NOISE], ids=["empty", "5 MiB"])
def test_stdin_comes_back_byte_for_byte(cli, data):
    assert cli("exec", "-i", SCRATCH, "cat", input=data).stdout == data


def test_stdin_is_sent_only_when_asked_for_and_need_not_end(cli):
    assert cli("exec", SCRATCH, "cat", input=b"unread").stdout == b""
    process = cli.start("exec", "-i", SCRATCH, "head", "-n1", stdin=subprocess.PIPE)
    process.stdin.write(b"first\n")
    process.stdin.flush()
    assert (process.wait(), process.stdout.read()) == (0, b"first\n")


def test_stdin_that_cannot_be_read_never_passes_for_an_empty_one(cli):
    with open(os.devnull, "wb") as unreadable:  # noqa: PTH123
        process = cli.start("exec", "-i", SCRATCH, "cat", stdin=unreadable)
    assert "can't read stdin" in only_line(process.communicate()[1])
    assert process.returncode == 125


def test_non_blocking_streams_lose_nothing(cli):
    stdin, feed = os.pipe()
    drain, stdout = os.pipe()
    os.set_blocking(stdin, False)
    os.set_blocking(stdout, False)
    process = cli.start("exec", "-i", SCRATCH, "cat", stdin=stdin, stdout=stdout)
    os.close(stdin)
    os.close(stdout)
    with os.fdopen(feed, "wb") as writer:
        writer.write(NOISE[: 1 << 20])
    with os.fdopen(drain, "rb") as reader:
        assert reader.read() == NOISE[: 1 << 20]
    assert process.wait() == 0


def test_closed_streams_do_no_harm(cli):
    script = f'"$0" exec -i {SCRATCH} -c "cat; echo out; echo err >&2; exit 3" <&- >&- 2>&-'
    assert subprocess.run(["sh", "-c", script, RUNWATCH]).returncode == 3


def test_a_full_disk_behind_stdout_is_a_failure_that_names_the_log(cli):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        process = cli.start("exec", SCRATCH, "echo", "kept", stdout=full)
    assert "runwatch logs" in only_line(process.communicate()[1])
    assert process.returncode == 125
    assert cli("logs", "-f", "last").stdout == b"kept\n"


@pytest.mark.parametrize("limit", ["--timeout", "--idle-timeout"])
def test_a_time_limit_exits_124_with_the_output_so_far(cli, limit):
    done = cli("exec", limit, "1", "--grace", "1", SCRATCH, "-c", "echo before; sleep 600", status=124)
    assert done.stdout == b"before\n"
    assert "timed out" in only_line(done.stderr)
    assert "timed out" in only_line(cli("wait", "last", status=124).stderr)


@pytest.mark.parametrize("mode", [[], ["-d"]], ids=["attached", "detached"])
@pytest.mark.parametrize(
    ("args", "status", "named"),
    [
        ([SCRATCH, "no-such-program"], 127, "no-such-program"),
        (["-w", "/no/such", SCRATCH, "true"], 126, "/no/such"),
        (["nowhere/web", "true"], 125, "nowhere"),
    ],
)
def test_what_never_started_says_why_and_prints_nothing(cli, mode, args, status, named):
    done = cli("exec", *mode, *args, status=status)
    assert done.stdout == b""
    assert named in only_line(done.stderr)


def test_a_detached_run_prints_its_id_after_taking_all_of_stdin(cli):
    run = cli("exec", "-di", SCRATCH, "-c", "wc -c", input=NOISE).stdout.decode().removesuffix("\n")
    result = cli.json("wait", run)
    assert (result["id"], int(result["stdout"])) == (run, len(NOISE))


def test_json_is_the_run_with_its_output_as_text(cli):
    done = cli(
        "exec", "--json", SCRATCH, "-c", r"printf '\342\202\254\377\042'; echo e >&2; exit 2", status=2
    )
    result = json.loads(done.stdout)
    assert result == cli.json("show", "last") | {"stdout": '€\ufffd"', "stderr": "e\n"}
    assert (result["status"], result["exit_code"], done.stderr) == ("failed", 2, b"")


def test_max_bytes_keeps_the_start_and_the_end(cli):
    done = cli("exec", "--max-bytes", "10k", SCRATCH, "seq", "100000")
    assert done.stdout.startswith(b"1\n2\n")
    assert done.stdout.endswith(b"\n100000\n")
    assert len(done.stdout) <= 10240
    assert b"truncated" in cli("logs", "last").stderr


@pytest.mark.parametrize("args", [[], ["--no-log"]], ids=["past the cap", "no log"])
def test_an_attached_run_prints_every_byte_that_the_log_does_not_keep(cli, home, args):
    (home / "config.toml").write_text("[limits]\nlog_size = '100k'")
    assert cli("exec", "-i", *args, SCRATCH, "cat", input=NOISE).stdout == NOISE
    assert len(cli("logs", "last").stdout) <= (0 if args else 102_400)


def test_a_key_makes_a_retry_return_the_first_run(cli):
    args = ("exec", "--key", "deploy-1", SCRATCH, "-c", "echo $$")
    assert cli(*args).stdout == cli(*args).stdout
    assert len(cli.json("runs", "--text", "echo $$")) == 1
    assert cli.json("exec", "--key", "deploy-1", SCRATCH, "true", status=125)["error"]["code"] == "conflict"


def test_a_retry_with_stdin_follows_the_first_run_and_does_not_disturb_it(cli):
    args = ("exec", "-i", "--key", "load-1", SCRATCH, "cat")
    first = cli.start(*args, stdin=subprocess.PIPE)
    first.stdin.write(b"one\n")
    first.stdin.flush()
    assert first.stdout.readline() == b"one\n"
    retry = cli.start(*args, stdin=subprocess.PIPE)
    assert retry.stdout.readline() == b"one\n"
    assert (first.communicate(b"two\n")[0], first.returncode) == (b"two\n", 0)
    assert (retry.stdout.read(), retry.wait()) == (b"two\n", 0)


def test_a_secret_reaches_the_command_and_is_masked_without_losing_output(cli):
    args = ("exec", "--secret", "TOKEN", SCRATCH, "-c", 'echo "<$TOKEN>"; echo ${#TOKEN}')
    masked, length = cli(*args, env={"TOKEN": "hunter2hunter2"}, status=125).stdout.decode().splitlines()
    assert (masked[0], masked[-1], length) == ("<", ">", "14")
    assert "hunter2" not in masked
    assert "TOKEN" in only_line(cli("rerun", "last", status=125).stderr)
    assert cli("rerun", "last", env={"TOKEN": "another-one"}, status=125).stdout.endswith(b">\n11\n")


def test_rerun_repeats_the_options_and_wants_stdin_again(cli):
    cli("exec", "-i", "-e", "A=kept", SCRATCH, "-c", "echo $A; cat; exit 4", input=b"one", status=4)
    assert "add -i" in only_line(cli("rerun", "last", status=125).stderr)
    assert cli("rerun", "-i", "last", input=b"two", status=4).stdout == b"kept\ntwo"


def test_exec_carries_on_across_a_restart_of_the_supervisor(cli, client):
    process = cli.start("exec", "-i", SCRATCH, "-c", "echo ready; cat; exit 5", stdin=subprocess.PIPE)
    assert process.stdout.readline() == b"ready\n"
    first = client.call(GetStatus()).pid
    client.stop_supervisor()
    client.open()
    assert process.communicate(b"after")[0] == b"after"
    assert process.returncode == 5
    assert client.call(GetStatus()).pid != first


def test_a_broken_settings_file_is_named_until_it_is_fixed(cli, home):
    (home / "config.toml").write_text("[limits]\nlog_sise = 1\n")
    line = only_line(cli("exec", SCRATCH, "true", status=125).stderr)
    assert f"{home}/config.toml: unknown key limits.log_sise; did you mean limits.log_size?" in line
    assert b"did you mean limits.log_size?" in cli("doctor", status=1).stdout
    (home / "config.toml").write_bytes("[limits]\r\nlog_size = '1MB'\r\n".encode("utf-8-sig"))
    cli("exec", SCRATCH, "true")
