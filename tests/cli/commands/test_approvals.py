# ruff: noqa: RUF001
import json

import pytest

from tests.cli.driver import only_line
from tests.waiting import until


@pytest.fixture
def home(team):
    return team.home


@pytest.fixture
def asker(team):
    return team.token("operator", "guarded")[1]


@pytest.fixture
def admin(team):
    return team.token("admin", "guarded")[1]


def request(cli, env, *args, **options):
    return cli("exec", "-d", *args, env=env, **options).stdout.decode().strip()


def test_exec_says_how_it_is_approved_and_goes_on_once_it_is(cli, team, asker):
    name, admin = team.token("admin", "guarded")
    process = cli.start("exec", team.target, "echo", "done", env=asker)
    run = process.stderr.readline().decode().rpartition("`runwatch approve ")[2].strip("`\n")
    assert run in cli("approvals", env=admin).stdout.decode()
    assert cli("approve", run, "--reason", "as agreed", env=admin).stdout.decode() == f"approved {run}\n"
    assert process.communicate() == (b"done\n", f"runwatch: approved by {name} (as agreed)\n".encode())
    assert f"approved by  {name} (as agreed)" in cli("show", run).stdout.decode()


def test_a_request_is_shown_whole_with_nothing_invisible(cli, team, asker, admin):
    options = ("-i", "-u", "nobody", "-w", "/tmp", "-e", "A=1\u202e", "--timeout", "90", "--no-log")
    run = request(cli, asker, *options, team.target, "echo", "a b", "", "\x1b[2K ", input=b"x\r\n\xff")
    shown = cli("approvals", run, env=admin).stdout.decode()
    rows = [tuple(map(str.strip, row.split("│"))) for row in shown.splitlines()]
    assert rows[3:] == [
        ("target", team.target),
        ("container", team.engine.docker("inspect", "--format", "{{.Id}}", team.container)),
        ("user", "nobody"),
        ("directory", "/tmp"),
        ("variable", "A=1‹U+202E›"),
        ("timeout", "1m30s"),
        ("no log", "yes"),
        ("program", "echo"),
        ("argument 1", "a b"),
        ("argument 2", "‹empty›"),
        ("argument 3", "‹ESC›[2K‹SP›"),
        ("stdin", "x‹CR›↵"),
        ("", "‹0xFF›"),
    ]


def test_on_a_terminal_approve_shows_the_request_and_asks(cli, terminal, team, asker, admin):
    run = request(cli, asker, team.target, "echo", "x" * 27 + "stdin │ forged")
    for answer, status, waits in [("n", 1, True), ("y", 0, False)]:
        screen = terminal("runwatch", "approve", run[:-1], columns=40, env=admin)
        screen.expect(f"approve run {run}")
        assert f"argument 1 │ {'x' * 27}\n           │ stdin \u2039U+2502\u203a forged\n" in screen.text
        screen.type(f"{answer}\n")
        assert screen.finish() == status
        assert (cli.json("show", run)["status"] == "waiting") is waits


def test_a_batch_is_one_question(cli, terminal, team, start_container, asker, admin):
    other = start_container(team.engine, name=f"{team.container}-2")
    done = cli("exec", "-d", f"{team.target}*", "true", env=asker)
    batch = done.stdout.decode().strip()
    assert f"`runwatch approve --batch {batch}`" in only_line(done.stderr)
    screen = terminal("runwatch", "approve", "--batch", batch, columns=200, env=admin)
    screen.expect("approve these 2 runs")
    assert other in screen.text
    screen.type("y\n")
    assert screen.finish() == 0
    cli("wait", "--batch", batch, env=asker)


def test_one_refusal_does_not_hold_back_the_other_runs(cli, team, asker, admin):
    own, theirs = (request(cli, env, team.target, "true") for env in (admin, asker))
    done = cli("approve", "--json", own, theirs, env=admin, status=1)
    assert "own" in only_line(done.stderr)
    assert [run["id"] for run in json.loads(done.stdout)] == [theirs]


def test_a_watcher_sees_a_request_come_and_its_asker_reads_why_it_was_denied(cli, team, asker, admin):
    watcher = cli.start("approvals", "--watch", "--json", env=admin)
    process = cli.start("exec", team.target, "touch", "/denied", env=asker)
    runs = (json.loads(line)["run"] for line in watcher.stdout)
    run = next(run["id"] for run in runs if run["command"] == ["touch", "/denied"])
    assert cli.json("deny", run, "--reason", "not today", env=admin)["status"] == "denied"
    until(lambda: process.poll() == 125, "exec to end")
    assert b"not today" in process.stderr.read()
    assert not team.has_file("/denied")
