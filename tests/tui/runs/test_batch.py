from fnmatch import fnmatchcase

import pytest

from runwatch.core.model.batches import (
    BatchSummary,
    CancelBatch,
    MatchTargets,
    RerunFailed,
    ResultGroup,
    StartBatch,
    SummarizeBatch,
)
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.runs import RunSpec, Status
from runwatch.tui.app import Dashboard
from runwatch.tui.output.grid import PaneGrid
from tests.tui.driving import SMALL, WIDE, burst, drive, notifications, screen_text, see
from tests.tui.stage import listing

CHECK = RunSpec(target="", command=("sh", "-c", "check-disk"))


@pytest.fixture
def fleet(stage):
    stage.listings = [listing(host, "ssh", "web-1", "web-2", "web-3", "db") for host in ("eu", "prod", "us")]
    stage.targets = [target for item in stage.listings for target in item.targets]

    def members(batch):
        return [run for run in stage.runs.values() if run.batch == batch]

    def summarize(request):
        groups = {}
        for run in sorted(members(request.batch), key=lambda run: run.status):
            groups.setdefault((run.status, *(line.text for line in stage.logs[run.id])), []).append(run)
        return BatchSummary(request.batch, [ResultGroup(runs, list(key[1:])) for key, runs in groups.items()])

    def start(targets, spec):
        return [stage.runs[run] for run in stage.start_batch(targets, spec)]

    stage.answers |= {
        MatchTargets: lambda request: [
            each for each in stage.targets if fnmatchcase(each.name, request.pattern)
        ],
        StartBatch: lambda request: start(request.targets, request.spec),
        RerunFailed: lambda request: start(
            [run.target for run in members(request.batch) if run.exit_code], CHECK
        ),
        CancelBatch: lambda request: members(request.batch),
        SummarizeBatch: summarize,
    }
    return stage


def finish(stage, runs):
    for run in runs:
        full = stage.runs[run].target in ("eu/db", "us/db")
        stage.write(run, "\x1b[31m/data is 97% full\x1b[0m [/bold]" if full else "ok")
        stage.end(run, Status.FAILED if full else Status.SUCCEEDED, 2 * full)


@pytest.fixture
def batch(fleet):
    return fleet.start_batch([target.target for target in fleet.targets], CHECK)


def test_a_glob_names_its_targets_before_anything_starts(picture, fleet):
    async def flow(pilot):
        await see(pilot, "No runs yet")
        burst(pilot, "x", list("web-*"), "enter", list("check-disk"), "tab", list("4"))
        await see(pilot, "9 targets: eu/web-1")
        burst(pilot, "enter")
        await see(pilot, "Run in 9 targets?", "4 at a time.", "prod  web-1, web-2, web-3")
        assert not fleet.sent(StartBatch)

    assert picture(fleet, flow, SMALL)


def test_a_no_goes_back_to_the_form_and_a_yes_to_the_summary(fleet):
    async def flow(pilot):
        await see(pilot, "No runs yet")
        burst(pilot, "x", list("d*"), "enter", list("check-disk"), "enter", "n")
        await see(pilot, "3 targets: eu/db", "esc close")
        burst(pilot, "tab", list("2"), "enter", "y")
        await see(pilot, "0 of 3 ended")
        [request] = fleet.sent(StartBatch)
        assert (request.targets, request.parallel) == (("eu/db", "prod/db", "us/db"), 2)

    drive(Dashboard(fleet), flow)


@pytest.mark.parametrize("size", [WIDE, SMALL], ids=["wide", "small"])
def test_the_summary_groups_results_as_they_come(picture, fleet, batch, size):
    async def flow(pilot):
        await see(pilot, "b batch")
        await pilot.press("b")
        await see(pilot, "0 of 12 ended")
        finish(fleet, batch[1:])
        await see(pilot, "11 of 12 ended", "✗ exit 2  2 runs, the same output", "│ /data is 97% full [/bold]")
        assert notifications(pilot) == []

    assert picture(fleet, flow, size)


def test_only_the_failures_run_again_and_the_summary_follows_them(fleet, batch):
    finish(fleet, batch)

    async def flow(pilot):
        await see(pilot, "b batch")
        await pilot.press("b")
        await see(pilot, "r rerun failures")
        await pilot.press("r")
        await see(pilot, "Run again in 2 targets?", "eu  db", "us  db")
        await pilot.press("y")
        await see(pilot, "0 of 2 ended", "the failures of batch b0000001")
        await pilot.press("escape", "b")
        await see(pilot, "Batch b0000013")

    drive(Dashboard(fleet), flow)


def test_cancel_names_the_runs_that_have_not_ended(fleet, batch):
    finish(fleet, batch[2:])

    async def flow(pilot):
        await see(pilot, "b batch")
        await pilot.press("b")
        await see(pilot, "c cancel", "10 of 12")
        await pilot.press("c")
        await see(pilot, "Cancel 2 runs?", "eu  web-1, web-2")
        assert not fleet.sent(CancelBatch)
        await pilot.press("y")
        assert fleet.sent(CancelBatch) == [CancelBatch("b0000001")]

    drive(Dashboard(fleet), flow)


def test_a_run_is_opened_from_the_summary_and_runs_are_pinned_failures_first(fleet, batch):
    finish(fleet, batch)
    failures = [batch[3], batch[11]]

    async def summary(pilot, *keys):
        await pilot.press("b")
        await see(pilot, "12 of 12")
        await pilot.press(*keys)

    async def flow(pilot):
        await see(pilot, "b batch")
        grid = pilot.app.query_one(PaneGrid)
        await summary(pilot, "down", "enter")
        assert grid.focused_run.id == failures[0]
        await summary(pilot, "p")
        assert (grid.pinned[:2], len(grid.pinned)) == (failures, 9)
        await summary(pilot, "P")
        assert grid.pinned == failures

    drive(Dashboard(fleet), flow)


def test_a_summary_that_cannot_be_read_says_why(fleet, batch):
    fleet.faults[SummarizeBatch] = StorageFailed("the disk failed")

    async def flow(pilot):
        await see(pilot, "b batch")
        await pilot.press("b", "r", "c", "p", "enter")
        await see(pilot, "The batch can't be read", "the disk failed")

    drive(Dashboard(fleet), flow)


def test_the_question_says_why_it_has_fewer_targets_than_were_named(fleet):
    fleet.answers[MatchTargets] = lambda request: fleet.targets[:2]

    async def flow(pilot):
        await see(pilot, "No runs yet")
        burst(pilot, "x", list("eu/web-1,eu/web-2,us/web-1"), "enter", list("check-disk"), "enter")
        await see(pilot, "Run in 2 targets?", "Some of the 3 names mean the same container")

    drive(Dashboard(fleet), flow)


def test_those_that_run_are_listed_above_the_queue(fleet):
    _, *queued = fleet.start_batch([each.target for each in fleet.targets], CHECK)
    for run in queued:
        fleet.change(run, status=Status.QUEUED, started_at=None)

    async def flow(pilot):
        await see(pilot, "b batch")
        burst(pilot, "b")
        await see(pilot, "● running  1 run", "○ queued  11 runs")
        text = screen_text(pilot.app)
        assert text.index("● running  1 run") < text.index("○ queued  11 runs")

    drive(Dashboard(fleet), flow)
