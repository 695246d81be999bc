"""Batches, and the other commands that need containers, on three that the tests share."""

import json
import re
import signal

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.log.format import LogFiles
from runwatch.core.model.hosts import AddHost, Endpoint
from runwatch.core.model.runs import CancelRun, ListRuns
from tests.cli.commands.test_completion import suggestions
from tests.cli.driver import only_line
from tests.cli.test_docs import documented_keys
from tests.lab import images
from tests.waiting import until

ALL = "*/fleet-*"
TARGETS = ["far/fleet-3", "near/fleet-1", "near/fleet-2"]
TICKING = "while :; do echo tick; sleep 0.05; done"


@pytest.fixture(scope="module")
def fleet(shared_home, engine, remote):
    labs = {"fleet-1": engine, "fleet-2": engine, "fleet-3": remote}
    for name, lab in labs.items():
        labels = [f"--label=com.docker.compose.{label}" for label in (f"project=p{name}", "service=api")]
        first = ("sh", "-c", r"printf 'one\n\033[1mtwo\n'; echo warn >&2; exec sleep 100000")
        lab.container(images.BUSYBOX, "--hostname", name, *labels, name=name, command=first)
    with SupervisorClient(shared_home) as client:
        client.call(AddHost("near", Endpoint(url=engine.docker_host)))
        client.call(AddHost("far", Endpoint(url=remote.ssh_url, ssh_config=str(remote.ssh_config))))
    yield
    for name, lab in labs.items():
        lab.remove(name)


@pytest.fixture
def home(fleet, reused_home):
    return reused_home


def statuses(client):
    return sorted(run.status for run in client.call(ListRuns(batch="last")))


def test_lines_are_prefixed_results_are_grouped_and_only_the_failures_are_rerun(cli, engine):
    engine.docker("exec", "fleet-2", "touch", "/tmp/bad")
    check = r"if rm /tmp/bad 2>/dev/null; then printf 'disk\033[0m full\n' >&2; exit 3; fi; printf ok"
    done = cli("exec", ALL, "-c", check, status=1)
    assert sorted(done.stdout.splitlines(True)) == [b"far/fleet-3  | ok\n", b"near/fleet-1 | ok\n"]
    failed = cli.json("runs", "--batch", "last", "--failed", "--principal", "owner", "--text", "disk rm")[0]
    assert done.stderr.decode().splitlines() == [
        "near/fleet-2 | disk\x1b[0m full",
        f"runwatch: batch {failed['batch']}: 2 of 3 succeeded",
        "runwatch: ✗ exit 3 in 1: near/fleet-2",
        "runwatch:     | disk full",
        f"runwatch:     all its output: runwatch logs {failed['id']}",
        "runwatch: ✓ succeeded in 2: far/fleet-3, near/fleet-1",
        "runwatch:     | ok",
        f"runwatch: to rerun the 1 that did not succeed: runwatch rerun --failed {failed['batch']}",
    ]
    assert cli("rerun", "--failed", "--key", "again", "last").stdout == b"near/fleet-2 | ok\n"
    assert "nothing to rerun" in only_line(cli("rerun", "--failed", "last").stderr)
    cli("exec", "near/fleet-1,", "false", status=1)
    assert "another key" in only_line(cli("rerun", "--failed", "--key", "again", "last", status=125).stderr)


@pytest.mark.parametrize("args", [[], ["--no-log"]], ids=["logged", "not logged"])
def test_floods_from_several_targets_arrive_as_whole_lines_in_order(cli, args):
    lines = cli("exec", *args, ALL, "seq", "100000").stdout.decode().splitlines()
    for target in TARGETS:
        own = [line for line in lines if line.startswith(target)]
        assert own == [f"{target:12} | {number}" for number in range(1, 100_001)]
    assert len(lines) == 300_000


def test_json_is_an_array_of_results_then_and_later(cli):
    text = "hostname; seq 50000; hostname >&2"
    results = cli.json("exec", "near/fleet-2,far/*-3,fleet-2", "-c", text)
    numbers = "".join(f"{number}\n" for number in range(1, 50_001))
    assert [(each["target"], each["stdout"], each["stderr"]) for each in results] == [
        ("near/fleet-2", f"fleet-2\n{numbers}", "fleet-2\n"),
        ("far/fleet-3", f"fleet-3\n{numbers}", "fleet-3\n"),
    ]
    assert cli.json("wait", "--batch", "last") == results


