import asyncio

import pytest
from msgspec.structs import replace

from runwatch.core.model.errors import Conflict, NotFound
from runwatch.core.model.hosts import HostState
from runwatch.core.model.options import options_of
from runwatch.core.model.sandboxes import (
    CreateSandbox,
    Network,
    PullProgress,
    RemoveSandbox,
    SandboxSpec,
    Volume,
)
from runwatch.core.model.settings import SandboxSettings
from runwatch.tui.app import Dashboard
from tests.tui.driving import (
    SMALL,
    burst,
    drive,
    eventually,
    fill,
    offered,
    place_of,
    screen_text,
    see,
    see_no,
    see_row,
)
from tests.tui.targets.fleet import changed

MISSING = NotFound("there is no image 'pyhton'; check its name", field="image")


async def open_form(pilot):
    await pilot.press("3")
    await see(pilot, "n new")
    await pilot.press("n")
    await see(pilot, "Create a sandbox", "Lifetime")


def specs(factory):
    return [request.spec for request in factory.stage.sent(CreateSandbox)]


def test_two_keys_create_a_sandbox_and_the_next_runs_in_it(busy):
    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "n new")
        burst(pilot, "n", "enter")
        await see_row(pilot, "▌brisk-comet", "● running", "1:00:00")
        await pilot.press("x")
        await see_row(pilot, "Target", "docker/brisk-comet")
        assert specs(busy) == [SandboxSpec(host="docker")]

    drive(Dashboard(busy.stage), flow)


def test_every_option_fits_a_small_terminal_and_reaches_the_request(picture, factory, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2")
    factory.stage.faults[CreateSandbox] = Conflict("docker/eval is in use; choose another name", field="name")

    async def flow(pilot):
        await open_form(pilot)
        await fill(pilot, name="eval", image="node:22", ttl_ms="90m", cpus="1.5", memory_bytes="2GiB")
        await fill(pilot, network=True, volumes="cache:/cache '/srv/a b:/data:ro'", env="A=1 B='x y'")
        await fill(pilot, secret_names="API_TOKEN")
        burst(pilot, "enter")
        await see(pilot, "✗ docker/eval is in use", "API_TOKEN")
        assert pilot.app.focused.id == "name"
        assert all(pilot.app.screen.query(f"#{name}") for name in options_of(SandboxSpec))
        [request] = factory.stage.sent(CreateSandbox)
        assert request.launch.secrets == {"API_TOKEN": "hunter2"}
        assert request.spec == SandboxSpec(
            name="eval",
            host="docker",
            image="node:22",
            ttl_ms=5_400_000,
            cpus=1.5,
            memory_bytes=2 << 30,
            network=Network.PUBLIC,
            volumes=(Volume("cache", "/cache"), Volume("/srv/a b", "/data", read_only=True)),
            env={"A": "1", "B": "x y"},
            secret_names=("API_TOKEN",),
        )

    assert picture(factory.stage, flow, SMALL)


def test_a_host_is_offered_and_sent_only_what_it_can_honour(picture, factory):
    async def flow(pilot):
        await open_form(pilot)
        await fill(pilot, image="node:22", cpus="2", network=True, host="")
        await pilot.press("left")
        await see(pilot, "◂ local ▸", "not isolated", "1 of 3")
        assert [field.id for field in pilot.app.screen.focus_chain] == [
            "name",
            "host",
            "ttl_ms",
            "env",
            "secret_names",
        ]
        await pilot.click(offset=place_of(pilot, "▸"))
        await see(pilot, "◂ docker ▸", "node:22", "◂ public ▸")
        factory.stage.faults[CreateSandbox] = Conflict("local has too many sandboxes; remove one")
        burst(pilot, "left", "enter")
        await see(pilot, "✗ local has too many")
        assert specs(factory) == [SandboxSpec(host="local")]

    assert picture(factory.stage, flow, SMALL)


@pytest.mark.parametrize(
    ("setting", "docker", "expected"),
    [
        ("prod", HostState.UP, "prod"),
        (None, HostState.DOWN, "docker"),
        (None, HostState.ABSENT, "choose one"),
        ("vault", HostState.UP, "docker"),
    ],
)
def test_the_form_starts_on_the_default_host_unless_that_is_read_only(factory, setting, docker, expected):
    factory.settings = replace(factory.settings, sandboxes=SandboxSettings(host=setting))
    factory.stage.relist(changed(factory.stage.listings[1], state=docker))

    async def flow(pilot):
        await open_form(pilot)
        await see(pilot, f"◂ {expected} ▸")

    drive(Dashboard(factory.stage), flow)


def test_a_flavor_takes_the_place_of_cpus_and_memory(factory):
    async def flow(pilot):
        await open_form(pilot)
        await fill(pilot, cpus="3", flavor=True)
        await see(pilot, "◂ small ▸  1 CPU, 512 MiB")
        await see_no(pilot, "Memory")
        await pilot.press("enter")
        await see(pilot, "small: ")
        assert specs(factory) == [SandboxSpec(host="docker", flavor="small")]

    drive(Dashboard(factory.stage), flow)


def test_a_snapshot_opens_the_form_on_itself_and_its_host(picture, factory):
    snapshot = factory.snapshot(factory.add("prod/trained"))

    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "Snapshots · 1", "✓ healthy")
        burst(pilot, "tab", "enter", list("again"), "enter")
        await see_row(pilot, "▌again", "prod", "● running")
        await see(pilot, "prod/again", "✓ healthy")
        assert specs(factory) == [SandboxSpec(name="again", host="prod", snapshot=snapshot.id)]
        await pilot.press("tab", "enter")
        await see(pilot, f"◂ {snapshot.id} ▸  trained at 09:41")
        assert "image" not in [field.id for field in pilot.app.screen.focus_chain]

    assert picture(factory.stage, flow, SMALL)


