import asyncio
from datetime import timedelta

import pytest
from msgspec.structs import replace

from runwatch.core.model.errors import HostFailed, InvalidInput, StorageFailed
from runwatch.core.model.files import ListFolder
from runwatch.core.model.hosts import HostState
from runwatch.core.model.runs import StartRun
from runwatch.core.model.sandboxes import (
    ExtendSandbox,
    GetSandbox,
    Health,
    ListSnapshots,
    RemoveSandbox,
    RemoveSnapshot,
    SandboxState,
    TakeSnapshot,
    WatchSandboxes,
)
from runwatch.tui import clock
from runwatch.tui.app import Dashboard
from tests.tui.driving import (
    SMALL,
    WIDE,
    burst,
    drive,
    eventually,
    go_to,
    offered,
    screen_text,
    see,
    see_no,
    see_row,
)
from tests.tui.stage import NOW
from tests.tui.targets.fleet import REFUSED, changed, host

CHANGES = {f"sandboxes.{name}" for name in ("launch", "shell", "expose", "extend", "snapshot", "remove")}


async def open_tab(pilot):
    await pilot.press("3")
    await see(pilot, "calm-orbit", "✓ healthy", "e extend")


@pytest.mark.parametrize("size", [SMALL, WIDE, (200, 60)], ids=["small", "wide", "huge"])
def test_each_sandbox_has_its_state_countdown_host_image_and_creator(picture, busy, size):
    busy.snapshot(busy.orbit, created_at=NOW - timedelta(hours=2), automatic=True, run_id="r0000001")
    busy.snapshot(busy.orbit)
    busy.expose("docker/calm-orbit", 8000)

    async def flow(pilot):
        await open_tab(pilot)
        await see_row(pilot, "▌calm-orbit", "● running", "41:07", "docker", "python:3.12", "owner")
        await see_row(pilot, "nightly-eval", "kept by run", "prod", "ci")
        await see_row(pilot, "quiet-fern", "3:20", "not isolated")
        await see(pilot, "41m, until 10:22", "1 CPU, 512 MiB", "Snapshots · 2", "http://127.0.0.1:41000")

    assert picture(busy.stage, flow, size)


def test_long_names_and_images_keep_their_ends_and_every_column(factory):
    factory.add(f"docker/{'evaluation-' * 5}17", image="registry.example.com/research/tools/[b]torch:2.4")

    async def flow(pilot):
        await pilot.press("3")
        await see_row(pilot, "▌…", "evaluation-17", "● running", "1:00:00", "docker", "[b]torch:2.4", "owner")

    drive(Dashboard(factory.stage), flow, SMALL)


def test_with_none_it_says_what_a_sandbox_is_and_what_to_press(picture, factory):
    factory.stage.listings.append(host("edge", state=HostState.DOWN, problem=REFUSED))

    async def flow(pilot):
        await see(pilot, "edge offline")
        assert not factory.stage.sent(WatchSandboxes)
        await pilot.press("3")
        await see(pilot, "No sandboxes", "Press n to create one.", "edge can't be reached", "n new")
        assert not offered(pilot) & CHANGES

    assert picture(factory.stage, flow, SMALL)


def test_the_countdown_follows_the_clock_with_no_word_from_the_supervisor(busy, monkeypatch):
    async def flow(pilot):
        await open_tab(pilot)
        monkeypatch.setattr(clock, "now", lambda: NOW + timedelta(minutes=40, seconds=25))
        await see_row(pilot, "▌calm-orbit", "0:42")
        await see_row(pilot, "quiet-fern", "expiring")
        await see(pilot, "42s, until 10:22")
        monkeypatch.setattr(clock, "now", lambda: NOW + timedelta(minutes=42))
        await see_row(pilot, "▌calm-orbit", "kept by run")
        await see(pilot, "none: it is kept until its runs")
        assert len(busy.stage.sent(WatchSandboxes)) == 1

    drive(Dashboard(busy.stage), flow)


