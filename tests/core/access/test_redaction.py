"""A failure tells a workspace's people neither where a host is nor where the server keeps its files."""

import shutil
from pathlib import Path

import pytest

from runwatch.core.access.scope import redact_message, redact_reply
from runwatch.core.model.access import Workspace
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import HostUnreachable, NotAllowed
from runwatch.core.model.hosts import AddHost, EditHost, Endpoint, ListTargets
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.runs import ListRuns, RunSpec, StartRun
from runwatch.core.model.sandboxes import ListSandboxes, SandboxList
from runwatch.core.store.workspaces import ResolvedWorkspace
from tests.core.access.team import Team
from tests.lab.lab import free_port
from tests.waiting import until

WORKSPACE = ResolvedWorkspace(
    workspace=Workspace(name="shop"),
    id="1",
    endpoints={"prod": Endpoint(url="tcp://10.1.2.3:2376", tls_dir="/etc/keys/prod")},
    target_hosts=("prod",),
    caller_env=CallerEnvironment(),
    first_seq=1,
)


def test_an_address_from_the_ssh_config_reaches_the_owner_alone(home, remote, tmp_path):
    team, config, port = Team(home, remote), tmp_path / "ssh_config", free_port()
    shutil.copy(remote.ssh_config, config)
    try:
        team.call(AddHost("far", Endpoint(url=remote.ssh_url, ssh_config=str(config))))
        team.host = "far"
        team.workspace("shop")
        lead = team.person("lead", "shop", "admin")
        run = lead.start_ready("echo ready; sleep 600")
        config.write_text(f"Port {port}\n{remote.ssh_config.read_text()}")
        team.owner.client.stop_supervisor()
        until(lambda: f"127.0.0.1:{port}" in (team.owner.show(run).reason or ""), "the owner's reason")
        with pytest.raises(HostUnreachable) as refusal:
            lead.start(["true"])
        shown = [
            refusal.value.message,
            lead.show(run).reason,
            lead.call(ListRuns())[0].reason,
            lead.call(ListAudit(outcome="refused"))[0].detail,
            lead.call(ListSandboxes()).unreached["far"],
            next(iter(lead.client.stream(ListTargets()))).host.problem,
        ]
        assert all("can't connect to 'far'" in text for text in shown), shown
        assert not [text for text in shown if str(port) in text or "127.0.0.1" in text]
        assert str(port) in team.call(ListAudit(outcome="refused"))[0].detail
    finally:
        shutil.copy(remote.ssh_config, config)
        team.close()


def test_a_read_only_name_outside_the_workspace_is_not_told(team):
    team.workspace("shop")
    ci = team.person("ci", "shop", "operator")
    team.call(AddHost("vault", Endpoint(url=team.lab.docker_host)))
    team.call(EditHost("vault", read_only=True))
    with pytest.raises(NotAllowed, match="read-only, so nothing"):
        ci.start(["true"])
    with pytest.raises(NotAllowed, match="the same engine as 'vault'"):
        team.call(StartRun(RunSpec(target=ci.target, command=("true",))))
    team.call(EditHost("vault", read_only=False))


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("10.1.2.3:2376 hung up; check key.pem in /etc/keys/prod", "… hung up; check key.pem in …"),
        ("can't use the database /srv/state/runwatch.db", "can't use the database …/runwatch.db"),
        ("there is no program '/srv/app/10.1.2.34'", "there is no program '/srv/app/10.1.2.34'"),
        (
            "its snapshot failed: the cluster of 'prod' can't be reached (no route to k8s.internal); check",
            "its snapshot failed: can't connect to 'prod'; ask the owner to run `runwatch host check`",
        ),
    ],
)
def test_only_what_is_the_servers_is_left_out(message, shown):
    folders = [Path("/srv/state")]
    assert redact_message(message, WORKSPACE, folders) == shown
    assert redact_reply([SandboxList([], {"prod": message})], WORKSPACE, folders) == [
        SandboxList([], {"prod": shown})
    ]
