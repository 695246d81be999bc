from datetime import timedelta

import pytest

from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.runs import CancelRun, Guarantee, ListRuns, RunOrder, RunSpec, StartRun, Status
from runwatch.tui.app import Dashboard
from runwatch.tui.messages import ShowRun
from runwatch.tui.output.grid import PaneGrid
from runwatch.tui.runs import feed
from runwatch.tui.runs.feed import FAILURES
from runwatch.tui.runs.list import RunList
from tests.tui.driving import (
    SMALL,
    WIDE,
    burst,
    drive,
    eventually,
    notifications,
    row_with,
    screen_text,
    see,
    see_no,
    see_row,
)
from tests.tui.stage import NOW

both_sizes = pytest.mark.parametrize("size", [WIDE, SMALL], ids=["wide", "small"])


def test_every_state_has_a_symbol_of_its_own(picture, stage):
    stage.end(stage.start("docker/api", "ended", ago=900), Status.SUCCEEDED, 0)
    stage.change(stage.start("docker/api", "waits", ago=6), status=Status.QUEUED, started_at=None)
    stage.change(stage.start("docker/api", "winds down", ago=5), stopping=True)
    stage.change(stage.start("prod/shop-db-1", "cut off", ago=400), connected=False)
    stage.change(stage.start("prod/shop-db-1", "silent", ago=600), last_output_at=NOW - timedelta(minutes=4))
    stage.write(stage.start("docker/api", "prints", ago=50, timeout_ms=60_000), "tick")

    async def flow(pilot):
        await see(pilot, "prints", "● 4  ○ 1")
        labels = {
            "ended": "✓ succeeded",
            "waits": "○ queued",
            "winds down": "◐ stopping",
            "cut off": "◌ disconnected",
            "silent": "◎ quiet 4m",
            "prints": "● running",
        }
        assert all(label in row_with(pilot, f" {command} ") for command, label in labels.items())
        assert "0:50 ━━━━━─ 1:00" in row_with(pilot, "prints")

    assert picture(stage, flow, SMALL)


@both_sizes
def test_two_keys_show_what_failed_overnight(picture, morning, size):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("f", "t")
        await see(pilot, "Runs · status:failed since:16h", "2 found", "AssertionError")
        assert morning.sent(ListRuns)[-1] == ListRuns(FAILURES, since=NOW - timedelta(hours=16), limit=201)
        assert "migrate" not in screen_text(pilot.app)

    assert picture(morning, flow, size)


def test_a_filter_is_typed_with_keys_that_would_otherwise_act(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        burst(pilot, "slash", list("pytest -x by:ci host:docker"))
        await see(pilot, "Runs · pytest -x by:ci host:docker", "1 found", "AssertionError", "enter keep")
        request = morning.sent(ListRuns)[-1]
        assert (request.text, request.principal, request.target) == ("pytest -x", "ci", "docker/*")

    assert picture(morning, flow, SMALL)


def test_keys_narrow_to_the_run_s_host_and_principal_and_sort(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        await pilot.press("h", "u", "o", "O")
        await see(pilot, "host:prod by:owner · shortest first", "2 found")
        assert morning.sent(ListRuns)[-1] == ListRuns(
            target="prod/*", principal="owner", order=RunOrder.LONGEST, reverse=True, limit=201
        )
        await pilot.press("escape")
        await see(pilot, "pytest -x", "▌● running")

    drive(Dashboard(morning), flow)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("status:broken", "there is no status 'broken'"),
        ("since:monday", "'monday' is not a duration"),
        ("nothing-like-it", "No run matches"),
        ("fault", "the disk failed"),
    ],
)
def test_a_filter_that_finds_nothing_says_why(morning, text, said):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        if text == "fault":
            morning.faults[ListRuns] = StorageFailed("the disk failed")
        burst(pilot, "slash", list(text), "enter")
        await see(pilot, said)
        await see_no(pilot, "r rerun")
        await pilot.press("escape")
        await see(pilot, "0041_orders")

    drive(Dashboard(morning), flow)


def test_a_filter_pages_and_failures_are_counted_past_the_first_page(stage):
    for n in range(450):
        stage.end(stage.start("docker/api", f"job {n}.", ago=5000 - n), Status.FAILED, 1)

    async def flow(pilot):
        await see(pilot, "450 failed")
        await pilot.press("f")
        await see(pilot, "200+ found")
        await eventually(pilot, lambda: burst(pilot, "end") or "job 0." in screen_text(pilot.app), "the end")
        await see(pilot, "450 found")

    drive(Dashboard(stage), flow)


