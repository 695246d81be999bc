import json
import subprocess
import sys

import pytest

import runwatch
from tests.cli.driver import RUNWATCH, SCRATCH, only_line


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("exec", 125, "missing argument 'TARGET'; see `runwatch exec --help`"),
        ("exec web", 125, "add -- PROGRAM or -c TEXT"),
        ("exec web -c ls /tmp", 125, "put the whole text in quotes"),
        ("exec --timeout 3x web ls", 125, "--timeout: '3x' is not a duration"),
        ("exec --timeout 0 web ls", 125, "for no limit, leave the option out"),
        ("exec --max-bytes lots web ls", 125, "--max-bytes: 'lots' is not a size"),
        ("exec --tmeout 3 web ls", 125, "did you mean"),
        ("exec -e NOT_SET_HERE web ls", 125, "'NOT_SET_HERE' is not set in your environment"),
        ("exec --secret NOT_SET_HERE web ls", 125, "'NOT_SET_HERE' is not set in your environment"),
        ("exec --env-file /no/such web ls", 125, "can't read /no/such"),
        ("wait", 125, "missing argument 'RUN'"),
        ("rerun a b", 125, "unexpected extra argument"),
        ("exce", 2, "did you mean 'exec'?"),
        ("host", 2, "add one of add, ls, edit, rm, check"),
        ("host edit prod", 2, "nothing to change"),
        ("exec -i a,b cat", 125, "a batch can't share one stdin"),
        ("shell web", 125, "a shell needs a terminal"),
        ("watch last", 2, "needs a terminal"),
        ("watch 0 1 2 3 4 5 6 7 8 9", 2, "at most 9 runs"),
        ("host add a ssh://b --identity /no/such", 1, "check the path of --identity"),
        ("runs --status bad", 2, "'timed_out'"),
        ("runs --limit 99999999999999999999999", 2, "give a whole number from 1"),
        ("prune last --all", 2, "two ways"),
        ("supervisor status", 1, "not running"),
    ],
)
def test_a_mistake_is_one_line_and_starts_no_supervisor(cli, home, args, status, message):
    done = cli(*args.split(), status=status)
    assert message in only_line(done.stderr)
    assert done.stdout == b""
    assert list(home.iterdir()) == []


def test_a_secret_given_with_its_value_is_refused_without_repeating_it(cli):
    assert "hunter2" not in only_line(cli("exec", "--secret", "A=hunter2", "web", "ls", status=125).stderr)


def test_an_error_is_json_too_where_json_was_asked_for(cli):
    done = cli("exec", "--timeout", "x", "--json", "web", "ls", status=125)
    message = only_line(done.stderr).removeprefix("runwatch: ")
    assert json.loads(done.stdout) == {"error": {"code": "invalid_input", "message": message}}
    assert cli.json("show", "nothing", status=1)["error"]["code"] == "not_found"


def test_the_programs_own_json_flag_is_not_ours(cli):
    assert cli("exec", "--timeout", "x", "web", "ls", "--json", status=125).stdout == b""


def test_a_message_shows_control_characters_and_does_not_obey_them(cli):
    line = only_line(cli("exec", "--env-file", "/no\x1b[2J\nsuch", "web", "ls", status=125).stderr)
    assert r"/no\e[2J\nsuch" in line


def test_the_version_is_printed(cli):
    assert cli("--version").stdout.decode() == f"runwatch {runwatch.__version__}\n"


def test_exec_loads_nothing_heavy(cli):
    cli("ps", "local")
    argv = [sys.executable, "-X", "importtime", RUNWATCH, "exec", SCRATCH, "true"]
    report = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "runwatch.cli.following.run" in loaded
    heavy = {"asyncio", "textual", "rich", "docker", "asyncssh", "dotenv", "sqlite3", "runwatch.cli.views"}
    assert loaded & (heavy | {"click", "inspect"}) == set()


@pytest.mark.parametrize(
    "words",
    [
        ["--", "echo", "-c", "--", "--json", ""],
        ["echo", "--help", "-d"],
        ["-c", "--version"],
        ["-c", ""],
        ["-c", "echo out; echo err >&2; exit 3"],
        ["-c", "true", "extra"],
        ["--", "no-such-program"],
        ["--"],
    ],
)
def test_exec_means_the_same_with_and_without_an_option(cli, words):
    def outcome(*options):
        done = subprocess.run([RUNWATCH, "exec", *options, SCRATCH, *words], capture_output=True)
        return done.returncode, done.stdout, done.stderr

    assert outcome() == outcome("-y")


def test_a_broken_settings_file_is_named_until_it_is_fixed(cli, home):
    (home / "config.toml").write_text("[limits]\nlog_sise = 1\n")
    line = only_line(cli("exec", SCRATCH, "true", status=125).stderr)
    assert f"{home}/config.toml: unknown key limits.log_sise; did you mean limits.log_size?" in line
    assert b"did you mean limits.log_size?" in cli("doctor", status=1).stdout
    (home / "config.toml").write_bytes("[limits]\r\nlog_size = '1MB'\r\n".encode("utf-8-sig"))
    cli("exec", SCRATCH, "true")
