"""The real dashboard, on the real supervisor."""

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.requests.audit import ListAudit
from runwatch.core.model.requests.hosts import AddHost
from runwatch.core.model.requests.runs import GetRun, GetSpec, ListRuns, StartRun, WaitRun
from runwatch.core.model.runs import RunSpec, Status
from runwatch.tui.app import VIA, Dashboard
from runwatch.tui.output.view import OutputView
from tests.tui.driving import drive, eventually, launch, row_with, see, see_no


def dashboard(home):
    return Dashboard(AsyncClient(home, via=VIA))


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
        await pilot.press("2")
        await see(pilot, "run.end", "run.start")
        assert "failed" in row_with(pilot, "run.end")
        assert {"owner", "dashboard", f"prod/{name}"} <= set(row_with(pilot, "run.start").split())

    drive(dashboard(home), launch_and_quit)
    [run] = client.call(ListRuns())
    assert run.status is Status.RUNNING
    remote.docker("exec", name, "touch", "/tmp/go")
    client.call(WaitRun(run.id))
    drive(dashboard(home), come_back)


def test_a_run_times_out_and_its_rerun_has_the_same_spec(home, client):
    async def flow(pilot):
        await see(pilot, "scratch")
        await launch(pilot, "echo before-$A; sleep 60", environment="A=1", timeout="1s")
        await see(pilot, "before-1", "◷ timed out after")
        await pilot.press("r", "y")
        await see(pilot, "2 failed")

    drive(dashboard(home), flow)
    again, first = client.call(ListRuns())
    assert client.call(GetSpec(again.id)) == client.call(GetSpec(first.id))


def test_keys_answer_while_yes_prints_and_one_cancels_it(home, client):
    run = start(client, "yes", timeout_ms=60_000)

    async def flow(pilot):
        view = pilot.app.query_one(OutputView)
        await eventually(pilot, lambda: view.count > 100_000, "much output")
        await pilot.press("enter", "pageup")
        await see(pilot, "yes · paused", "│  y  ")
        assert len(view.window.lines) < 100
        await pilot.press("c", "y")
        await see(pilot, "■ cancelled after")

    drive(dashboard(home), flow)
    assert client.call(GetRun(run)).status is Status.CANCELLED
    assert [entry.via for entry in client.call(ListAudit(action="run.cancel"))] == ["dashboard"]


def test_a_screen_full_of_very_long_lines_is_drawn_to_its_last(home, client):
    client.call(WaitRun(start(client, 'for n in $(seq 100); do printf "line-$n-%070000d\\n" 0; done')))

    async def flow(pilot):
        await see(pilot, "line-100-", "omitted")
        await pilot.press("enter", "pageup")
        await see(pilot, "line-20-", "line-50-")

    drive(dashboard(home), flow, size=(120, 70))


def test_an_unknown_target_is_refused_in_the_form(home, client):
    async def flow(pilot):
        await see(pilot, "scratch")
        await launch(pilot, "echo kept", target="local/nowhere")
        await see(pilot, "✗ ", "echo kept", "local/nowhere")
        await see_no(pilot, "Starting…")

    drive(dashboard(home), flow)
    assert client.call(ListRuns()) == []


def test_the_dashboard_rides_through_a_restart_of_the_supervisor(home, client):
    start(client, "echo one$((1)); sleep 1; echo two$((2))")

    async def flow(pilot):
        await see(pilot, "one1")
        client.stop_supervisor()
        await see(pilot, "one1", "two2", "✓ succeeded after")

    drive(dashboard(home), flow)
