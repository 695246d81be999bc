"""What a command gets, and what comes back, on every kind of host and shell."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from runwatch.core.model.errors import Unsupported
from runwatch.core.model.logs import ReadLines
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Guarantee, WaitRun
from tests import signals
from tests.lab import images
from tests.lab.engine import Engine
from tests.sites import Site
from tests.waiting import until

AWKWARD = [
    "it's",
    "'$HOME' `no` \\\n \\$ \"!! \x01\x7f \\",
    '"quoted"',
    "$(echo no)",
    "`no`",
    "two\nlines\n",
    "-n",
    "",
    " ",
    "\\",
    "*",
    "中文",
    "}\nexit",
]


@pytest.mark.smoke
def test_stdout_and_stderr_stay_apart_with_the_true_exit_status(site):
    result = site.run("echo out; echo err >&2; printf unfinished; exit 3")
    assert (result.stdout, result.stderr, result.ending) == (b"out\nunfinished", b"err\n", ("failed", 3))
    assert (result.run.stdout_bytes, result.run.stderr_bytes, result.run.missing_bytes) == (14, 4, 0)
    assert [event.seq for event in result.events] == list(range(result.run.last_seq + 1))
    assert set(result.run.missing_guarantees) <= {Guarantee.ISOLATION}


@pytest.mark.parametrize("code", [124, 125, 126, 127, 130, 255])
def test_an_exit_status_that_runwatch_also_uses_is_the_commands_own(site, code):
    assert site.run(f"exit {code}").ending == ("failed", code)


def test_a_command_ended_by_a_signal_names_it(site):
    result = site.run("kill -SEGV $$")
    assert (result.ending, result.stderr) == (("failed", 139), b"")
    assert "SIGSEGV" in result.run.reason


def test_output_arrives_while_the_command_runs(site):
    run = site.start_ready("printf ready; until [ -e ./go-on ]; do sleep 0.05; done; rm ./go-on")
    assert site.show(run).status == "running"
    site.look("touch ./go-on")
    assert site.result(run).ending == ("succeeded", 0)


def test_a_line_after_a_burst_arrives_while_the_command_runs(site):
    run = site.start_ready("seq 1 3000000; sleep 0.5; echo ready; sleep 301")
    site.cancel(run)
    assert site.result(run).stdout.endswith(b"3000000\nready\n")


def test_the_shortest_output_is_never_lost(site):
    times = 500 if "near" in site.target and site.look("command -v busybox") else 100
    assert {site.run(["echo", "x"]).stdout for _ in range(times)} == {b"x\n"}


def test_two_million_lines_are_exact(site):
    expected = "".join(f"{number}\n" for number in range(1, 2_000_001)).encode() + b"END\n"
    result = site.run("seq 1 2000000; echo END")
    assert len(result.stdout) == 14_888_900
    assert result.stdout == expected


def test_a_character_written_a_byte_at_a_time_is_whole_in_events_and_lines(site):
    result = site.run(r"printf '\344'; sleep 0.1; printf '\270'; sleep 0.1; printf '\255'; printf 'a\344'")
    assert result.stdout == "中a".encode() + b"\xe4"
    assert "".join(event.text for event in result.events) == "中a\ufffd"
    assert [line.text for line in site.call(ReadLines(result.run.id, 0, 5)).lines] == ["中a\ufffd"]


@pytest.mark.smoke
def test_random_bytes_are_exact_through_stdin_and_both_streams(site):
    data = random.Random(1).randbytes(1 << 20)
    result = site.run("cat >./random; cat ./random; cat ./random >&2; rm ./random", stdin=data)
    assert (result.stdout, result.stderr) == (data, data)


@pytest.mark.parametrize("size", [None, 0, 5 << 20])
def test_stdin_ends(site, size):
    result = site.run(["wc", "-c"], stdin=None if size is None else b"x" * size)
    assert (int(result.stdout), result.ending) == (size or 0, ("succeeded", 0))


def test_a_command_may_stop_reading_its_stdin(site):
    result = site.run("head -n 1", stdin=b"echo not a command\n" * 500_000)
    assert (result.stdout, result.ending) == (b"echo not a command\n", ("succeeded", 0))


def test_arguments_and_variables_arrive_unchanged(site):
    printed = site.run(["printf", "%s\\0", *AWKWARD]).stdout
    assert printed.decode().split("\0")[:-1] == AWKWARD
    variables = {f"V{number}": value for number, value in enumerate(AWKWARD)}
    variables |= {
        "a.b": "dotted",
        "-x": "1",
        "IFS": "x",
        "OPTIND": "y",
        "SHLVL": "7",
        "folder": "f",
        "sh": "s",
    }
    found = site.run(["cat", "/proc/self/environ"], env=variables).stdout.decode().split("\0")
    assert {f"{name}={value}" for name, value in variables.items()} <= set(found)


def test_the_largest_command_allowed_arrives_whole(site):
    word = "'" + "$" * ((128 << 10) - 2)
    result = site.run(["sh", "-c", 'printf %s "$@" | sha256sum', "sh", *[word] * 7])
    assert result.stdout.split()[0].decode() == hashlib.sha256(word.encode() * 7).hexdigest()


@pytest.mark.parametrize(
    "command",
    [
        ["grep", "Sig[IB]", "/proc/self/status"],
        ["sh", "-c", "umask"],
        ["ls", "/proc/self/fd"],
        ["pwd"],
        ["env"],
    ],
)
def test_a_command_starts_as_under_docker_exec(site, command):
    result = site.run(command)
    lines = set(result.stdout.decode().splitlines()) - {f"RUNWATCH_RUN_ID={result.run.id}"}
    if site.lab and command[0] == "grep":
        assert signals.named_in(result.stdout) == signals.named_in(site.lab.execute(site.container, *command))
    elif site.lab:
        assert lines == set(site.lab.execute(site.container, *command).splitlines())
    else:
        assert lines
        assert not [line for line in lines if line.startswith(("RUNWATCH", "LC_ALL", "SHLVL", "4"))]
        assert command[0] != "grep" or signals.named_in(result.stdout) == set()


def test_the_user_and_the_directory_are_honoured(site):
    assert site.run(["pwd"], workdir="/etc").stdout == b"/etc\n"
    if site.lab:
        assert site.run(["pwd"], workdir="etc").stdout == b"/etc\n"
    if isinstance(site.lab, Engine):
        assert site.run(["id", "-un"], user="nobody").stdout == b"nobody\n"
    else:
        with pytest.raises(Unsupported, match="another user"):
            site.start(["id"], user="nobody")


@pytest.mark.parametrize(
    ("command", "options", "code", "reason"),
    [
        (["no-such-program"], {}, 127, "'no-such-program' was not found"),
        (["--help"], {}, 127, "was not found"),
        (["ls -l"], {}, 127, "use -c"),
        (["ls"], {"env": {"PATH": "/nowhere"}}, 127, "was not found"),
        (["/etc/passwd"], {}, None, "not an executable"),
        (["/etc"], {}, None, "not an executable"),
        (["ls"], {"workdir": "/no/such"}, None, "'/no/such' does not exist"),
        (["./bad-interpreter"], {}, None, "could not be executed"),
        (["./bad-interpreter"], {"env": {"a.b": "1"}}, None, "could not be executed"),
    ],
)
def test_what_cannot_start_says_why(site, command, options, code, reason):
    site.run("echo '#!/no/such' >./bad-interpreter; chmod +x ./bad-interpreter")
    result = site.run(command, **options)
    assert (result.ending, result.stdout, result.run.started_at) == (("not_started", code), b"", None)
    assert reason in result.run.reason


def test_a_daemon_outlives_its_run_and_may_still_write(site):
    daemon = "until [ -e ./speak ]; do sleep 0.05; done; seq 1 200000; seq 1 200000 >&2 && touch ./spoke"
    result = site.run(f"({daemon}) & echo started")
    assert (result.stdout, result.ending, result.run.missing_bytes) == (b"started\n", ("succeeded", 0), 0)
    assert "left a process running" in result.run.reason
    site.look("touch ./speak")
    until(lambda: site.look("ls ./spoke 2>/dev/null"), "the daemon to write")


def test_output_that_a_helper_passes_on_after_the_exit_is_kept(site):
    script = "mkfifo ./late; (sleep 0.1; sort -n) <./late & exec >./late; rm ./late; seq 1 10000"
    result = site.run(script)
    assert (len(result.stdout), result.run.reason) == (48_894, None)


def test_output_that_a_helper_takes_a_while_to_work_out_is_kept(open_site, engine):
    result = open_site(engine, images.GNU).run(["bash", "-c", "exec > >(sort -r); seq 2000000"])
    assert (len(result.stdout), result.ending, result.run.reason) == (14_888_896, ("succeeded", 0), None)


def test_a_script_with_no_interpreter_line_is_run_by_sh(site):
    site.run("echo 'echo plain $1' >./plain; chmod +x ./plain")
    assert site.run(["./plain", "text"]).stdout == b"plain text\n"


def test_stdin_can_be_opened_by_its_path_after_it_has_ended(site):
    result = site.run("sleep 0.3; cat /dev/stdin >/dev/stderr", stdin=b"hi\n", timeout_ms=20_000)
    assert (result.stderr, result.ending) == (b"hi\n", ("succeeded", 0))


def test_a_daemon_that_floods_does_not_keep_its_run_from_ending(site):
    for _ in range(5):
        run = site.call(WaitRun(site.start("yes & echo $! >./flooder; echo done >&2").id))
        site.look("kill $(cat ./flooder)")
        assert (run.stderr_bytes, run.status) == (5, "succeeded")


@pytest.mark.parametrize("script", ["trap '' TERM; kill 0", "exec >&- 2>&-; sleep 0.2"])
def test_common_habits_of_scripts_do_not_disturb_the_runner(site, script):
    result = site.run(
        f"echo one; ({script}); exit 7" if "exec" not in script else f"echo one; {script}; exit 7"
    )
    expected = 143 if "kill" in script else 7
    assert (result.stdout, result.ending, result.run.missing_bytes) == (b"one\n", ("failed", expected), 0)


def test_a_secret_reaches_the_command_and_nothing_else(site):
    secret = "s3cr3t-'va lue$"
    script = """echo "<$TOKEN>"
        printf %s "${TOKEN%???}" >&2; sleep 0.1; printf %s "${TOKEN#"${TOKEN%???}"}" >&2
        cat /proc/[0-9]*/cmdline 2>/dev/null | tr -d '\\0' | grep -c 's3[c]r3t-'
        printf %s "$TOKEN" | wc -c"""
    result = site.run(script, secrets={"TOKEN": secret})
    assert (result.stdout.split(), result.stderr) == ([b"<***>", b"0", b"15"], b"***")
    assert result.run.env_names == ("TOKEN",)
    until(lambda: not list((site.home / "secrets").iterdir()), "the secret to be forgotten")
    files = [path for path in site.home.glob("**/*") if path.is_file() and "local" not in path.parts]
    assert not [path for path in files if b"s3cr3t-" in path.read_bytes()]


@pytest.mark.slow
def test_many_runs_at_once_are_all_correct_and_leave_nothing_open(site):
    def one(number):
        own = Site(site.home)
        own.target = site.target
        with own.client:
            result = own.run(f"seq {number} 2000; echo {number} >&2; exit {number}")
        return (
            result.of(Stream.STDOUT).split()[0],
            len(result.stdout.split()),
            result.stderr,
            result.run.exit_code,
        )

    descriptors = Path(f"/proc/{site.supervisor_pid()}/fd")
    rounds = 10 if not site.lab and site.isolated else 2
    with ThreadPoolExecutor(50) as threads:
        for _ in range(rounds):
            found = list(threads.map(one, range(50)))
            assert found == [(b"%d" % n, 2001 - n, b"%d\n" % n, n) for n in range(50)]
    until(lambda: len(list(descriptors.iterdir())) < 40, "descriptors to be closed")
    assert len(list(descriptors.with_name("task").iterdir())) < 20
