from contextlib import ExitStack

import pytest

from tests.cli.team import opened_team
from tests.gateway.http.serving import Api, Server

ALLOWED_ORIGIN = "https://app.example"


@pytest.fixture(scope="package")
def team(engine, tmp_path_factory):
    with opened_team(tmp_path_factory.mktemp("home"), engine) as team:
        yield team


@pytest.fixture(scope="package")
def server(team):
    options = ("--heartbeat", "200ms", "--allow-origin", ALLOWED_ORIGIN)
    with Server(*options, env={"SERVERS_OWN": "not-for-callers"}) as server:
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


@pytest.fixture
def settings(team):
    """Adds to the settings, for this test."""
    file = team.home / "config.toml"
    before = file.read_text()
    yield lambda text: file.write_text(before + text)
    file.write_text(before)


@pytest.fixture
def gate(team, request):
    return Gate(team, f"/tmp/gate-{abs(hash(request.node.nodeid))}")


class Gate:
    """`wait` is shell text that holds a command until the test opens the gate."""

    def __init__(self, team, path):
        self._team, self._path = team, path
        self.wait = f"until [ -e {path} ]; do sleep 0.05; done"

    def open(self):
        self._team.engine.docker("exec", self._team.container, "touch", self._path)