def test_only_the_selected_sandbox_is_asked_for_its_health_and_only_if_it_runs(busy):
    sick, stopped = busy.add("docker/sick"), busy.add("docker/halted", state=SandboxState.STOPPED)

    async def flow(pilot):
        await open_tab(pilot)
        assert {request.sandbox for request in busy.stage.sent(GetSandbox)} == {busy.orbit.id}
        busy.stage.answers[GetSandbox] = lambda _: replace(sick, health=Health.UNHEALTHY, reason="no [b]fork")
        await pilot.press("end")
        await see(pilot, "State      ■ stopped")
        assert offered(pilot) & CHANGES == CHANGES  # it starts again at its next use
        await pilot.press("up")
        await see(pilot, "✗ unhealthy: no [b]fork")
        assert stopped.id not in {request.sandbox for request in busy.stage.sent(GetSandbox)}

    drive(Dashboard(busy.stage), flow)


def test_a_sandbox_offers_only_what_its_host_allows(busy):
    busy.snapshot(next(each for each in busy.sandboxes.values() if each.host == "vault"))

    async def flow(pilot):
        await open_tab(pilot)
        assert offered(pilot) >= CHANGES
        await go_to(pilot, "quiet-fern")
        assert CHANGES - offered(pilot) == {"sandboxes.snapshot"}
        await go_to(pilot, "audit-copy")
        await see(pilot, "vault is read-only", "Snapshots")
        assert offered(pilot) & {*CHANGES, "sandboxes.files"} == {"sandboxes.files"}
        await pilot.press("tab")
        assert {name for name in offered(pilot) if name.startswith("snapshots.")} == {"snapshots.copy"}
        for listing in list(busy.stage.listings):
            busy.stage.relist(changed(listing, read_only=True))
        await see_no(pilot, "n new")

    drive(Dashboard(busy.stage), flow)


def test_extending_says_how_far_it_can_go_and_keeps_a_refused_time(picture, busy):
    async def flow(pilot):
        await open_tab(pilot)
        burst(pilot, "e", "enter")
        await see_row(pilot, "▌calm-orbit", "1:41:07")
        await see(pilot, "calm-orbit has 1h41m, until 11:22.")
        pilot.app.clear_notifications()
        burst(pilot, "e", list("soon"))
        await see(pilot, "It has 1h41m left, and can have 22h more at most.")
        burst(pilot, "enter")
        await see(pilot, "'soon' is not a duration")
        busy.stage.faults[ExtendSandbox] = InvalidInput("that is past its limit; extend it by 22h at most")
        await pilot.press("ctrl+u")
        burst(pilot, list("30h"), "enter")
        await see(pilot, "✗ that is past its limit", "30h")
        assert [request.by_ms for request in busy.stage.sent(ExtendSandbox)] == [None, 30 * 3_600_000]

    assert picture(busy.stage, flow, SMALL)


def test_removing_asks_first_and_counts_the_runs_that_it_cancels(picture, busy):
    async def flow(pilot):
        await open_tab(pilot)
        await go_to(pilot, "quiet-fern")
        await pilot.press("d")
        await see(pilot, "Remove this sandbox?")
        assert "cancels" not in screen_text(pilot.app)
        await pilot.press("y")
        await see_no(pilot, "quiet-fern")
        await pilot.press("home")
        await see(pilot, "docker/calm-orbit", "✓ healthy")
        await pilot.press("d", "n", "d")
        await see(pilot, "This cancels 2 runs.", "but not its")
        assert len(busy.stage.sent(RemoveSandbox)) == 1

    assert picture(busy.stage, flow, SMALL)


def test_a_snapshot_shows_while_it_is_taken_and_is_removed_after_a_question(picture, busy):
    done = asyncio.Event()

    async def take(request):
        await done.wait()
        return busy.snapshot(busy.orbit)

    busy.stage.answers[TakeSnapshot] = take

    async def flow(pilot):
        await open_tab(pilot)
        await pilot.press("S", "S")
        await see_row(pilot, "▌calm-orbit", "◐ saving")
        done.set()
        await see(pilot, "Took snap-", "Snapshots · 1")
        assert len(busy.stage.sent(TakeSnapshot)) == 1
        await pilot.press("tab", "d", "y")
        await see_no(pilot, "Snapshots")
        await see(pilot, "S snapshot")
        await pilot.press("S")
        await see(pilot, "Snapshots · 1")
        pilot.app.clear_notifications()
        await pilot.press("tab", "y")
        assert pilot.app.clipboard in busy.snapshots
        pilot.app.clear_notifications()
        await pilot.press("d")
        await see(pilot, "Remove this snapshot?", "of calm-orbit at 09:41")
        assert len(busy.stage.sent(RemoveSnapshot)) == 1

    assert picture(busy.stage, flow)


