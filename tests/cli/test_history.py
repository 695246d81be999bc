import re
import subprocess

import pytest

from tests.cli.driver import SCRATCH, only_line
from tests.waiting import until

pytestmark = pytest.mark.extended


def test_runs_and_their_audit_entries_are_listed_newest_first_and_filtered(cli):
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


def test_the_supervisor_is_shown_and_stopped_without_being_started(cli, home):
    assert b"not running" in cli("supervisor", "stop").stdout
    process = cli.start("supervisor", "run", stdout=subprocess.DEVNULL)
    until((home / "supervisor.sock").exists, "the supervisor to listen")
    assert cli.json("supervisor status")["pid"] == process.pid
    assert b"stopped" in cli("supervisor", "stop").stdout
    assert process.wait() == 0
    cli("supervisor", "status", status=1)
