import pytest

from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.hosts import AddHost, EditHost, Endpoint, ListHosts
from tests.core.hosts.helpers import over_ssh


def test_an_edit_is_saved_and_audited_with_what_changed(client, engine, remote):
    far = over_ssh(remote)
    client.call(AddHost("prod", Endpoint(url=engine.docker_host)))
    client.call(EditHost("prod", color="red", read_only=True))
    client.call(EditHost("prod", color="red"))
    client.call(EditHost("prod", far))
    with pytest.raises(InvalidInput) as refusal:
        client.call(EditHost("prod", color="mauve"))
    assert [(entry.outcome, entry.detail) for entry in client.call(ListAudit(action="host.edit"))] == [
        ("refused", refusal.value.message),
        ("done", f"url {engine.docker_host} -> {far.url}; ssh_config none -> {far.ssh_config}"),
        ("done", f"color none -> red; read-only at {engine.docker_host}"),
    ]
    client.stop_supervisor()
    prod = client.call(ListHosts())[-1]
    assert (prod.name, prod.endpoint, prod.color, prod.read_only) == ("prod", far, "red", True)
