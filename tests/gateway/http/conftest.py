from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from runwatch.core.model.access import EditWorkspace, ListWorkspaces
from tests.cli.team import opened_team
from tests.gateway.http.serving import Api, Server

ALLOWED_ORIGIN = "https://app.example"


@pytest.fixture(scope="package")
def team(engine, tmp_path_factory):
    with opened_team(tmp_path_factory.mktemp("home"), engine) as team:
        [shop] = [workspace for workspace in team.owner.call(ListWorkspaces()) if workspace.name == "shop"]
        team.owner.call(EditWorkspace(replace(shop, previews=True)))
        yield team


@pytest.fixture(scope="package")
def server(team):
    with Server("--allow-origin", ALLOWED_ORIGIN, env={"SERVERS_OWN": "not-for-callers"}) as server:
        yield server


@pytest.fixture
def sign_in(team, server):
    """sign_in(role, workspace) is the client of a new principal."""
    with ExitStack() as stack:

        def sign_in(role="operator", workspace="shop", server=server):
            name, env = team.token(role, workspace)
            api = Api(server, env["RUNWATCH_TOKEN"], name)
            stack.callback(api.close)
            return api

        yield sign_in


@pytest.fixture
def api(sign_in):
    return sign_in()
