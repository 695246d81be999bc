"""A run that has not started needs the rights of now, and not those of when it was asked for."""

import pytest

from runwatch.core.model.access import Approval, CredentialKind, GetIdentity, RevokeCredential
from runwatch.core.model.approvals import ApproveRun, ListPending
from runwatch.core.model.errors import Conflict, NotAuthenticated
from runwatch.core.model.hosts import AddHost, EditHost, RemoveHost
from tests.core.access.team import attempt
from tests.lab import images
from tests.waiting import until


def assert_denied(team, run, words):
    until(lambda: team.owner.show(run).status.finished, "its denial")
    ended = team.owner.show(run)
    assert (ended.status, ended.started_at, ended.approved_by) == ("denied", None, None)
    assert words in ended.reason


def assert_too_late_to_approve(team, run, words):
    with pytest.raises(Conflict, match=words):
        team.call(ApproveRun(run.id))
    assert_denied(team, run, words)


def test_a_request_does_not_outlive_its_credential(team):
    team.workspace("prod", approval=Approval.ALWAYS)
    brief = team.person("brief", "prod", "operator", expires_ms=5000)
    run = brief.start("touch /ran")
    until(lambda: isinstance(attempt(brief, GetIdentity()), NotAuthenticated))
    assert_too_late_to_approve(team, run, "access of brief")


def test_a_request_does_not_outlive_the_grant_of_its_secret(team):
    team.workspace("prod", approval=Approval.ALWAYS)
    team.factory.configure('[workspaces.prod]\nsecrets = { KEY = "granted-value" }')
    oncall = team.person("oncall", "prod", "operator")
    own = oncall.start("echo $KEY", secrets={"KEY": ""})
    its_sandboxes = oncall.factory.carry("echo $KEY", secrets={"KEY": ""})
    team.factory.configure()
    for run in (own, its_sandboxes):
        assert_too_late_to_approve(team, run, "KEY is no longer granted")


def test_a_request_does_not_outlive_its_host(team):
    team.workspace("prod", approval=Approval.ALWAYS)
    run = team.person("oncall", "prod", "operator").start("touch /ran")
    endpoint = team.call(EditHost(team.host, None, "red")).endpoint
    team.call(RemoveHost(team.host))
    try:
        assert_too_late_to_approve(team, run, "no longer in its workspace")
    finally:
        team.call(AddHost(team.host, endpoint))


@pytest.mark.parametrize(
    "change",
    [{"images": (images.GNU,)}, {"network": False}, {"memory_bytes": 64 << 20}, {"max_ttl_ms": 60_000}],
    ids=lambda change: next(iter(change)),
)
def test_a_sandbox_that_is_yet_to_be_made_keeps_to_the_limits_of_now(team, change):
    team.workspace("prod", approval=Approval.ALWAYS)
    oncall = team.person("oncall", "prod", "operator")
    carried, plain = oncall.factory.carry("true"), oncall.start("true")
    team.edit("prod", **change)
    assert_denied(team, carried, "sandboxes")
    assert [one.run.id for one in team.call(ListPending())] == [plain.id]
    assert not team.factory.present()


def test_an_edit_that_takes_nothing_from_a_request_leaves_it_be(team, start_container):
    labels = ("--label", "com.docker.compose.project=store", "--label", "com.docker.compose.service=web")
    team.workspace("prod", approval=Approval.ALWAYS, targets=("near/store",), memory_bytes=64 << 20)
    oncall = team.person("oncall", "prod", "operator")
    oncall.target = f"near/{start_container(team.lab, images.BUSYBOX, *labels, name='store-web-1')}"
    runs = oncall.start("true"), oncall.factory.carry("true")
    team.edit("prod", memory_bytes=128 << 20, images=(images.GNU, images.BUSYBOX), previews=True)
    team.owner.kill_supervisor()
    for run in runs:
        assert oncall.result(team.call(ApproveRun(run.id))).ending == ("succeeded", 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda team: team.call(RevokeCredential(CredentialKind.TOKEN, "ci")), "access of ci"),
        (lambda team: team.edit("shop", targets=()), "no longer in its workspace"),
        (lambda team: team.edit("shop", approval=Approval.ALWAYS), "now requires approval"),
    ],
    ids=["revoked", "target", "approval"],
)
@pytest.mark.slow
def test_a_queued_run_is_denied_and_one_that_has_started_goes_on(team, change, words):
    team.workspace("shop")
    team.factory.configure("[limits]\nruns_per_host = 1")
    ci = team.person("ci", "shop", "operator")
    going = ci.start_ready("echo ready; until [ -e /go ]; do sleep 0.05; done")
    queued = ci.start("touch /ran")
    change(team)
    team.owner.kill_supervisor()
    ci.look("touch /go")
    assert team.owner.result(going).ending == ("succeeded", 0)
    assert_denied(team, queued, words)
    assert ci.look("ls /ran") == ""


def test_a_run_that_broken_settings_deny_is_not_told_where_they_are(team):
    team.workspace("shop")
    team.factory.configure("[limits]\nruns_per_host = 1")
    ci = team.person("ci", "shop", "operator")
    ci.start_ready("echo ready; until [ -e /go ]; do sleep 0.05; done")
    queued = ci.start("touch /ran")
    file = team.owner.home / "hosts.toml"
    whole = file.read_text()
    file.write_text(f"{whole}\nread_only = tru")
    try:
        ci.look("touch /go")
        assert_denied(team, queued, "settings have a mistake")
        assert "hosts.toml" not in team.owner.show(queued).reason
    finally:
        file.write_text(whole)
