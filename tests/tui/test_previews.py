# ruff: noqa: F811  # the fixtures are imported
from runwatch.core.model.errors import Unsupported
from runwatch.core.model.previews import ClosePreview, OpenPreview
from runwatch.tui.app import Dashboard
from tests.tui.driving import SMALL, burst, drive, go_to, offered, see, see_no, see_row
from tests.tui.sandboxes.conftest import busy, factory  # noqa: F401


def test_a_port_of_any_target_is_exposed_and_its_url_copied(picture, factory):
    factory.expose("prod/shop-web-1", 80)

    async def flow(pilot):
        await see(pilot, "x run")
        await pilot.press("2")
        await go_to(pilot, "ledger")
        assert "targets.expose" not in offered(pilot)
        await go_to(pilot, "  api")
        burst(pilot, "p", list("8000"), "enter")
        await see_row(pilot, "▌docker/api", "port 8000", "http://127.0.0.1:41001")
        await see(pilot, "y copy URL", "runner in the target")
        await pilot.press("y")
        assert pilot.app.clipboard == "http://127.0.0.1:41001"
        assert factory.stage.sent(OpenPreview) == [OpenPreview("docker/api", 8000)]
        pilot.app.clear_notifications()

    assert picture(factory.stage, flow, SMALL)


def test_the_side_tree_leads_to_the_new_preview_and_escape_back_to_the_targets(factory):
    async def flow(pilot):
        await see(pilot, "shop-web-1")
        await pilot.press("shift+tab")
        await go_to(pilot, "shop-web-1")
        burst(pilot, "p", list("80"), "enter")
        await see_row(pilot, "▌prod/shop-web-1", "port 80")
        await see(pilot, "y copy URL")
        await pilot.press("escape")
        await see(pilot, "x run", "Previews · 1")

    drive(Dashboard(factory.stage), flow)


def test_a_preview_is_closed_after_a_question_and_the_list_is_live(picture, busy):
    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "p port")
        burst(pilot, "p", list("8000"), "enter")
        await see(pilot, "y copy URL")
        await pilot.press("d", "y")
        await see_no(pilot, "Previews")
        await see(pilot, "e extend")
        busy.expose("docker/api", 5173)
        await see_row(pilot, "docker/api", "port 5173")
        await pilot.press("tab")
        await see(pilot, "Port 5173 of docker/api")
        await pilot.press("d")
        await see(pilot, "Close this preview?", "to port 5173")
        assert len(busy.stage.sent(ClosePreview)) == 1

    assert picture(busy.stage, flow, SMALL)


def test_a_port_is_opened_for_all_accounts_after_a_question(busy):
    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "p port")
        burst(pilot, "p", list("8000"), "enter")
        await see(pilot, "a for all")
        await pilot.press("a")
        await see(pilot, "Open this port for all accounts?")
        await pilot.press("y")
        await see_row(pilot, "▌", "port 8000", "all accounts")
        await see_no(pilot, "a for all")
        assert [request.all_accounts for request in busy.stage.sent(OpenPreview)] == [False, True]

    drive(Dashboard(busy.stage), flow)


def test_what_is_not_a_port_is_never_sent(busy):
    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "p port")
        burst(pilot, "p", "enter")
        await see(pilot, "✗ there is no port")
        for text in ("0", "65536", "http", "²"):
            burst(pilot, "ctrl+u", list(text), "enter")
            await see(pilot, f"✗ {text!r} is not a port")
        assert not busy.stage.sent(OpenPreview)

    drive(Dashboard(busy.stage), flow)


def test_a_port_that_cannot_be_reached_says_why_in_the_dialog(picture, busy):
    busy.stage.faults[OpenPreview] = Unsupported("calm-orbit has no network and no runner; allow the runner")

    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "p port", "✓ healthy")
        burst(pilot, "p", list("8000"), "enter")
        await see(pilot, "Expose a port of docker/calm-orbit", "✗ calm-orbit has no network", "8000")

    assert picture(busy.stage, flow, SMALL)
