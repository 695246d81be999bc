import json

import pytest

from runwatch.core.access.policy import RULES
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import AddWorkspace, CreateToken, Role, Workspace
from runwatch.core.model.audit import ExportAudit, ListAudit
from runwatch.core.store.audit import AuditEvent, append
from tests.cli.driver import only_line
from tests.cli.reference import PAGE
from tests.trails import opened, write_trail


@pytest.fixture(scope="module")
def token(shared_home):
    """An admin's, in a workspace whose name an earlier one had."""
    write_trail(shared_home, [{"workspace": "shop", "detail": "earlier"}] * 2)
    with SupervisorClient(shared_home) as owner:
        owner.call(AddWorkspace(Workspace(name="shop")))
        token = owner.call(CreateToken("oncall", "shop", Role.ADMIN)).token
    with opened(shared_home) as connection:
        for name in (None, "shop", "lab"):
            event = AuditEvent(
                principal="ci", workspace=name, via="cli", action="run.start", outcome="done", detail=name
            )
            append(connection, event)
    return token


@pytest.mark.parametrize(
    ("filters", "details"),
    [
        ({}, ["shop"]),
        ({"action": "*"}, ["shop"]),
        ({"workspace": "shop"}, ["shop"]),
        ({"workspace": "lab"}, []),
        ({"text": "earlier"}, []),
    ],
)
def test_no_filter_takes_an_admin_beyond_their_workspace(home, token, filters, details):
    with SupervisorClient(home, token=token) as admin:
        listed = admin.call(ListAudit(principal="ci", **filters))
        pages = admin.stream(ExportAudit(principal="ci", after=-1, **filters))
        assert [entry for page in pages for entry in page] == listed
        assert [entry.detail for entry in listed] == details
        assert admin.call(ListAudit(before=3, **filters)) == []


def test_an_admin_exports_but_only_the_owner_checks_the_chain(cli, token):
    admin = {"RUNWATCH_TOKEN": token}
    lines = cli("audit", "export", env=admin).stdout.splitlines()
    assert {json.loads(line)["workspace"] for line in lines} == {"shop"}
    for command in ("verify", "head"):
        done = cli("audit", command, env=admin, status=1)
        assert (done.stdout, "takes the owner" in only_line(done.stderr)) == (b"", True)
    assert cli.json("audit verify")["ok"]


def test_the_page_names_the_action_of_every_request():
    page = PAGE.with_name("audit-reference.md").read_text()
    assert [rule.action for rule in RULES.values() if f"`{rule.action}`" not in page] == []