def test_closing_keeps_what_is_typed_and_one_key_empties_it(factory):
    async def flow(pilot):
        await open_form(pilot)
        burst(pilot, list("[/bold]"), "tab", "right", "tab", "tab", list("later"), "enter")
        await see(pilot, "'later' is not a duration")
        assert pilot.app.focused.id == "ttl_ms"
        await pilot.press("escape", "n")
        await see(pilot, "[/bold]", "◂ prod ▸", "later")
        await pilot.press("ctrl+l", "enter")
        await see(pilot, "▌brisk-comet")
        assert specs(factory) == [SandboxSpec(host="prod")]

    drive(Dashboard(factory.stage), flow)


async def start_pull(pilot, factory, image):
    factory.cues = asyncio.Queue()
    await open_form(pilot)
    await fill(pilot, name="big", image=image)
    burst(pilot, "enter")
    factory.cues.put_nowait(PullProgress(image, 0, 0))
    await see(pilot, "Creating…")


def test_a_pull_has_a_bar_and_leaves_the_dashboard_free(picture, busy, no_hold):
    async def flow(pilot):
        await start_pull(pilot, busy, "pytorch:2")
        busy.cues.put_nowait(PullProgress("pytorch:2", 100_000_000, 1_000_000_000))
        await see_row(pilot, "▌big", "↓ pulling", "10%")
        await pilot.press("1")
        busy.cues.put_nowait(PullProgress("pytorch:2", 1_600_000_000, 3_200_000_000))
        await see(pilot, "Press x to run")
        await pilot.press("3")
        await see(pilot, "━━━───  50%", "1.6 GB of 3.2 GB", "c cancel")
        assert "sandboxes.launch" not in offered(pilot)

    assert picture(busy.stage, flow, SMALL)


def test_a_sandbox_that_becomes_ready_out_of_sight_says_so(factory, no_hold):
    async def flow(pilot):
        await start_pull(pilot, factory, "pytorch:2")
        await pilot.press("escape", "1")
        factory.cues.put_nowait(None)
        await see(pilot, "docker/big is ready.")

    drive(Dashboard(factory.stage), flow)


def test_a_pull_is_called_off_with_no_complaint_and_its_form_is_kept(picture, factory, no_hold):
    async def flow(pilot):
        await start_pull(pilot, factory, "pytorch:2")
        await pilot.press("escape", "c")
        await see(pilot, "Cancel this sandbox?")
        await pilot.press("y")
        await see(pilot, "No sandboxes")
        await pilot.press("n")
        await see(pilot, "Create a sandbox", "pytorch:2")
        assert len(factory.stage.sent(RemoveSandbox)) == 1
        assert "removed while" not in screen_text(pilot.app)
        await pilot.press("enter")
        factory.cues.put_nowait(PullProgress("pytorch:2", 100_000_000, 1_000_000_000))
        await see(pilot, "c cancel")
        await pilot.press("c")
        await see(pilot, "Cancel this sandbox?")

    assert picture(factory.stage, flow, SMALL)


@pytest.mark.parametrize("closed", [False, True], ids=["form open", "form closed"])
def test_a_missing_image_is_said_at_its_field(factory, closed, no_hold):
    async def flow(pilot):
        await start_pull(pilot, factory, "pyhton")
        if closed:
            await pilot.press("escape")
        factory.cues.put_nowait(MISSING)
        if closed:
            await see(pilot, "The sandbox was not created", "No sandboxes")
            await pilot.press("n")
        await see(pilot, "✗ there is no image 'pyhton'", "big")
        await eventually(pilot, lambda: pilot.app.focused.id == "image", "the image to have the focus")
        factory.cues = None
        await pilot.press("ctrl+u")
        burst(pilot, list("python"), "enter")
        await see_row(pilot, "▌big", "● running", "  python ")

    drive(Dashboard(factory.stage), flow)