def test_a_terminal_is_shown_the_matches_and_asked(cli, client, terminal):
    before = client.call(ListRuns(limit=1))
    for answer, status in (("n\n", 125), ("y\n", 0)):
        assert client.call(ListRuns(limit=1)) == before
        screen = terminal("runwatch", "exec", ALL, "printf", r"10%%\r99%%\n")
        screen.expect("in 3 targets? [y/N]")
        assert re.findall(r"\S+/fleet-\d", screen.text) == TARGETS
        screen.type(answer)
        assert screen.finish() == status
    screen.expect("3 of 3 succeeded")
    assert re.search(rb"(\x1b\[\d+mfar/fleet-3  \|\x1b\[0m )10%\r(?:\1)99%", screen.raw)


@pytest.mark.parametrize("status", [130, 141], ids=["TERM", "| head"])
def test_stopping_exec_cancels_the_batch_and_its_queue_never_starts(cli, client, status):
    process = cli.start("exec", "--parallel", "1", ALL, "-c", TICKING)
    assert process.stdout.readline().endswith(b" | tick\n")
    process.terminate() if status == 130 else process.stdout.close()
    assert (process.wait(), statuses(client)) == (status, ["cancelled"] * 3)
    assert sum(bool(run.started_at) for run in client.call(ListRuns(batch="last"))) == 1


def test_ctrl_c_names_a_run_that_cannot_be_stopped(cli, client, engine, start_container):
    name = start_container(engine, images.NOSHELL, "--read-only")
    process = cli.start("exec", f"near/{name},near/fleet-1", "sleep", "600")
    until(lambda: [run.status for run in client.call(ListRuns(limit=2))] == ["running"] * 2)
    process.send_signal(signal.SIGINT)
    assert f"except in near/{name}" in only_line(process.communicate()[1])
    assert process.returncode == 125
    client.call(CancelRun(client.call(ListRuns(target=name))[0].id, abandon=True))


def test_a_hang_up_only_detaches(cli, client, terminal):
    screen = terminal("runwatch", "exec", "-y", ALL, "-c", TICKING)
    for target in TARGETS:
        screen.expect(f"{target:12} | tick")
    screen.hang_up()
    screen.process.wait()
    assert [(run.status, run.stopping) for run in client.call(ListRuns(batch="last"))] == [
        ("running", False)
    ] * 3


def test_a_batch_is_followed_through_a_restart_of_the_supervisor(cli, client, engine):
    text = "echo before; printf half; until rm /tmp/go 2>/dev/null; do sleep 0.05; done; echo way"
    process = cli.start("exec", "near/fleet-*", "-c", text)
    assert all(process.stdout.readline().endswith(b" | before\n") for _ in range(2))
    client.stop_supervisor()
    for name in ("fleet-1", "fleet-2"):
        engine.docker("exec", name, "touch", "/tmp/go")
    assert sorted(process.stdout.readlines()) == [b"near/fleet-1 | halfway\n", b"near/fleet-2 | halfway\n"]
    assert process.wait() == 0


def test_a_detached_batch_is_read_and_cancelled_even_with_broken_settings(cli, client, home):
    batch = cli.detach("hostname; sleep 600", target=ALL)
    until(lambda: all(run.stdout_bytes for run in client.call(ListRuns(batch=batch))))
    assert suggestions(cli, f"runwatch cancel --batch {batch[:6]}") == [batch]
    assert "is a batch, not a run; add --batch" in only_line(cli("wait", batch, status=125).stderr)
    assert f"● running in 3: {', '.join(TARGETS)}\n" in cli("show", "--batch", batch).stdout.decode()
    expected = [f"{target:12} | {target[-7:]}" for target in TARGETS]
    assert cli("logs", "--batch", batch).stdout.decode().splitlines() == expected
    (home / "config.toml").write_text("broken")
    assert [run["status"] for run in cli.json("cancel", "--batch", batch)] == ["cancelled"] * 3
    assert b"0 of 3 succeeded" in cli("wait", "--batch", batch, status=130).stderr
    events = map(json.loads, cli("logs", "-f", "--json", "--batch", batch).stdout.splitlines())
    assert sorted(each["target"] for each in events if each["stream"] == "stdout") == TARGETS


def test_watch_opens_the_dashboard_on_a_batch(cli, terminal):
    cli("exec", ALL, "-c", "hostname | tr a-z A-Z")
    screen = terminal("runwatch", "watch", "--batch", "last", columns=160)
    for number in "123":
        screen.expect(f"FLEET-{number}")
    screen.type("q")
    assert screen.finish() == 0


