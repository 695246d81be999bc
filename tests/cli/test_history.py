import json
import re
import subprocess

from tests.cli.driver import SCRATCH, only_line
from tests.cli.test_docs import documented_keys


def test_runs_are_listed_newest_first_and_filtered(cli):
    assert "no runs yet" in only_line(cli("runs").stderr)
    cli("exec", SCRATCH, "true")
    cli("exec", SCRATCH, "false", status=1)

    def commands(*filters):
        return [run["command"][0] for run in cli.json("runs", *filters)]

    assert commands() == commands("--target", "local/*", "--since", "1h") == ["false", "true"]
    assert commands("--status", "succeeded") == ["true"]
    assert commands("--limit", "1") == ["false"]
    assert commands("--target", "other/*") == commands("--since", "1ms") == []
    assert re.search(r"✗ exit 1 +local/scratch .* false\n", cli("runs").stdout.decode())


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


def test_the_audit_trail_is_filtered(cli):
    cli("exec", SCRATCH, "true")
    cli("exec", SCRATCH, "false", status=1)
    entries = cli.json("audit", "--run", "last")
    assert [(each["action"], each["outcome"]) for each in entries] == [
        ("run.end", "failed"),
        ("run.start", "accepted"),
    ]
    assert entries[1]["via"] == "cli"
    assert [each["command"] for each in cli.json("audit", "--action", "*.start")] == [["false"], ["true"]]
    assert len(cli.json("audit", "--outcome", "succeeded")) == 1
    assert cli.json("audit", "--principal", "nobody") == []


def test_prune_deletes_only_what_is_named_and_keeps_the_record(cli, terminal):
    first, second = (cli.json("exec", SCRATCH, "echo", word)["id"] for word in ("one", "two"))
    assert "no logs are named" in only_line(cli("prune", status=2).stderr)
    assert cli.json("prune", "--all", "--dry-run")["runs"] == 2
    assert cli.json("prune", "--older-than", "1d")["runs"] == 0
    screen = terminal("runwatch", "prune", "--all")
    screen.expect("delete the logs of 2 runs")
    screen.type("n\n")
    assert screen.finish() == 1
    assert terminal("runwatch", "prune", "-y", first).finish() == 0
    done = cli("logs", first)
    assert done.stdout == b""
    assert "pruned" in only_line(done.stderr)
    assert cli.json("show", first)["status"] == "succeeded"
    assert cli("logs", second).stdout == b"two\n"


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


def test_the_supervisor_is_shown_and_stopped_without_being_started(cli):
    assert b"not running" in cli("supervisor", "stop").stdout
    process = cli.start("supervisor", "run", stdout=subprocess.DEVNULL)
    while cli.start("supervisor", "status").wait():
        assert process.poll() is None
    assert cli.json("supervisor status")["pid"] == process.pid
    assert b"stopped" in cli("supervisor", "stop").stdout
    assert process.wait() == 0
    cli("supervisor", "status", status=1)
