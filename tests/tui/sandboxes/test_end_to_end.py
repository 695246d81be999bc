"""The Sandboxes tab of the real dashboard, on the real supervisor and a real engine."""

from http.client import HTTPConnection

import pytest

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.previews import ListPreviews
from runwatch.core.model.runs import ListRuns, RunSpec, StartRun, Status
from runwatch.core.model.sandboxes import (
    CreateSandbox,
    ListSandboxes,
    ListSnapshots,
    RemoveSandbox,
    SandboxSpec,
)
from runwatch.tui.app import VIA, Dashboard
from tests.lab import images
from tests.tui.driving import burst, drive, eventually, fill, go_to, see, see_no, see_row


@pytest.fixture(autouse=True)
def docker(home, client, engine, monkeypatch):
    engine.docker("image", "inspect", images.BUSYBOX)  # which imports it
    monkeypatch.setenv("DOCKER_HOST", engine.docker_host)
    (home / "config.toml").write_text(f'[sandboxes]\nimage = "{images.BUSYBOX}"\n')
    yield
    for sandbox in client.call(ListSandboxes()).sandboxes:  # the next test would list what a failed one left
        client.call(RemoveSandbox(sandbox.id))


def fetch(url):
    connection = HTTPConnection(url.removeprefix("http://").rstrip("/"))
    try:
        connection.request("GET", "/")
        return connection.getresponse().read()
    finally:
        connection.close()


async def remove(pilot, name, *effects):
    await go_to(pilot, f"{name}  ")
    await pilot.press("d")
    await see(pilot, "Remove this sandbox?", *effects)
    await pilot.press("y")


def test_a_sandbox_is_created_served_from_extended_snapshotted_and_removed(home, client, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2")

    def sandboxes():
        return {sandbox.name: sandbox for sandbox in client.call(ListSandboxes()).sandboxes}

    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "No sandboxes", "n new")
        await pilot.press("n")
        await see(pilot, "◂ docker ▸", "Memory")
        await fill(
            pilot, name="site", ttl_ms="9d", memory_bytes="64MiB", network=True, secret_names="API_TOKEN"
        )
        burst(pilot, "enter")
        await eventually(pilot, lambda: pilot.app.focused.id == "ttl_ms", "the lifetime to be refused")
        await pilot.press("ctrl+u")
        burst(pilot, list("10m"), "enter")
        await see_row(pilot, "▌site", "● running", " 9:")
        await see(pilot, "✓ healthy", "64 MiB", "Network    public", "API_TOKEN")
        serve = "echo ${#API_TOKEN} >index.html; httpd -p 127.0.0.1:8000; echo up$((6*7)); sleep 999"
        burst(pilot, "x", list(serve), "enter")
        await see(pilot, "up42")
        await pilot.press("3")
        burst(pilot, "p", list("8000"), "enter")
        await see(pilot, "y copy URL")
        await pilot.press("y", "escape", "f")
        assert fetch(pilot.app.clipboard) == b"7\n"
        await see(pilot, "docker/site:/sandbox", "MODIFIED")
        await see_row(pilot, "▌index.html", "2 B")
        await pilot.press("q")
        burst(pilot, "e", list("2h"), "enter")
        await see(pilot, "site has 2h")
        assert sandboxes()["site"].time_left_ms > 7_200_000
        await pilot.press("S")
        await see(pilot, "Snapshots · 1")
        pilot.app.clear_notifications()  # they would cover the question
        await remove(pilot, "site", "This cancels 1 run.")
        await see(pilot, "No sandboxes")
        await see_no(pilot, "Previews")
        assert [run.status for run in client.call(ListRuns())] == [Status.CANCELLED]
        burst(pilot, "tab", "enter", list("again"), "enter")
        await see_row(pilot, "▌again", "● running")
        burst(pilot, "x", list("echo kept:$(cat index.html)"), "enter")
        await see(pilot, "kept:7")
        await pilot.press("3")
        await remove(pilot, "again")
        await see(pilot, "No sandboxes")
        await pilot.press("tab", "d", "y")
        await see_no(pilot, "Snapshots")

    drive(Dashboard(AsyncSupervisorClient(home, via=VIA)), flow)
    assert (sandboxes(), client.call(ListSnapshots()), client.call(ListPreviews())) == ({}, [], [])


@pytest.mark.slow
def test_a_run_keeps_its_sandbox_past_its_time_through_a_restart_of_the_supervisor(home, client):
    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "No sandboxes")
        list(client.stream(CreateSandbox(SandboxSpec(name="brief", ttl_ms=8000))))
        client.call(StartRun(RunSpec(target="docker/brief", command=("sleep", "999"))))
        await see_row(pilot, "▌brief", "● 1")
        client.stop_supervisor()
        await see_row(pilot, "▌brief", "kept by run")
        await pilot.press("1")
        await see_row(pilot, "  brief", "kept ●")
        await pilot.press("c", "y", "3")
        await see(pilot, "No sandboxes")

    drive(Dashboard(AsyncSupervisorClient(home, via=VIA)), flow, size=(140, 32))
