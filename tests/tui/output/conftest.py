import pytest

from runwatch.tui.app import Dashboard
from tests.tui.output.logs import Logs


@pytest.fixture(autouse=True)
def no_clipboard_programs(monkeypatch):
    """So that no test reaches the clipboard of whoever runs it."""
    for name in ("TMUX", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSH_CONNECTION", "test")


@pytest.fixture
def logs(stage, tmp_path):
    logs = Logs(stage, tmp_path / "logs")
    yield logs
    for log in logs.spools.values():
        log.close()


@pytest.fixture
def picture(snap_compare, stage):
    def compare(flow, size=(80, 24), watch=()):
        app = Dashboard(stage, watch=[stage.runs[run] for run in watch])
        return snap_compare(app, run_before=flow, terminal_size=size)

    return compare