def test_a_terminal_for_the_command_merges_its_streams_and_the_record_says_so(cli):
    done = cli("exec", "-t", "fleet-3", "-c", "test -t 1 && echo out && echo err >&2")
    assert (done.stdout, done.stderr) == (b"out\r\nerr\r\n", b"")
    assert b"stderr is mixed into stdout" in cli("show", "last").stdout


def test_tail_prints_a_containers_own_output(cli):
    done = cli("tail", "pfleet-3", "--service", "api")
    assert (done.stdout, done.stderr) == (b"one\n\x1b[1mtwo\n", b"warn\n")
    [event] = map(json.loads, cli("tail", "--json", "-n", "1", "fleet-1").stdout.splitlines())
    assert list(event) == documented_keys("event")
    assert suggestions(cli, "runwatch tail pfleet-3 --service a")[0] == "api"


def test_the_habits_of_docker_and_kubectl_reach_a_container(cli, engine, start_container):
    assert cli("exec", "pfleet-1", "-c", "api", "--", "hostname").stdout == b"fleet-1\n"
    assert cli("exec", "--container=api", "pfleet-1", "hostname").stdout == b"fleet-1\n"
    assert cli("cp", "-c", "api", "pfleet-1:/etc/hostname", "-").stdout == b"fleet-1\n"
    assert b"one\n" in cli("tail", "-c", "api", "pfleet-1").stdout
    name = start_container(engine, command=("seq", "300"))
    engine.docker("wait", name)
    for count in ("5", "all"):
        printed = cli("tail", "--tail", count, f"near/{name}").stdout.decode()
        assert printed.split() == engine.docker("logs", "--tail", count, name).split()
    assert f"near/{name}" in cli("ps", "-aq", "near").stdout.decode().split()


def test_tail_says_when_its_default_leaves_lines_out(cli, engine, start_container):
    name = start_container(engine, command=("seq", "300"))
    engine.docker("wait", name)
    lines = [b"%d" % number for number in range(1, 301)]
    done = cli("tail", f"near/{name}")
    assert done.stdout.split() == lines[100:] and "--all" in only_line(done.stderr)
    for options, wanted in ((["--all"], lines), (["-n", "200"], lines[100:])):
        done = cli("tail", *options, f"near/{name}")
        assert (done.stdout.split(), done.stderr) == (wanted, b"")


@pytest.mark.parametrize("follow", [[], ["-f"]], ids=["read", "followed"])
def test_a_damaged_log_fails_the_logs_of_its_batch_after_the_others_are_printed(cli, home, follow):
    first, *others = cli.json("exec", ALL, "-c", "hostname")
    LogFiles.of(home / "logs", first["id"]).data.unlink()
    done = cli("logs", *follow, "--batch", "last", status=1)
    assert sorted(done.stdout.decode().split()[::3]) == sorted(run["target"] for run in others)
    assert f"the log of run {first['id']} (succeeded) is damaged" in done.stderr.decode()


def test_a_shell_exits_with_its_status(cli, terminal):
    screen = terminal("runwatch", "shell", "-u", "nobody", "-w", "/tmp", "fleet-3")
    screen.expect("$ ")
    screen.type("echo $(id -un):$PWD; exit 7\n")
    assert screen.finish() == 7
    screen.expect("nobody:/tmp")


def test_an_edited_host_keeps_the_rest_and_shows_what_changed(cli, remote):
    before = {"url": remote.ssh_url, "ssh_config": str(remote.ssh_config)}
    try:
        assert cli.json("host edit", "far", "--color", "Red", "--read-only")["endpoint"] == before
        assert re.search(rb"far +ssh +read-only +red ", cli("host", "ls").stdout)
        assert re.search(rb"far/fleet-3 +running, read-only", cli("ps", "far").stdout)
        assert "read-only" in only_line(cli("exec", ALL, "true", status=125).stderr)
        moved = cli.json("host edit", "far", "--url", f"{remote.ssh_url}{remote.docker_host[7:]}")
        assert (moved["endpoint"], moved["read_only"]) == (before | {"url": moved["url"]}, True)
    finally:
        host = cli.json("host edit", "far", "--color", "none", "--writable", "--url", remote.ssh_url)
    assert (host["color"], host["read_only"], host["endpoint"]) == (None, False, before)