def test_details_word_the_whole_record(picture, morning):
    run = morning.start("docker/api", "./import.sh", ago=20, max_bytes=5_000_000, secret_names=("TOKEN",))
    morning.write(run, "importing")
    morning.change(run, truncated=True, missing_guarantees=(Guarantee.RECOVERY,), env_names=("A", "TOKEN"))

    async def flow(pilot):
        await see(pilot, "import.sh", "offline")
        await pilot.press("i")
        await see(pilot, "Max bytes     5 MB", "Secrets       TOKEN", "reached its cap", "● running")
        morning.end(run, Status.FAILED, 4)
        await see(pilot, "Exit code     4", "./import.sh in docker/api")
        pilot.app.clear_notifications()
        await see_no(pilot, "./import.sh in docker/api")

    assert picture(morning, flow, SMALL)


def test_only_a_run_that_cannot_be_stopped_can_be_abandoned(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("A")
        assert "bandon" not in screen_text(pilot.app)
        morning.change(morning.migration, connected=False)
        await see(pilot, "◌ disconnected", "A abandon")
        await pilot.press("A")
        await see(pilot, "Abandon this run?", "in prod/shop-web-1")
        await pilot.press("y")
        await see(pilot, "▌! lost", "✗ 3")
        assert morning.sent(CancelRun) == [CancelRun(morning.migration, abandon=True)]

    assert picture(morning, flow, SMALL)


def test_pinned_runs_share_the_screen_and_keys_act_on_the_focused_pane(picture, morning):
    others = [morning.start("docker/api", f"worker {n}", ago=9 - n) for n in range(2)]

    async def flow(pilot):
        await see(pilot, "worker 1", "offline")
        await pilot.press("P")
        await see(pilot, "0041_orders")
        assert pilot.app.query_one(PaneGrid).pinned == [morning.migration, *others]
        await pilot.press("U")
        assert pilot.app.query_one(PaneGrid).pinned == []
        await pilot.press("p", "down", "p", "enter", "left_square_bracket", "c", "y")
        await see(pilot, "◐ stopping")
        assert morning.sent(CancelRun) == [CancelRun(others[1])]

    assert picture(morning, flow)


def test_a_run_that_ends_out_of_sight_is_told_of_and_one_in_sight_is_not(morning):
    hidden = morning.start("docker/api", "./backup.sh", ago=100)

    async def flow(pilot):
        await see(pilot, "0041_orders")
        morning.end(morning.migration, Status.SUCCEEDED, 0)
        morning.end(hidden, Status.FAILED, 9)
        await see(pilot, "./backup.sh in docker/api")
        assert notifications(pilot) == ["✗ exit 9: ./backup.sh in docker/api"]

    drive(Dashboard(morning), flow)


def test_a_batch_is_told_of_once_and_a_flood_of_endings_is_gathered(morning, monkeypatch):
    monkeypatch.setattr("runwatch.tui.runs.notifications.PAUSE_SECONDS", 0)
    batch = morning.start_batch([f"docker/web-{n}" for n in range(12)], RunSpec(target="", command=("df",)))
    flood = [morning.start("docker/api", "true", ago=100) for _ in range(20)]

    async def flow(pilot):
        await see(pilot, "33 running")
        for run in batch[1:]:
            morning.end(run, Status.SUCCEEDED, 0)
        await see(pilot, "22 running")
        assert notifications(pilot) == []
        morning.end(batch[0], Status.TIMED_OUT)
        await see(pilot, "df in 12 targets")
        assert notifications(pilot) == ["A batch ended: 1 failed, 11 succeeded: df in 12 targets"]
        for run in flood:
            morning.end(run, Status.FAILED, 1)
        await see(pilot, "20 runs ended: 20 failed")

    drive(Dashboard(morning), flow)


def test_a_rerun_leaves_a_filter_in_place(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        await pilot.press("f")
        await see(pilot, "2 found")
        await pilot.press("r", "y")
        await see(pilot, "2 running", "status:failed", "▌✗ exit 3")
        assert morning.sent(StartRun)[0].rerun_of == "r0000003"

    drive(Dashboard(morning), flow)


def test_an_old_run_is_shown_though_the_list_holds_all_that_it_may(stage, monkeypatch):
    monkeypatch.setattr(feed, "MAX_CACHED", feed.PAGE + 1)
    runs = [stage.start("docker/api", f"job {n}.", ago=5000 - n) for n in range(2 * feed.PAGE + 2)]
    for run in runs:
        stage.end(run, Status.SUCCEEDED, 0)

    async def flow(pilot):
        await see(pilot, f"job {len(runs) - 1}.")
        for run in runs[1 : feed.PAGE + 2]:
            stage.change(run)
        await eventually(pilot, lambda: pilot.app.query_one(RunList).count == len(runs) - 1, "a full list")
        pilot.app.screen.post_message(ShowRun(runs[0]))
        await see_row(pilot, "▌✓ succeeded", "job 0.")

    drive(Dashboard(stage), flow)
