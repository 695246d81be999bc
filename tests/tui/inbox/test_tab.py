import pytest

from runwatch.core.model.access import Role
from runwatch.core.model.approvals import LARGEST_INPUT, ApproveRun, DenyRun, GetPending
from runwatch.core.model.errors import Conflict, SupervisorUnavailable
from runwatch.tui.app import Dashboard
from tests.tui.access.team import GUARDED, SHOP
from tests.tui.driving import SMALL, burst, drive, eventually, offered, row_with, screen_text, see, see_no


@pytest.fixture(autouse=True)
def as_admin(team):
    team.sign_in(Role.ADMIN, GUARDED)


async def review(pilot, *texts):
    await eventually(pilot, lambda: pilot.app.screen._inbox.loaded, "the requests")
    await pilot.pause()  # for their notification, which the tab then clears
    await pilot.press("6")
    await see(pilot, "COMMAND")
    await pilot.press("enter")
    await see(pilot, "argument 2", *texts)


def test_a_request_brings_a_count_a_toast_and_a_bell(team, picture, monkeypatch):
    rung = []
    monkeypatch.setattr(Dashboard, "bell", lambda self: rung.append(True))
    team.ask("./restart.sh", "lead")

    async def flow(pilot):
        await see(pilot, "6 Inbox")
        await pilot.press("6")
        await see(pilot, "./restart.sh")
        assert not rung
        team.ask("psql shop [/bold]", user="postgres", stdin=b"vacuum;\n")
        await see(pilot, "oncall asks for approval", "Inbox  1", "Press 6 for the inbox")
        assert rung == [True]
        assert "user, stdin" in row_with(pilot, "psql shop [/bold]")
        assert "you" in row_with(pilot, "./restart.sh")
        assert {"review.approve", "review.deny"}.isdisjoint(offered(pilot))
        pilot.app.clear_notifications()

    assert picture(team.stage, flow, SMALL)


def test_the_review_shows_everything_and_nothing_invisibly(team, picture):
    options = {"user": "postgres", "workdir": "/srv ", "env": {"MODE": "dry\u200b"}}
    stdin = b"select 1;\r\x1b[2Kdrop table orders;\n\xff"
    team.ask("psql shop # \u202e[/bold]", stdin=stdin, secret_names=("DB_PASSWORD",), **options)

    async def flow(pilot):
        await review(pilot, "a approve", "58:30 left", "4f0c9a17be52", "postgres", "DB_PASSWORD")
        await see(pilot, "U+200B", "U+202E", "[/bold]", "CR", "ESC", "drop table orders;", "0xFF", "SP")

    assert picture(team.stage, flow, SMALL)


def test_it_is_approved_with_a_reason(team, picture):
    run = team.ask("./migrate.sh")

    async def flow(pilot):
        await review(pilot, "a approve")
        burst(pilot, "a", list("change 12"), "enter")
        await see(pilot, "Nothing is waiting", "Approved ./migrate.sh")
        assert team.stage.sent(ApproveRun) == [ApproveRun(run, "change 12")]
        pilot.app.clear_notifications()
        await pilot.press("1")
        await see(pilot, "approved by lead")

    assert picture(team.stage, flow, SMALL)


def test_a_failed_denial_keeps_its_reason(team, picture):
    run = team.ask("rm -r /srv")
    team.stage.faults[DenyRun] = SupervisorUnavailable("the supervisor stopped before it answered")

    async def flow(pilot):
        await review(pilot, "d deny")
        burst(pilot, "d", list("not on a Friday"), "enter")
        await see(pilot, "✗ the supervisor stopped", "not on a Friday")
        assert team.stage.sent(DenyRun) == [DenyRun(run, "not on a Friday")]

    assert picture(team.stage, flow, SMALL)


def test_nobody_approves_their_own(team, picture):
    team.ask("./restart.sh", "lead")

    async def flow(pilot):
        await review(pilot, "Nobody approves their own")
        await pilot.press("a", "enter")
        assert not team.stage.sent(ApproveRun)

    assert picture(team.stage, flow, SMALL)


