from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from runwatch.core.model.access import EditWorkspace, ListWorkspaces
from runwatch.core.model.runs import CancelRun, ListRuns, WaitRun
from tests.cli.driver import remove_sandboxes
from tests.cli.team import opened_team
from tests.gateway.mcp.agent import on_stdio
from tests.lab import images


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
        remove_sandboxes(team.owner)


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
