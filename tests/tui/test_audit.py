import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import InvalidInput, StorageFailed
from runwatch.tui import audit
from runwatch.tui.audit import PAGE_SIZE, AuditTab, AuditTable, parse_query
from tests.tui.driving import (
    SMALL,
    VERY_WIDE,
    burst,
    cursor_row,
    drive,
    eventually,
    go_to,
    offered,
    place_of,
    screen_text,
    see,
    see_no,
    see_row,
)
from tests.tui.stage import NOW
from tests.tui.targets.frame import Alone

SCRIPT = 'set -e\nfor table in orders carts; do\n  psql -c "vacuum $table"\ndone'


@pytest.fixture
def app(stage, monkeypatch):
    monkeypatch.setattr(audit, "POLL_SECONDS", 0.05)

    def search(request):
        found = [
            entry
            for entry in reversed(stage.audit)
            if request.principal in (None, entry.principal) and entry.seq < (request.before or 1e9)
        ]
        return found[: request.limit]

    stage.answers[ListAudit] = search
    return Alone(AuditTab, stage)


@pytest.mark.parametrize("size", [SMALL, VERY_WIDE], ids=["small", "wide"])
def test_an_entry_shows_its_whole_command_and_leads_to_its_run(app, morning, snap_compare, size):
    run = morning.start("prod/shop-db-1", SCRIPT)

    async def flow(pilot):
        await see(pilot, "Entry 8")
        await pilot.press("tab")
        await see(pilot, '  psql -c "vacuum $table"', f"run {run}", "owner via dashboard")
        await pilot.press("enter")
        assert app.frame.shown_runs == [run]

    assert snap_compare(app, run_before=flow, terminal_size=size)


def test_the_filter_is_sent_to_the_supervisor(app, morning, snap_compare):
    async def flow(pilot):
        await see(pilot, "./migrate.sh")
        burst(pilot, "slash", list("by:ci pytest"), "enter")
        await see(pilot, "2 matching", "Entry 6")
        assert "owner" not in screen_text(app)
        assert ListAudit(principal="ci", text="pytest", limit=PAGE_SIZE) in morning.sent(ListAudit)

    assert snap_compare(app, run_before=flow, terminal_size=SMALL)


def test_a_mistake_in_the_filter_is_said_in_place(app, morning):
    async def flow(pilot):
        await see(pilot, "./migrate.sh")
        burst(pilot, "slash", list("since:soon"), "enter")
        await see(pilot, "✗ since:soon is no time")
        assert "list_filter.keep" in offered(pilot)
        burst(pilot, "escape", "slash", list("principal:nobody"), "enter")
        await see(pilot, "No entry matches")
        await pilot.press("escape")
        await see(pilot, "./migrate.sh")
        assert "✗" not in screen_text(app)

    drive(app, flow)


def test_new_entries_arrive_and_move_only_a_cursor_that_is_on_the_newest(app, morning):
    async def flow(pilot):
        await see(pilot, "./migrate.sh")
        morning.start("docker/api", "first")
        await see_row(pilot, "▌", "first")
        await go_to(pilot, "pytest")
        morning.start("docker/api", "second")
        await see(pilot, "second")
        assert "pytest" in cursor_row(pilot)

    drive(app, flow)


def test_the_filter_is_not_asked_again_until_the_trail_grows(app, morning):
    async def flow(pilot):
        await eventually(pilot, lambda: len(morning.sent(ListAudit)) > 5, "some polls")
        assert [request.limit for request in morning.sent(ListAudit)].count(PAGE_SIZE) == 1

    drive(app, flow)


def test_older_pages_are_fetched_and_a_flood_leaves_no_gap(app, stage):
    def flood():
        for n in range(audit.MAX_ENTRIES + PAGE_SIZE + 10):
            stage.start("docker/api", f"job {n}")

    async def read_to_the_start(pilot):
        table = app.query_one(AuditTable)
        await see(pilot, f"Entry {len(stage.audit)}")
        while table.selected != 1:
            await pilot.press("end")
        assert list(table.keys) == list(range(len(stage.audit), 0, -1))

    async def flow(pilot):
        await read_to_the_start(pilot)
        await pilot.press("home")
        flood()
        await read_to_the_start(pilot)

    flood()
    drive(app, flow)


