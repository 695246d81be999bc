import pytest

from runwatch.tui.app import Dashboard
from tests.tui.output.logs import Logs


@pytest.fixture
def logs(stage, tmp_path):
    logs = Logs(stage, tmp_path / "logs")
    yield logs
    logs.database.close()
    for log in logs.spools.values():
        log.close()


@pytest.fixture
def picture(snap_compare, stage):
    def compare(flow, size=(80, 24), watch=()):
        app = Dashboard(stage, watch=[stage.runs[run] for run in watch])
        return snap_compare(app, run_before=flow, terminal_size=size)

    return compare