def test_what_fails_says_why(busy):
    async def flow(pilot):
        busy.stage.faults[WatchSandboxes] = StorageFailed("the disk is full; free some space")
        busy.stage.faults[ListSnapshots] = HostFailed("the engine is busy; try again")
        await pilot.press("3", "f5")
        await see(pilot, "Sandboxes can't be listed", "the disk is full", "Snapshots can't be listed")
        busy.stage.faults = {TakeSnapshot: HostFailed("no [b]space; remove a snapshot")}
        await pilot.press("f5")
        await see(pilot, "S snapshot")
        await see_no(pilot, "can't be listed")
        await pilot.press("S")
        await see(pilot, "No snapshot of calm-orbit", "no [b]space")
        await see_row(pilot, "▌calm-orbit", "● running")

    drive(Dashboard(busy.stage), flow)


def test_a_filter_and_one_key_run_a_command_in_a_sandbox(busy):
    async def flow(pilot):
        await open_tab(pilot)
        burst(pilot, "slash", list("nothing"), "enter")
        await see(pilot, "No sandbox matches")
        burst(pilot, "escape", "slash", list("node"), "enter", "x", list("npm test"), "enter")
        await eventually(pilot, lambda: busy.stage.sent(StartRun), "the run")
        assert busy.stage.sent(StartRun)[0].spec.target == "prod/nightly-eval"
        await see(pilot, "following")
        await pilot.press("3")
        await see(pilot, "Sandboxes · 1 of 4")

    drive(Dashboard(busy.stage), flow)


@pytest.mark.parametrize("tab", "23")
def test_one_key_opens_the_files_of_the_selected_sandbox(busy, tab):
    busy.stage.faults[ListFolder] = HostFailed("the engine is busy; try again")

    async def flow(pilot):
        await pilot.press(tab)
        await go_to(pilot, "nightly-eval")
        await pilot.press("f")
        await see(pilot, "the engine is busy")
        assert busy.stage.sent(ListFolder)[0].location.target == "prod/nightly-eval"

    drive(Dashboard(busy.stage), flow)


def test_the_trees_of_targets_count_down_and_a_run_names_its_sandbox(picture, busy, monkeypatch):
    run = busy.stage.start("docker/calm-orbit", "pytest")
    busy.stage.change(run, sandbox=busy.orbit.id, snapshot="snap-0123456789ab")

    async def flow(pilot):
        await see_row(pilot, "  calm-orbit", "41m ●")
        await see_row(pilot, "nightly-eval", "kept")
        await pilot.press("i")
        await see_row(pilot, "Sandbox  ", busy.orbit.id)
        await see_row(pilot, "Snapshot", "snap-0123456789ab")
        await pilot.press("escape", "2")
        await go_to(pilot, "calm-orbit 41m")
        monkeypatch.setattr(clock, "now", lambda: NOW + timedelta(minutes=1))
        await see(pilot, "calm-orbit 40m", "40m, until 10:22")
        await pilot.press("1")
        await see_row(pilot, "  calm-orbit", "40m ●")
        await see(pilot, "quiet 1m")

    assert picture(busy.stage, flow)


def test_tab_goes_to_the_next_list_before_the_details_beside_them(busy):
    busy.snapshot(next(iter(busy.sandboxes.values())))

    async def flow(pilot):
        await open_tab(pilot)
        await see(pilot, "Snapshots")
        await pilot.press("tab")
        assert "snapshots.copy" in offered(pilot)

    drive(Dashboard(busy.stage), flow, size=(200, 60))