def test_the_entry_being_read_stays_while_pages_of_new_ones_arrive(app, morning):
    async def flow(pilot):
        await go_to(pilot, "pytest")
        table = app.query_one(AuditTable)
        for _ in range(PAGE_SIZE * 2):
            morning.start("docker/api", "true")
        await eventually(pilot, lambda: table.count == len(morning.audit), "every entry")
        await see_row(pilot, "▌", "pytest")

    drive(app, flow)


def test_a_long_command_can_be_read_to_its_end_and_copied(app, stage):
    command = "echo [/bold]\x1b[2J " + "x" * 60_000 + " the-end"
    run = stage.start("docker/api", command)

    async def flow(pilot):
        await see(pilot, r"Command  echo [/bold]\e[2J")
        await pilot.click(offset=place_of(pilot, "run.start"), times=2)
        await eventually(pilot, lambda: app.frame.shown_runs == [run], "the run")
        await pilot.click(offset=place_of(pilot, "Command"))
        await pilot.press("end", "y")
        await see(pilot, "the-end")
        assert app.clipboard == command

    drive(app, flow)


def test_a_command_too_long_for_the_terminal_is_not_said_to_be_copied(app, stage):
    stage.start("docker/api", "x" * 100_000)

    async def flow(pilot):
        await see(pilot, "Command  xxx")
        await pilot.press("y")
        await see(pilot, "Nothing was copied")
        assert app.clipboard == ""

    drive(app, flow)


def test_a_copy_goes_to_tmux_as_one_from_a_pane_does(app, stage, tmp_path, monkeypatch):
    (tmux := tmp_path / "tmux").write_text(f"#!/bin/sh\n/bin/cat > '{tmp_path}/buffer'\n")
    tmux.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TMUX", "set")
    stage.start("docker/api", "df -h")

    async def flow(pilot):
        await see(pilot, "Command  df -h")
        await pilot.press("y")
        await see(pilot, "Copied the command", "tmux")

    drive(app, flow)
    assert (tmp_path / "buffer").read_text() == "df -h"


def test_the_list_says_when_it_is_loading_empty_failed_or_stale(app, stage):
    search, answer = stage.answers[ListAudit], asyncio.Event()

    async def slowly(request):
        await answer.wait()
        return search(request)

    stage.answers[ListAudit] = slowly

    async def flow(pilot):
        await see(pilot, "Loading the audit trail…")
        answer.set()
        await see(pilot, "Nothing has happened yet")
        stage.faults[ListAudit] = StorageFailed("the disk failed")
        await see(pilot, "The audit trail can't be read", "the disk failed")
        stage.faults.clear()
        stage.start("docker/api", "true")
        await see(pilot, "Entry 1")
        stage.faults[ListAudit] = StorageFailed("the disk failed")
        await see(pilot, "✗ not up to date: the disk failed", "Entry 1")
        stage.faults.clear()
        await see_no(pilot, "not up to date")

    drive(app, flow)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("", {}),
        ("drop Principal:ci  table", {"principal": "ci", "text": "drop table"}),
        ("by: ci", {"principal": "ci"}),
        ("since: principal:ci", {"principal": "ci"}),
        ("action:host.* target:prod/* run:last", {"action": "host.*", "target": "prod/*", "run": "last"}),
        ("outcome:Timed-out", {"outcome": "timed_out"}),
        ("since: 2h", {"since": NOW - timedelta(hours=2)}),
        ("since:2026-03-11T08:30", {"since": datetime(2026, 3, 11, 8, 30, tzinfo=UTC)}),
        ("since: action:run outcome:", {"action": "run"}),
        ("ssh://prod", {"text": "ssh://prod"}),
        (
            "workspace:shop via:ssh until:1h",
            {"workspace": "shop", "via": "ssh", "until": NOW - timedelta(hours=1)},
        ),
    ],
)
def test_a_filter_becomes_a_request(stage, text, fields):
    assert parse_query(text) == ListAudit(limit=PAGE_SIZE, **fields)


@pytest.mark.parametrize(
    ("text", "message"),
    [("since:soon", "write since:2h"), ("since:2026-13-01", "is no time"), ("run:a run:b", "keep one")],
)
def test_a_mistake_says_what_to_write(text, message):
    with pytest.raises(InvalidInput, match=message):
        parse_query(text)
