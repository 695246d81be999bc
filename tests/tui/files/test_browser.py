import threading

import pytest

from runwatch.core.client import files
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.files import Copied, Download, FileKind, ListFolder
from runwatch.tui.app import Dashboard
from runwatch.tui.files.browser import FileBrowser
from runwatch.tui.messages import BrowseFiles
from tests.tui.driving import SMALL, burst, drive, eventually, row_with, screen_text, see, see_no
from tests.waiting import until

WEB = "prod/shop-web-1"


async def browse(pilot, stage, *texts):
    await pilot.app.push_screen(FileBrowser(stage, WEB))
    await see(pilot, *texts or ["migrate.sh"])


async def choose(pilot, name):
    burst(pilot, "slash", list(name), "enter", "escape")
    await eventually(pilot, lambda: f"▌{name}" in screen_text(pilot.app), name)
    await see(pilot, "─ 9 items")


@pytest.fixture
def slow_copy(monkeypatch):
    """A download that stays at three eighths until it is stopped, which sets the event."""
    stopped = threading.Event()

    def download(client, target, path, destination, *, user, progress):
        try:
            until(lambda: progress(180_000_000, 480_000_000), "the copy to be stopped")
        finally:
            stopped.set()

    monkeypatch.setattr(files, "download", download)
    return stopped


def test_a_folder_is_listed_with_its_names_as_plain_text(picture, shop):
    async def flow(pilot):
        await browse(pilot, shop, "[@click=app.quit]\\e[31m.txt", "current/ → ../releases/2.4", "9 items")
        assert "480 MB" in row_with(pilot, "dump.sql.gz")
        assert "rwxr-xr-x" in row_with(pilot, "migrate.sh")

    assert picture(shop, flow, SMALL)


def test_going_up_puts_the_cursor_on_the_folder_that_was_left(shop):
    async def flow(pilot):
        await browse(pilot, shop)
        burst(pilot, "slash", list("UPL"), "enter")
        await see(pilot, "1 of 9 items")
        burst(pilot, "enter")
        await see(pilot, "The folder is empty.", "/srv/shop/uploads")
        burst(pilot, "left")
        await see(pilot, "▌uploads/", "migrate.sh")
        burst(pilot, "backspace")
        await see(pilot, "▌shop/", "releases/")
        burst(pilot, "p", list("shop/uploads"), "enter")
        await see(pilot, "The folder is empty.")
        burst(pilot, "q")
        await see_no(pilot, "The folder is empty.")

    drive(Dashboard(shop), flow)


def test_a_closed_folder_says_why_and_opens_for_another_user(shop):
    async def flow(pilot):
        await browse(pilot, shop)
        burst(pilot, "down", "enter")
        await see(pilot, "The folder can't be listed", "denied", "▌private/")
        burst(pilot, "U", list("root"), "enter")
        await see(pilot, "as root")
        burst(pilot, "enter")
        await see(pilot, "key.pem")

    drive(Dashboard(shop), flow)


def test_a_target_that_cannot_be_listed_says_why(picture, shop):
    shop.faults[ListFolder] = Unsupported(f"{WEB} is stopped, so its files can't be listed; start it")

    async def flow(pilot):
        await browse(pilot, shop, "is stopped", "ctrl+r to try again")
        assert "upload" not in screen_text(pilot.app)

    assert picture(shop, flow, SMALL)


def test_text_is_shown_with_its_control_characters_spelt_out(picture, shop):
    async def flow(pilot):
        await browse(pilot, shop)
        await choose(pilot, "app.toml")
        burst(pilot, "enter")
        await see(pilot, "banner = \\e[2J\\e]0;title\\x07", "[/bold] 中文")

    assert picture(shop, flow, SMALL)


def test_only_the_start_of_a_large_binary_file_is_read_and_it_is_shown_in_hex(picture, shop):
    async def flow(pilot):
        await browse(pilot, shop)
        await choose(pilot, "dump.sql.gz")
        burst(pilot, "enter")
        await see(pilot, "1f 8b 08 00", "the first 256 KiB of 512 kB")
        assert shop.sent(Download)[0].head < 300_000

    assert picture(shop, flow, SMALL)


def test_a_download_shows_how_far_it_is(picture, shop, slow_copy):
    async def flow(pilot):
        await browse(pilot, shop)
        await choose(pilot, "dump.sql.gz")
        burst(pilot, "d", "enter")
        await see(pilot, "Downloading dump.sql.gz", "37% · 180 MB of 480 MB", "c cancel")

    assert picture(shop, flow, SMALL)
    assert slow_copy.is_set()


@pytest.mark.parametrize(("keys", "text"), [(["c"], "The copy was cancelled"), (["q", "y"], "1 Runs")])
def test_a_copy_is_stopped_by_cancelling_or_closing(shop, slow_copy, keys, text):
    async def flow(pilot):
        await browse(pilot, shop)
        burst(pilot, "d", "enter")
        await see(pilot, "37%")
        burst(pilot, *keys)
        await see(pilot, text)
        await eventually(pilot, slow_copy.is_set, "the copy to stop")

    drive(Dashboard(shop), flow)


def test_a_download_asks_before_it_overwrites(picture, shop, tmp_path):
    (tmp_path / "app.toml").write_text("mine")

    async def flow(pilot):
        await browse(pilot, shop)
        await choose(pilot, "app.toml")
        burst(pilot, "d", "enter")
        await see(pilot, "Overwrite this file?")

    assert picture(shop, flow, SMALL)
    assert (tmp_path / "app.toml").read_text() == "mine"


def test_an_upload_completes_the_names_of_this_machine(picture, shop, tmp_path):
    (tmp_path / "reports").mkdir()
    for name in ("march-orders.csv", "march-refunds.csv", "april.csv"):
        (tmp_path / "reports" / name).touch()

    async def flow(pilot):
        await browse(pilot, shop)
        burst(pilot, "u", list("r"), "tab", list("m"), "tab")
        await see(pilot, "~/reports/march-", "march-orders.csv  march-refunds.csv")

    assert picture(shop, flow, SMALL)


def test_a_failed_upload_says_why_and_offers_its_path_again(shop, tmp_path, monkeypatch):
    (tmp_path / "new.txt").write_text("new")
    outcomes = [
        HostFailed("its disk is full"),
        Copied(target=WEB, path="/srv/shop/new.txt", local_path="", kind=FileKind.FILE, files=1, size=3),
    ]

    def upload(*_, **__):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(files, "upload", upload)

    async def flow(pilot):
        await browse(pilot, shop)
        burst(pilot, "u", list("new.txt"), "enter")
        await see(pilot, "Not uploaded", "its disk is full", "u upload")
        burst(pilot, "u", "enter")
        await see(pilot, "Uploaded 3 B", f"{WEB}:/srv/shop/new.txt")

    drive(Dashboard(shop), flow)


def test_another_user_is_offered_only_where_the_host_has_them(shop):
    async def flow(pilot):
        await see(pilot, "shop-web-1")
        for target, offered in ((WEB, True), ("local/scratch", False)):
            await pilot.app.screen.on_browse_files(BrowseFiles(target))
            await see(pilot, "migrate.sh")
            assert pilot.app.screen.check_action("user", ()) is offered
            await pilot.app.pop_screen()

    drive(Dashboard(shop), flow)
