"""A workspace on a real engine, shared by a module's tests."""

import secrets
from contextlib import contextmanager

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import AddWorkspace, Approval, CreateToken, Role, Workspace
from runwatch.core.model.hosts import AddHost, Endpoint
from tests.lab import images

GRANTED = "granted-value"


class Team:
    """The workspace `shop` needs no approval, and `guarded` does. Both have the container `target`."""

    def __init__(self, home, engine, container):
        self.home, self.engine, self.container = home, engine, container
        self.target = f"lab/{container}"
        self.owner = SupervisorClient(home)
        (home / "config.toml").write_text(f'[workspaces.shop.secrets]\nAPI_KEY = "{GRANTED}"\n')
        self.owner.call(AddHost("lab", Endpoint(url=engine.docker_host)))
        targets = (f"{self.target}*",)
        shop = Workspace(name="shop", targets=targets, sandbox_host="lab", images=(images.BUSYBOX,))
        self.owner.call(AddWorkspace(shop))
        self.owner.call(AddWorkspace(Workspace(name="guarded", targets=targets, approval=Approval.ALWAYS)))

    def token(self, role="operator", workspace="shop"):
        """A new principal's name, and the environment that makes a command theirs."""
        name = f"{role}-{secrets.token_hex(3)}"
        return name, {"RUNWATCH_TOKEN": self.owner.call(CreateToken(name, workspace, Role(role))).token}

    def has_file(self, path):
        return bool(self.engine.docker("exec", self.container, "ls", "-d", path, check=False))


@contextmanager
def opened_team(home, engine):
    container = engine.container()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNWATCH_HOME", str(home))
        patch.setenv("DOCKER_HOST", f"unix://{home}/no-engine.sock")
        patch.delenv("DOCKER_CONTEXT", raising=False)
        try:
            team = Team(home, engine, container)
            with team.owner:
                yield team
        finally:
            SupervisorClient(home).stop_supervisor()
            engine.remove(container)
