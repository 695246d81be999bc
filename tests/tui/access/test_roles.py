import pytest
from msgspec.structs import replace

from runwatch.core.model.access import Role
from runwatch.core.model.approvals import WatchPending
from runwatch.core.model.errors import NotAuthenticated
from runwatch.core.model.runs import CancelRun, GetSpec, ListRuns, StartRun, Status
from runwatch.core.model.sandboxes import CreateSandbox
from runwatch.core.model.settings import ListSaved
from runwatch.tui.access import Rights
from runwatch.tui.actions import ACTIONS
from runwatch.tui.app import Dashboard
from tests.tui.access.team import GUARDED, SHOP, targets_listed
from tests.tui.driving import (
    SMALL,
    burst,
    drive,
    eventually,
    fill,
    offered,
    row_with,
    screen_text,
    see,
    see_no,
)


@pytest.fixture
def busy(team):
    team.stage.end(team.start("./backup.sh", "ci", ago=600), Status.SUCCEEDED, 0)
    team.mine = team.start("tail -f app.log", "oncall", ago=20)
    team.stage.write(team.start("./migrate.sh", "ci"), "applying 0042_orders")
    team.factory.add("docker/lab", principal="ci", workspace="shop", left=1800)
    team.factory.add("docker/trial", principal="oncall", workspace="shop")
    return team


def top_bar(pilot):
    return screen_text(pilot.app).splitlines()[0]


def test_nothing_is_offered_to_someone_who_is_not_yet_known():
    assert [action.id for action in ACTIONS if Rights().allows(action.id)] == []


def test_a_viewer_reads_and_is_offered_nothing_else(busy, picture):
    busy.sign_in(Role.VIEWER)

    async def flow(pilot):
        await see(pilot, "support · viewer · shop", "applying 0042_orders", "shop-db-1", "30m")
        await pilot.press(*"xrecAs456", "i")
        await see(pilot, "y copy id", "Workspace")
        await pilot.press("escape", "colon")
        await see(pilot, "Filter the runs")
        assert not any(word in screen_text(pilot.app) for word in ("Run a", "Rerun", "shell", "audit"))
        await pilot.press("escape", "2")
        await see(pilot, "IMAGE")
        await pilot.press("enter", "x", "space", "f", "p", "s")
        await pilot.double_click("TargetTable", offset=(12, 3))
        assert len(pilot.app.screen_stack) == 1
        await pilot.press("1")
        await see(pilot, "applying 0042_orders")
        assert "Audit" not in top_bar(pilot)
        assert not busy.stage.sent(StartRun | CancelRun | GetSpec | WatchPending)

    assert picture(busy.stage, flow)


def test_a_viewers_help_and_empty_lists_name_no_key_that_they_lack(team):
    team.sign_in(Role.VIEWER)

    async def flow(pilot):
        await see(pilot, "The workspace's runs appear here")
        await pilot.press("3")
        await see(pilot, "The workspace's sandboxes appear here")
        await pilot.press("question_mark")
        await see(pilot, "Search the output", "Show who I am")
        for absent in ("Launch form", "Hosts tab", "Audit tab", "Inbox", "Open a shell", "Save the output"):
            assert absent not in screen_text(pilot.app)

    drive(Dashboard(team.stage), flow, size=(120, 200))


def test_an_operator_ends_only_their_own(busy, picture):
    busy.sign_in(Role.OPERATOR)

    async def flow(pilot):
        await see(pilot, "oncall · operator · shop", "applying 0042_orders")
        assert "run.rerun" in offered(pilot)
        assert "run.cancel" not in offered(pilot)
        await pilot.press("3")
        await see(pilot, "lab", "trial")
        assert {"sandboxes.extend", "sandboxes.remove"}.isdisjoint(offered(pilot))
        await pilot.press("down")
        assert {"sandboxes.extend", "sandboxes.remove"} <= offered(pilot)
        await pilot.press("1", "down", "c", "y")
        await see(pilot, "stopping")
        assert busy.stage.sent(CancelRun) == [CancelRun(busy.mine)]

    assert picture(busy.stage, flow, SMALL)


def test_an_admin_ends_anyones_and_has_the_audit_trail_but_no_hosts(busy, picture):
    busy.sign_in(Role.ADMIN, GUARDED)

    async def flow(pilot):
        await see(pilot, "lead · admin · shop", "applying 0042_orders", "4 Audit", "6 Inbox")
        assert "run.cancel" in offered(pilot)
        assert "tab.hosts" not in offered(pilot)

    assert picture(busy.stage, flow, SMALL)


def test_the_owner_sees_whose_workspace_each_run_and_sandbox_is_in(busy, picture):
    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "WORKSPACE")
        await pilot.press("1")
        await see(pilot, "ci@shop", "oncall@shop", "applying 0042_orders", "30m")
        assert "owner" not in top_bar(pilot)
        assert "Inbox" not in top_bar(pilot)

    assert picture(busy.stage, flow)