def test_a_megabyte_of_stdin_must_be_scrolled_to_its_end(team):
    team.ask("sh", stdin=(b"echo fine\n" * LARGEST_INPUT)[: LARGEST_INPUT - 16] + b"\nthe last words")

    async def flow(pilot):
        await review(pilot, "more lines. To approve, scroll to the last")
        assert "review.approve" not in offered(pilot)
        await pilot.press("G")
        await see(pilot, "the last words", "a approve")

    drive(Dashboard(team.stage), flow)


def test_no_notification_covers_the_review(team):
    team.ask("echo first")

    async def flow(pilot):
        await review(pilot, "a approve")
        team.ask("echo second")
        await eventually(pilot, lambda: pilot.app.screen.query("Toast"), "the notification")
        await pilot.pause()
        assert "echo second" not in screen_text(pilot.app)
        await pilot.press("escape")
        await see(pilot, "echo second in")

    drive(Dashboard(team.stage), flow)


def test_what_can_not_be_shown_can_not_be_approved(team):
    team.ask("ls")
    team.stage.faults[GetPending] = Conflict("its stdin can't be read")

    async def flow(pilot):
        await see(pilot, "Inbox  1")
        await pilot.press("6", "enter")
        await see(pilot, "its stdin can't be read")
        assert "review.approve" not in offered(pilot)

    drive(Dashboard(team.stage), flow)


def test_a_list_that_shifts_never_changes_what_is_approved(team):
    first, _ = team.ask("echo first"), team.ask("echo second")

    async def flow(pilot):
        await review(pilot, "echo first", "a approve")
        team.decide(DenyRun(first))
        await see(pilot, "It no longer waits", "echo first")
        await pilot.press("a", "enter", "escape")
        await see_no(pilot, "echo first")
        await pilot.press("a", "y")
        assert not team.stage.sent(ApproveRun)

    drive(Dashboard(team.stage), flow)


def test_the_requester_is_told_beforehand_and_afterwards(team, picture):
    team.sign_in(Role.OPERATOR, GUARDED)
    run = team.ask("rm -r /srv")

    async def flow(pilot):
        await see(pilot, "? waiting", "It starts once an admin approves it", "shop-db-1")
        assert "Inbox" not in screen_text(pilot.app)
        team.decide(DenyRun(run, "not on a Friday"))
        await see(pilot, "⊘ denied", "denied by lead (not on a Friday)")
        await pilot.press("x")
        await see(pilot, "It will wait for an admin's approval, unless")

    assert picture(team.stage, flow, SMALL)


def test_the_requester_hears_of_a_decision_from_another_tab(team):
    team.sign_in(Role.OPERATOR, GUARDED)
    first, second = team.ask("./migrate.sh"), team.ask("rm -r /srv")

    async def flow(pilot):
        await see(pilot, "2 waiting", "shop-db-1")
        await pilot.press("2")
        team.decide(ApproveRun(first))
        await see(pilot, "Approved by lead", "./migrate.sh in")
        team.decide(DenyRun(second, "too much"))
        await see(pilot, "denied by lead (too much)")

    drive(Dashboard(team.stage), flow)


@pytest.mark.parametrize(("workspaces", "shown"), [([], False), ([SHOP], False), ([SHOP, GUARDED], True)])
def test_the_owner_has_an_inbox_only_where_it_has_a_use(stage, team, workspaces, shown):
    stage.identity, stage.workspaces = type(stage)().identity, workspaces

    async def flow(pilot):
        await eventually(pilot, lambda: pilot.app.screen._inbox.loaded, "the requests")
        await pilot.pause()
        assert ("Inbox" in screen_text(pilot.app)) is shown
        team.ask("ls")
        await see(pilot, "Inbox  1", "oncall@shop asks")

    drive(Dashboard(stage), flow)
