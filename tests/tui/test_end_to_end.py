"""The real dashboard, on the real supervisor."""

import secrets
from unittest.mock import AsyncMock

from runwatch.core.client import files
from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.hosts import AddHost, Endpoint
from runwatch.core.model.runs import GetRun, GetSpec, ListRuns, RunSpec, StartRun, Status, WaitRun
from runwatch.core.model.settings import ListSaved
from runwatch.tui.app import VIA, Dashboard
from runwatch.tui.runs import feed
from tests.traces import files_with
from tests.tui.driving import (
    burst,
    drive,
    eventually,
    fill,
    launch,
    restart_supervisor,
    row_with,
    screen_text,
    see,
    see_no,
)


def dashboard(home):
    return Dashboard(AsyncSupervisorClient(home, via=VIA))


def start(client, text, **spec):
    return client.call(StartRun(RunSpec(target="local/scratch", command=("sh", "-c", text), **spec))).id


def test_a_run_over_ssh_outlives_the_dashboard_that_launched_it(home, client, remote, start_container):
    name = start_container(remote)
    client.call(AddHost("prod", Endpoint(url=remote.ssh_url, ssh_config=str(remote.ssh_config))))
    script = (
        'echo "first:$(id -un):$PWD:$A"; until [ -e /tmp/go ]; do sleep 0.1; done; echo $((6*7))! >&2; exit 3'
    )

    async def launch_and_quit(pilot):
        await see(pilot, name, "No runs yet")
        await launch(pilot, script, target=f"prod/{name}", user="nobody", directory="/etc", environment="A=b")
        await see(pilot, "first:nobody:/etc:b", "● running", "following")
        await pilot.press("q")

    async def come_back(pilot):
        await see(pilot, "first:nobody:/etc:b", "▎ 42!", "✗ exit 3 after")
        await pilot.press("4")
        await see(pilot, "run.end", "run.start")
        assert "failed" in row_with(pilot, "run.end")

    drive(dashboard(home), launch_and_quit)
    [run] = client.call(ListRuns())
    assert run.status is Status.RUNNING
    remote.docker("exec", name, "touch", "/tmp/go")
    client.call(WaitRun(run.id))
    drive(dashboard(home), come_back)


def test_a_run_times_out_and_its_rerun_has_the_same_spec(home, client):
    async def flow(pilot):
        await see(pilot, "scratch")
        await launch(pilot, "echo before-$A; sleep 60", target="scratch", environment="A=1", timeout="1s")
        await see(pilot, "before-1", "◷ timed out after")
        await pilot.press("r", "y")
        await see(pilot, "2 failed")

    drive(dashboard(home), flow)
    again, first = client.call(ListRuns())
    assert client.call(GetSpec(again.id)) == client.call(GetSpec(first.id))


def test_keys_answer_while_yes_prints_and_one_cancels_it(home, client):
    run = start(client, "yes", timeout_ms=60_000)

    async def flow(pilot):
        await eventually(pilot, lambda: client.call(GetRun(run)).stdout_bytes > 200_000, "much output")
        await see(pilot, "yes · following", "│  y  ")
        await pilot.press("enter", "pageup")
        await see(pilot, "yes · paused")
        await pilot.press("c", "y")
        await see(pilot, "■ cancelled after")

    drive(dashboard(home), flow)
    assert client.call(GetRun(run)).status is Status.CANCELLED
    assert [entry.via for entry in client.call(ListAudit(action="run.cancel"))] == ["dashboard"]


def test_a_filter_reaches_past_the_first_page_and_stays_live(home, client, monkeypatch):
    monkeypatch.setattr(feed, "PAGE", 2)
    monkeypatch.setattr(feed.RunFeed, "load_older", AsyncMock())  # or so short a list fetches more by itself
    for text in ("sleep 0.3; exit 7 # Needle", "exit 8", "true # needle", "true", "true"):
        client.call(WaitRun(start(client, text)))

    async def flow(pilot):
        await see(pilot, "✓ succeeded after")
        assert "exit 7" not in screen_text(pilot.app)
        burst(pilot, "slash", list("needle host:local by:owner"), "enter", "f", "t")
        await see(pilot, "status:failed since:16h", "1 found", "▌✗ exit 7")
        start(client, "exit 9 # needle")
        await see(pilot, "2 found", "✗ exit 9", "▌✗ exit 7")
        await pilot.press("o", "O")
        needles = [run for run in client.call(ListRuns()) if run.exit_code in (7, 9)]
        shortest = min(needles, key=lambda run: run.duration_ms)
        await see(pilot, "shortest first", f"▌✗ exit {shortest.exit_code}")

    drive(dashboard(home), flow)