def test_who_i_am_has_the_workspaces_limits(team, picture):
    team.sign_in(Role.OPERATOR, GUARDED)

    async def flow(pilot):
        await pilot.press("W")
        await see(pilot, "Who I am", "prod/shop-*", "node:22-slim", "DB_PASSWORD", "df -h", "2026-04-11")
        assert "2 CPUs" in row_with(pilot, "Limits")

    assert picture(team.stage, flow, SMALL)


def test_a_tab_goes_when_the_workspace_loses_its_use(team):
    team.sign_in(Role.OPERATOR)

    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "No sandboxes")
        team.sign_in(Role.OPERATOR, replace(SHOP, sandbox_host=None))
        await see(pilot, "No runs yet")
        assert "Sandboxes" not in top_bar(pilot)
        assert "tab.sandboxes" not in offered(pilot)

    drive(Dashboard(team.stage), flow)


def test_a_dialog_closes_when_the_workspace_no_longer_allows_it(team):
    team.sign_in(Role.OPERATOR)

    async def flow(pilot):
        await targets_listed(pilot)
        await pilot.press("3", "n")
        await see(pilot, "Create a sandbox")
        team.sign_in(Role.OPERATOR, replace(SHOP, sandbox_host=None))
        await see(pilot, "The workspace was changed", "No runs yet")
        assert len(pilot.app.screen_stack) == 1

    drive(Dashboard(team.stage), flow)


@pytest.mark.parametrize("width", [50, 64, 80])
def test_long_names_leave_room_for_the_tabs_and_the_role(team, width):
    team.sign_in(Role.ADMIN, replace(GUARDED, name="w" * 40))
    team.stage.identity = replace(team.stage.identity, principal="p" * 40)
    team.ask("reboot")

    async def flow(pilot):
        await see(pilot, "Inbox  1")
        assert " admin · w" in top_bar(pilot)

    drive(Dashboard(team.stage), flow, size=(width, 24))


def test_the_sandbox_form_offers_only_what_the_workspace_has(team, picture):
    team.sign_in(Role.OPERATOR, replace(SHOP, network=False))

    async def flow(pilot):
        await targets_listed(pilot)
        await pilot.press("3", "n")
        await see(pilot, "Create a sandbox", "python:3.12", "DB_PASSWORD")
        assert "1 of 1" in row_with(pilot, "Host ")
        assert "1 of 2" in row_with(pilot, "Flavor")
        await fill(pilot, image=True, volumes="~:/home", secret_names="DB_PASSWORD")
        burst(pilot, "enter")
        await see(pilot, "only the owner can mount a path")
        burst(pilot, "home", "delete", list("cache"), "enter")
        await see_no(pilot, "Create a sandbox")
        [sent] = team.stage.sent(CreateSandbox)
        assert (sent.spec.host, sent.spec.image, sent.spec.network) == ("docker", "node:22-slim", None)
        assert (sent.spec.secret_names, sent.launch.secrets) == (("DB_PASSWORD",), {})
        await see(pilot, "✓ healthy")
        pilot.app.clear_notifications()
        await pilot.press("n")
        await see(pilot, "Create a sandbox")

    assert picture(team.stage, flow, SMALL)


def test_the_launch_form_recalls_my_own_commands_and_sends_my_own_secrets(busy, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "mine")
    busy.sign_in(Role.OPERATOR)

    async def flow(pilot):
        await targets_listed(pilot)
        await pilot.press("x")
        assert "form.save" not in offered(pilot)
        await pilot.press("ctrl+r")
        await see(pilot, "History", "tail -f app.log")
        await pilot.press("enter", "ctrl+o")
        await fill(pilot, secret_names="API_TOKEN DB_PASSWORD")
        burst(pilot, "enter")
        await eventually(pilot, lambda: busy.stage.sent(StartRun), "the start")

    drive(Dashboard(busy.stage), flow)
    [start] = busy.stage.sent(StartRun)
    assert (start.spec.command[2], start.launch.secrets) == ("tail -f app.log", {"API_TOKEN": "mine"})
    assert not busy.stage.sent(ListSaved)


def test_a_refused_credential_ends_the_dashboard_and_is_not_tried_again(team):
    team.sign_in(Role.OPERATOR)
    team.stage.faults[ListRuns] = NotAuthenticated("the token of oncall was revoked")
    app = Dashboard(team.stage)

    async def flow(pilot):
        await targets_listed(pilot)
        burst(pilot, "f")
        await eventually(pilot, lambda: app.return_code is not None, "the exit")

    drive(app, flow)
    assert isinstance(team.stage.requests[-1], ListRuns)
    assert len(team.stage.sent(ListRuns)) == 1
    with pytest.raises(NotAuthenticated, match="was revoked"):
        app.raise_if_failed()
