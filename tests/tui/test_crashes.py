import pytest

from runwatch.tui.app import Dashboard
from runwatch.tui.runs.tab import RunsTab
from tests.tui.driving import burst, see


def test_a_crash_prints_its_traceback_without_the_values_of_variables(stage, monkeypatch, capfd):
    def reload(self):
        secret = "hunter" + str(1 + 1)
        raise KeyError(len(secret))

    async def crash(pilot):
        await see(pilot, "No runs yet")
        burst(pilot, "f5")

    monkeypatch.setattr(RunsTab, "reload", reload)
    app = Dashboard(stage)
    app.run(headless=True, auto_pilot=crash)
    with pytest.raises(SystemExit):
        app.raise_if_failed()
    printed = capfd.readouterr().err
    assert "KeyError: 7" in printed and "hunter2" not in printed
