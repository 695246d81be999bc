import time

import pytest

from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Status
from runwatch.tui import access, clock, messages
from runwatch.tui.app import Dashboard
from runwatch.tui.keymap import use_keys
from tests.tui.access.team import Team
from tests.tui.driving import WIDE
from tests.tui.pacing import paced
from tests.tui.stage import NOW, Stage, listing


@pytest.fixture(autouse=True)
def no_clipboard_programs(monkeypatch):
    """So that no test reaches the clipboard of whoever runs it."""
    for name in ("TMUX", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSH_CONNECTION", "test")


@pytest.fixture(autouse=True)
def no_app_yet():
    """Keep the rights of an earlier test's dashboard from reaching this test."""
    access.current_app.set(None)


@pytest.fixture(autouse=True)
def pace():
    with paced():
        yield


@pytest.fixture
def no_hold(pace):
    """For a form that gets no answer: the next keys reach it without waiting for one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(messages, "HOLD_SECONDS", 0)
        yield


@pytest.fixture
def stage(monkeypatch):
    """An empty history, at a frozen time."""
    # A test moves the clock with `monkeypatch` too. Two patchers would leave it frozen for later tests.
    monkeypatch.setattr(clock, "now", lambda: NOW)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        patch.delenv("NO_COLOR", raising=False)
        time.tzset()
        yield Stage()
    time.tzset()
    use_keys({})


@pytest.fixture
def picture(snap_compare):
    def compare(stage, flow, size=WIDE, **options):
        return snap_compare(Dashboard(stage, **options), run_before=flow, terminal_size=size)

    return compare


@pytest.fixture
def team(stage):
    """The workspace `shop`, seen by the owner until someone signs in."""
    return Team(stage)


@pytest.fixture
def morning(stage):
    """Some history, one host down, and a migration under way: `morning.migration`."""
    stage.listings.append(listing("edge", "ssh", problem="edge refused the connection; check that sshd runs"))
    run = stage.start("local/scratch", "df -h", ago=90_000)
    stage.end(run, Status.SUCCEEDED, 0, 40)
    run = stage.start("prod/shop-db-1", "pg_dump shop", ago=4000, timeout_ms=600_000)
    stage.write(run, "pg_dump: dumping contents of table orders", stream=Stream.STDERR)
    stage.write(run, "the timeout of 10m passed; stopping", stream=Stream.SYSTEM)
    stage.end(run, Status.TIMED_OUT, None, 600_000, "it ran past its timeout of 10m")
    run = stage.start("docker/api", "pytest -x", ago=300, principal="ci")
    stage.write(run, "\x1b[1mcollected 48 items\x1b[0m", "", "test_cart.py \x1b[32m.....\x1b[31mF\x1b[0m")
    stage.write(run, "AssertionError: 41.99 != 42.00", stream=Stream.STDERR)
    stage.end(run, Status.FAILED, 3, 12_400)
    stage.migration = stage.start("prod/shop-web-1", "./migrate.sh", ago=42, timeout_ms=120_000)
    stage.write(stage.migration, *(f"applying {n:04}_orders ... \x1b[32mok\x1b[0m" for n in range(1, 42)))
    return stage
