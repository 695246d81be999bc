"""No edit of a workspace removes its sandboxes."""

import pytest

from runwatch.core.model.errors import Conflict
from runwatch.core.model.hosts import EditHost, Endpoint
from runwatch.core.model.sandboxes import ListSandboxes, RemoveSandbox


def test_an_edit_of_something_else_keeps_the_sandboxes_after_their_host_was_edited(team, remote, tmp_path):
    team.workspace("shop")
    box = team.person("ci", "shop", "operator").factory.create()
    (tmp_path / "link.sock").symlink_to(team.lab.docker_host.removeprefix("unix://"))
    team.call(EditHost(team.host, Endpoint(url=f"unix://{tmp_path}/link.sock")))
    team.edit("shop", previews=True)
    assert box.run(["true"]).ending == ("succeeded", 0)
    team.call(EditHost(team.host, Endpoint(url=remote.docker_host)))
    with pytest.raises(Conflict, match="has moved"):
        team.edit("shop", previews=False)
    team.call(EditHost(team.host, Endpoint(url=team.lab.docker_host)))
    assert [one.state for one in team.call(ListSandboxes()).sandboxes] == ["running"]


def test_its_host_for_sandboxes_changes_only_once_they_are_gone(team):
    team.workspace("shop")
    box = team.person("ci", "shop", "operator").factory.create()
    with pytest.raises(Conflict, match="would remove the sandboxes of 'shop' on 'near'"):
        team.edit("shop", sandbox_host=None, images=())
    team.call(RemoveSandbox(box.sandbox.id))
    assert team.edit("shop", sandbox_host=None, images=()).sandbox_host is None