def test_a_batch_on_two_hosts_is_summed_up_and_only_its_failures_run_again(
    home, client, engine, remote, start_container
):
    client.call(AddHost("near", Endpoint(url=engine.docker_host)))
    client.call(AddHost("far", Endpoint(url=remote.ssh_url, ssh_config=str(remote.ssh_config))))
    prefix = f"fleet-{secrets.token_hex(3)}"
    for number, lab in enumerate((engine, engine, remote, remote)):
        start_container(lab, name=f"{prefix}-{number}")
    remote.docker("exec", f"{prefix}-3", "touch", "/tmp/full")

    async def flow(pilot):
        await see(pilot, f"{prefix}-3")
        script = "if [ -e /tmp/full ]; then rm /tmp/full; echo disk-$((99))%; exit 2; fi; echo fine"
        burst(pilot, "x", list(f"{prefix}-*"), "enter", list(script), "tab", list("2"), "enter")
        await see(pilot, "Run in 4 targets?", "2 at a time", f"{prefix}-2, {prefix}-3")
        assert client.call(ListRuns()) == []
        await pilot.press("y")
        await see(pilot, "4 of 4 ended", "│ disk-99%", "3 runs, the same output")
        await pilot.press("r", "y")
        await see(pilot, "1 of 1 ended", "1 succeeded")

    drive(dashboard(home), flow)
    again, *first = client.call(ListRuns())
    assert (again.target, len(first)) == (f"far/{prefix}-3", 4)


def test_stdin_an_env_file_and_a_secret_reach_the_command(home, client, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "a-value-to-hide")
    (home / "app.env").write_bytes(b"\xef\xbb\xbfexport FROM_FILE='x y'\r\n")
    (home / "input").write_bytes(b"z" * 3_000_000)

    async def flow(pilot):
        await see(pilot, "scratch")
        burst(
            pilot, "x", list("scratch"), "enter", list('echo "$(wc -c):$FROM_FILE:${#API_TOKEN}"'), "ctrl+o"
        )
        await see(pilot, "Stdin file")
        await fill(
            pilot, env_file=str(home / "app.env"), secret_names="API_TOKEN", stdin_file=str(home / "input")
        )
        burst(pilot, "enter")
        await see(pilot, "3000000:x y:15", "✓ succeeded after")
        await pilot.press("r", "y")
        await see(pilot, "It read stdin, which is not kept")
        burst(pilot, list("abc"), "enter")
        await see(pilot, "4:x y:15")

    drive(dashboard(home), flow)


def test_a_saved_command_is_there_the_next_time_until_it_is_removed(home, client):
    async def save(pilot):
        await see(pilot, "scratch")
        burst(pilot, "x", list("scratch"), "enter", list("echo $((6*7))!"), "ctrl+s", list("answer"), "enter")
        await see(pilot, "Saved as answer")

    async def use(pilot):
        await see(pilot, "scratch")
        burst(pilot, "x", "ctrl+r", list("answ"), "enter", "enter")
        await see(pilot, "42!")
        burst(pilot, "x", "ctrl+r", "ctrl+x")
        await see(pilot, "Remove answer?", "in local/scratch")
        await pilot.press("y")
        await see_no(pilot, "answer")

    drive(dashboard(home), save)
    assert [saved.name for saved in client.call(ListSaved())] == ["answer"]
    drive(dashboard(home), use)
    assert client.call(ListSaved()) == []


def test_an_unknown_target_is_refused_in_the_form(home, client):
    async def flow(pilot):
        await see(pilot, "scratch")
        await launch(pilot, "echo kept", target="local/nowhere")
        await see(pilot, "✗ ", "echo kept", "local/nowhere")
        await see_no(pilot, "Starting…")

    drive(dashboard(home), flow)
    assert client.call(ListRuns()) == []


def test_the_dashboard_rides_through_a_restart_of_the_supervisor(home, client):
    script = "echo one$((1)); until [ -e go ]; do sleep 0.1; done; echo two$((2))"
    start(client, script, timeout_ms=120_000)

    async def flow(pilot):
        await see(pilot, "one1")
        await restart_supervisor(pilot, client)
        files.write_file(client, "local/scratch", "go", b"")
        await see(pilot, "one1", "two2", "✓ succeeded after")

    drive(dashboard(home), flow)


def test_forgetting_a_run_takes_its_output_and_lowers_what_the_logs_take(home, client):
    client.call(WaitRun(start(client, "echo small")))
    client.call(WaitRun(start(client, "seq 200000; echo $PW", env={"PW": "hunter2"})))

    async def flow(pilot):
        await see(pilot, "hunter2", "logs 1.3 MB · ")
        await pilot.press("D")
        await see(pilot, "Forget this run?")
        await pilot.press("y")
        await see(pilot, "This run's log was pruned.", "logs 1")
        await see_no(pilot, "hunter2")
        await see_no(pilot, "logs 1.3 MB")

    drive(dashboard(home), flow)
    assert files_with(home, "hunter2") == []
