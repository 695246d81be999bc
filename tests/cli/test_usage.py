import json

import pytest

import runwatch
from tests.cli.driver import only_line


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
    assert cli.json("supervisor status", status=1)["error"]["code"] == "supervisor_unavailable"


def test_the_programs_own_json_flag_is_not_ours(cli):
    assert cli("exec", "--timeout", "x", "web", "ls", "--json", status=125).stdout == b""


def test_a_message_shows_control_characters_and_does_not_obey_them(cli):
    line = only_line(cli("exec", "--env-file", "/no\x1b[2J\nsuch", "web", "ls", status=125).stderr)
    assert r"/no\e[2J\nsuch" in line


def test_the_version_is_printed(cli):
    assert cli("--version").stdout.decode() == f"runwatch {runwatch.__version__}\n"


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_the_help_lists_the_commands_under_headings(cli, flag):
    text = cli(flag).stdout.decode()
    assert "\nRun commands:\n  exec " in text and "\nAccess:\n  whoami " in text
