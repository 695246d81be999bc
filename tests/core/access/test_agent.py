import copy
import subprocess

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.credentials import AGENT
from runwatch.core.model.access import CreateToken, GetIdentity, RemoveWorkspace, Role
from runwatch.core.model.errors import Conflict, NotAllowed, NotAuthenticated, NotFound
from runwatch.core.model.hosts import CheckHosts
from runwatch.core.model.runs import ListRuns
from runwatch.core.model.sandboxes import TakeSnapshot, Volume
from tests.cli.driver import RUNWATCH, environment
from tests.core.access.team import attempt
from tests.core.access.test_workspaces import targets_of
from tests.lab import images


@pytest.fixture
def agent(team, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", team.lab.docker_host)
    site = copy.copy(team.owner)
    site.factory = copy.copy(team.factory)
    site.factory.site, site.factory.call = site, site.call
    with SupervisorClient(token=AGENT) as site.client:
        yield site


def test_the_agent_has_only_sandboxes_on_docker(team, agent, start_container):
    agent.target = f"docker/{start_container(team.lab, images.GNU)}"
    snapshot = team.call(TakeSnapshot(team.factory.create().sandbox.id))
    box = agent.factory.create("lab", image=images.GNU)
    run = box.run("echo hi").run
    assert (run.principal, run.workspace, run.target) == ("agent", "agent", "docker/lab.agent")
    assert targets_of(agent) == [run.target]
    for agent.target in (agent.target, "local/scratch", "near/lab.agent"):  # noqa: B020
        with pytest.raises(NotFound):
            agent.start("true")
    tag = f"runwatch-snapshot:{snapshot.id}"
    image_id = team.lab.docker("inspect", "--format", "{{.Id}}", tag)
    for options in (
        {"image": tag},
        {"image": image_id},
        {"image": image_id[7:19]},
        {"volumes": (Volume("/", "/x"),)},
    ):
        with pytest.raises(NotAllowed):
            agent.factory.create(**options)
    assert isinstance(attempt(agent, CheckHosts()), NotAllowed)


def test_a_workspace_of_its_name_takes_the_place_of_the_built_in_one(team, agent):
    assert agent.call(GetIdentity()).workspace.targets == ()
    team.workspace("agent", approval="always")
    agent.target = f"near/{team.containers['agent']}"
    assert agent.start("true").status == "waiting"


def test_the_word_agent_is_no_token(home):
    with SupervisorClient(token="agent") as client, pytest.raises(NotAuthenticated):
        client.call(GetIdentity())


def test_the_built_in_one_gets_nothing_of_a_workspace_that_had_its_name(team, agent):
    team.workspace("agent")
    agent.target = f"near/{team.containers['agent']}"
    run = agent.run("echo private").run
    agent.call(TakeSnapshot(agent.factory.create().sandbox.id))
    team.call(RemoveWorkspace("agent"))
    assert (agent.call(ListRuns()), agent.factory.snapshots()) == ([], [])
    with pytest.raises(NotFound):
        agent.show(run)
    assert team.owner.result(run).stdout == b"private\n"


def test_the_owner_is_told_how_to_change_the_built_in_one(team, agent):
    with pytest.raises(NotFound, match=r"built in; .*`runwatch workspace add agent`"):
        team.call(CreateToken("bot", "agent", Role.OPERATOR))
    edit = [RUNWATCH, "workspace", "edit", "agent", "--previews"]
    assert b"is built in" in subprocess.run(edit, capture_output=True, env=environment()).stderr
    agent.factory.create()
    with pytest.raises(Conflict, match=r"built-in 'agent' still has .*`runwatch sandbox ls`"):
        team.workspace("agent")
