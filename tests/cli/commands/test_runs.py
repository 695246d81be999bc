"""What is done with one run, whatever came before it."""

import json
import re

import pytest

from runwatch.core.model.runs import RunSpec, StartRun, WaitRun
from tests.cli.driver import SCRATCH, only_line
from tests.cli.test_docs import documented_keys


@pytest.fixture
def home(reused_home):
    return reused_home


def test_a_command_is_shown_as_text_whatever_it_holds(cli):
    cli("exec", SCRATCH, "-c", ": '\x1b[2J[/bold]\n\u202e'")
    for listing in (["runs"], ["show", "last"], ["audit"], []):
        assert r": '\e[2J[/bold]\n\u202e'" in cli(*listing).stdout.decode()


def test_logs_give_a_tail_and_resume_from_an_event(cli):
    cli("exec", SCRATCH, "-c", "seq 3; sleep 0.1; echo err >&2")
    events = [json.loads(line) for line in cli("logs", "--json", "last").stdout.splitlines()]
    assert list(events[0]) == documented_keys("event")
    assert [event["seq"] for event in events] == list(range(len(events)))
    assert "".join(event["text"] for event in events if event["stream"] == "stdout") == "1\n2\n3\n"
    rest = cli("logs", "--json", "--after", "0", "last").stdout.splitlines()
    assert [json.loads(line) for line in rest] == events[1:]
    done = cli("logs", "--tail", "2", "last")
    assert (done.stdout, done.stderr) == (b"3\n", b"err\n")


def test_cancel_returns_once_the_run_is_stopped(cli):
    run = cli.detach("trap '' TERM; sleep 600", "--grace", "0.5")
    assert cli.json("cancel", run)["status"] == "cancelled"
    cli("wait", run, status=130)
    cli("exec", SCRATCH, "true")
    assert "had already ended: succeeded" in only_line(cli("cancel", "last").stderr)


def test_cancel_asks_on_a_terminal(cli, terminal):
    run = cli.detach("sleep 600")
    for answer, status, outcome in (("\n", 1, "running"), ("y\n", 0, "cancelled")):
        screen = terminal("runwatch", "cancel", run)
        screen.expect("cancel `sleep 600` in local/scratch? [y/N]")
        screen.type(answer)
        assert (screen.finish(), cli.json("show", run)["status"]) == (status, outcome)


def test_tables_fit_a_terminal_and_have_colour_only_there(cli, terminal):
    long = "echo " + "数据 " * 60
    cli("exec", SCRATCH, "-c", long)
    piped = cli("runs").stdout.decode()
    assert long.strip() in piped
    assert "\x1b" not in piped
    for command in ("runs", "audit", "ps"):
        for env in ({}, {"NO_COLOR": "1"}):
            screen = terminal("runwatch", command, env=env)
            assert screen.finish() == 0
            assert max(len(line) + len(re.findall("[数据]", line)) for line in screen.text.splitlines()) <= 80
            assert (b"\x1b[" in screen.raw) == (not env)


def test_a_run_that_is_not_there_is_not_found(cli):
    assert cli.json("show", "nothing", status=1)["error"]["code"] == "not_found"


def test_a_list_that_its_default_limit_cuts_says_so(cli, client):
    for _ in range(51):
        client.call(WaitRun(client.call(StartRun(RunSpec(target=SCRATCH, command=("true",)))).id))
    for command in ("runs", "audit"):
        assert "the newest 50" in only_line(cli(command).stderr)
        assert cli(command, "--limit", "50").stderr == cli(command, "--json").stderr == b""
