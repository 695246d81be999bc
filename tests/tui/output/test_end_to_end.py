"""Panes on the real supervisor."""

from runwatch.core.client import files
from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.hosts import AddHost, Endpoint
from runwatch.core.model.runs import CancelRun, RunSpec, StartRun, WaitRun
from runwatch.tui.app import VIA, Dashboard
from runwatch.tui.output.target_screen import TargetOutputScreen
from tests.tui.driving import burst, drive, restart_supervisor, see


def start(client, text, **spec):
    return client.call(StartRun(RunSpec(target="local/scratch", command=("sh", "-c", text), **spec)))


def watching(home, *runs):
    return Dashboard(AsyncSupervisorClient(home, via=VIA), watch=runs)


def test_an_error_in_a_long_log_is_found_copied_and_saved(home, client, tmp_path):
    run = start(client, r"seq 500000; printf '\033[31mfa\033[0mtal: %s\n' $((6*7)); seq 500000")
    numbers = "".join(f"{n}\n" for n in range(1, 500_001))

    async def flow(pilot):
        await see(pilot, "│  500000 ")
        burst(pilot, "slash", list("fatal"), "enter", "y")
        await see(pilot, "▶fatal: 42", "Copied 1 line")
        assert pilot.app.clipboard == "fatal: 42"
        burst(pilot, "S", "ctrl+u", list(str(tmp_path / "out")), "enter")
        await see(pilot, "Saved 6.8 MB")

    drive(watching(home, client.call(WaitRun(run.id))), flow)
    assert (tmp_path / "out").read_text() == f"{numbers}\x1b[31mfa\x1b[0mtal: 42\n{numbers}"


def test_a_filter_rides_through_a_restart_of_the_supervisor(home, client):
    script = "echo hit$((1)); echo miss; until [ -e go ]; do sleep 0.1; done; echo hit$((2)); sleep 600"
    run = start(client, script, timeout_ms=120_000)

    async def flow(pilot):
        await see(pilot, "hit1")
        burst(pilot, "ampersand", list("hit"), "enter")
        await see(pilot, " match")
        await restart_supervisor(pilot, client)
        files.write_file(client, "local/scratch", "go", b"")
        await see(pilot, "hit1", "hit2", "2 matches")

    drive(watching(home, run), flow)
    client.call(CancelRun(run.id))
    client.call(WaitRun(run.id))


def test_keys_answer_and_a_search_keeps_up_while_yes_prints(home, client):
    runs = [start(client, f"yes {word}", timeout_ms=60_000, max_bytes=50_000_000) for word in ("ay", "aye")]

    async def flow(pilot):
        await see(pilot, "│  ay ", "│  aye ")
        await pilot.click("OutputView")
        burst(pilot, "pageup", "slash", list("ay"), "enter")
        await see(pilot, "▶ay", " matches")

    drive(watching(home, *runs), flow)
    for run in runs:
        client.call(CancelRun(run.id))
        client.call(WaitRun(run.id))


def test_a_containers_own_output_is_filtered_live_and_across_a_restart(home, client, engine, start_container):
    name = start_container(engine)
    client.call(AddHost("lab", Endpoint(url=engine.docker_host)))

    def say(text):
        engine.docker("exec", name, "sh", "-c", f"echo {text} >/proc/1/fd/1")

    async def flow(pilot):
        say("miss")
        say("hit two")
        await pilot.app.push_screen(TargetOutputScreen(AsyncSupervisorClient(home, via=VIA), f"lab/{name}"))
        await see(pilot, "miss", "hit two")
        burst(pilot, "ampersand", list("hit"), "enter")
        await see(pilot, "1 match")
        client.stop_supervisor()
        say("hit three")
        await see(pilot, "Filter hit", "2 matches", "hit three")

    drive(watching(home), flow)
