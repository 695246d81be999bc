import secrets
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from runwatch.core.model.requests.access import EditWorkspace, ListWorkspaces
from runwatch.core.model.requests.runs import CancelRun, ListRuns, WaitRun
from runwatch.core.model.requests.sandboxes import ListSandboxes, ListSnapshots, RemoveSandbox, RemoveSnapshot
from tests.cli.team import opened_team
from tests.gateway.mcp.agent import on_stdio
from tests.lab import images
from tests.waiting import until


@pytest.fixture(scope="module")
def team(engine, tmp_path_factory):
    with opened_team(tmp_path_factory.mktemp("home"), engine) as team:
        call = team.owner.call
        for image in (images.BUSYBOX, images.GNU):
            engine.docker("image", "inspect", image)
        [shop] = [workspace for workspace in call(ListWorkspaces()) if workspace.name == "shop"]
        call(
            EditWorkspace(replace(shop, images=(images.BUSYBOX, images.GNU), previews=True, max_sandboxes=50))
        )
        yield team
        for run in call(ListRuns(limit=10_000)):
            if not run.status.finished:
                call(WaitRun(call(CancelRun(run.id)).id))
        for sandbox in call(ListSandboxes()).sandboxes:
            call(RemoveSandbox(sandbox.id))
        for snapshot in call(ListSnapshots()):
            call(RemoveSnapshot(snapshot.id))


@pytest.fixture(scope="module")
def agent(team):
    """An operator of `shop`, on stdio. Its server has a variable that no caller may get."""
    name, env = team.token()
    with on_stdio(**env, SERVERS_OWN="not-for-callers") as agent:
        agent.name = name
        yield agent


@pytest.fixture
def sign_in(team):
    with ExitStack() as stack:
        yield lambda *role: stack.enter_context(on_stdio(**team.token(*role)[1]))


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
