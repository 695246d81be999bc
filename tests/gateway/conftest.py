import secrets

import pytest

from runwatch.core.model.runs import ListRuns
from tests.waiting import until


@pytest.fixture
def settings(team):
    """Adds to the settings, for this test."""
    file = team.home / "config.toml"
    before = file.read_text()
    yield lambda text: file.write_text(before + text)
    file.write_text(before)


@pytest.fixture
def gate(team):
    return Gate(team)


class Gate:
    """`wait` is shell text that holds a command in the team's container until the test opens the gate."""

    def __init__(self, team):
        self._team, self._path = team, f"/tmp/gate-{secrets.token_hex(4)}"
        self.wait = f"until [ -e {self._path} ]; do sleep 0.05; done"

    def open(self):
        self._team.engine.docker("exec", self._team.container, "touch", self._path)

    def holds_a_process(self):
        return self._path in self._team.engine.docker("top", self._team.container)

    def run(self):
        """The one that it holds, once that has started."""
        until(self.holds_a_process, "the command to start")
        [run] = [run for run in self._team.owner.call(ListRuns()) if self._path in run.command[-1]]
        return run
