import sqlite3
from contextlib import closing, contextmanager

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import (
    AddWorkspace,
    CreateToken,
    CredentialKind,
    GetIdentity,
    ListCredentials,
    ListWorkspaces,
    RevokeCredential,
    Role,
    Workspace,
)
from runwatch.core.model.approvals import ApproveRun
from runwatch.core.model.errors import Conflict, InvalidInput, NotAuthenticated, NotFound, StorageFailed
from runwatch.core.model.hosts import AddHost, Endpoint, ListHosts, OpenShell, TailTarget
from runwatch.core.model.previews import ListPreviews, OpenPreview
from runwatch.core.model.runs import FollowRun, ListRuns, WatchRuns
from runwatch.core.model.sandboxes import ExtendSandbox
from tests.core.sharing import shared_home
from tests.core.supervisor.feeds import Feed
from tests.sites import Site
from tests.waiting import until


@pytest.fixture
def token(client):
    client.call(AddWorkspace(Workspace(name="shop")))
    return client.call(CreateToken("ci", "shop", Role.OPERATOR)).token


def whoami(**options):
    with SupervisorClient(**options) as client:
        identity = client.call(GetIdentity())
    return identity.principal, identity.role


def test_a_token_is_stored_only_as_a_hash_and_outlasts_the_supervisor(client, token, home, monkeypatch):
    Site(home).kill_supervisor()
    assert (whoami(), whoami(token=token)) == (("owner", "owner"), ("ci", "operator"))
    monkeypatch.setenv("RUNWATCH_TOKEN", f" {token}\n")
    assert whoami() == ("ci", "operator")
    secret = token[-64:].encode()
    assert not [path for path in home.rglob("*") if path.is_file() and secret in path.read_bytes()]


def test_a_token_that_is_empty_or_wrong_is_refused_and_audited(team, token, monkeypatch):
    wrong = [
        "",
        " ",
        "rw_",
        token[:-1],
        token[:-1] + ("0" if token[-1] != "0" else "1"),
        token.upper(),
        "x" * 9999,
    ]
    for text in wrong:
        with monkeypatch.context() as patch, pytest.raises(NotAuthenticated, match=r"empty|not valid"):
            patch.setenv("RUNWATCH_TOKEN", text)
            whoami()
    entries = team.trail(action="sign_in")
    assert [(entry.principal, entry.outcome) for entry in entries] == [("unknown", "refused")] * len(wrong)
    assert token[-20:-1] not in repr(entries)


@pytest.mark.parametrize("ending", ["was revoked", "has expired"])
@pytest.mark.slow
def test_the_end_of_a_token_ends_its_streams_but_not_its_runs(team, ending):
    team.workspace("shop")
    ci = team.person("ci", "shop", "operator", expires_ms=8000 if ending == "has expired" else None)
    run = ci.start_ready("echo ready; sleep 100")
    requests = (
        FollowRun(run.id),
        WatchRuns(),
        TailTarget(ci.target, follow=True),
        OpenShell(ci.target, 24, 80),
    )
    feeds = [Feed(ci.home, request, ci.token).__enter__() for request in requests]
    for feed in feeds:
        feed.until(lambda: feed.replies)  # noqa: B023
    if ending == "was revoked":
        team.call(RevokeCredential(CredentialKind.TOKEN, "ci"))
    until(lambda: all(feed.ended for feed in feeds))
    assert [(type(feed.error), ending in feed.error.message) for feed in feeds] == [
        (NotAuthenticated, True)
    ] * 4
    for _ in range(2):  # on the connection that was open, and after a restart
        with pytest.raises(NotAuthenticated, match=ending):
            ci.call(ListRuns())
        team.owner.kill_supervisor()
    assert team.owner.show(run).status == "running"
    assert [entry.outcome for entry in team.trail(action="shell.close")] == ["done"]


def test_a_name_is_one_principal_and_can_be_used_again_after_revoking(client, token):
    for name in ("ci", "CI"):
        with pytest.raises(Conflict, match="ci has a token already"):
            client.call(CreateToken(name, "shop", Role.ADMIN))
    client.call(RevokeCredential(CredentialKind.TOKEN, "ci"))
    again = client.call(CreateToken("ci", "shop", Role.VIEWER)).token
    assert whoami(token=again) == ("ci", "viewer")
    with pytest.raises(NotAuthenticated, match="revoked"):
        whoami(token=token)
    assert [bool(one.revoked_at) for one in client.call(ListCredentials())] == [True, False]


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    """One supervisor for the requests that it refuses."""
    with shared_home(tmp_path_factory) as home, SupervisorClient(home) as client:
        client.call(AddWorkspace(Workspace(name="shop")))
        client.call(CreateToken("ci", "shop", Role.OPERATOR))
        yield client


@pytest.mark.parametrize(
    ("request_", "error", "words"),
    [
        (CreateToken("Owner", "shop", Role.VIEWER), InvalidInput, "user's name"),
        (CreateToken("a b", "shop", Role.VIEWER), InvalidInput, "user's name"),
        (CreateToken("x", "shop", Role.OWNER), InvalidInput, "no credential is the owner"),
        (CreateToken("x", "shop", Role.VIEWER, 0), InvalidInput, "above zero"),
        (CreateToken("x", "shpo", Role.VIEWER), NotFound, "did you mean 'shop'"),
        (RevokeCredential(CredentialKind.SSH_KEY, "ci"), NotFound, "no ssh-key 'ci'"),
    ],
)
def test_bad_input_is_refused(owner, request_, error, words):
    with pytest.raises(error, match=words):
        owner.call(request_)
    assert len(owner.call(ListCredentials())) == 1


@contextmanager
def unwritable_trail(home):
    with closing(sqlite3.connect(home / "runwatch.db", isolation_level=None)) as database:
        database.execute(
            "CREATE TRIGGER fault BEFORE INSERT ON audit BEGIN SELECT raise(FAIL, 'broken'); END"
        )
        try:
            yield
        finally:
            database.execute("DROP TRIGGER fault")


def test_with_no_trail_nothing_is_started_or_granted_but_stopping_and_revoking_work(team, home):
    team.workspace("shop", approval="always", allow=(("sleep", "..."),))
    ci = team.person("ci", "shop", "operator")
    box, waiting, going = ci.factory.create(), ci.start("touch /approved"), ci.start(["sleep", "7002"])
    until(lambda: ci.sleepers(7002))
    with unwritable_trail(home):
        for attempt in (
            lambda: ci.start(["sleep", "7003"]),
            ci.factory.create,
            lambda: ci.call(ExtendSandbox(box.sandbox.id)),
            lambda: team.call(ApproveRun(waiting.id)),
            lambda: team.call(CreateToken("more", "shop", Role.ADMIN)),
            lambda: team.call(AddWorkspace(Workspace(name="more"))),
            lambda: team.edit("shop", approval="never"),
            lambda: team.call(AddHost("more", Endpoint(url=team.lab.docker_host))),
            lambda: next(team.owner.client.stream(OpenShell(ci.target, 24, 80))),
        ):
            with pytest.raises(StorageFailed):
                attempt()
        assert ci.show(waiting).status == "waiting"
        ci.cancel(going)
        until(lambda: not ci.sleepers(7002))
        team.call(RevokeCredential(CredentialKind.TOKEN, "ci"))
    team.owner.kill_supervisor()
    with pytest.raises(NotAuthenticated):
        ci.call(ListRuns())
    assert [(one.name, one.approval) for one in team.call(ListWorkspaces())] == [("shop", "always")]
    assert "more" not in repr([team.call(ListHosts()), team.call(ListCredentials())])
    assert (ci.sleepers(7003), ci.look("ls /approved"), team.factory.present()) == (0, "", {box.sandbox.id})
    assert team.factory.status(box).expires_at == box.sandbox.expires_at


def test_revoking_closes_that_persons_previews_and_no_others(team):
    team.workspace("shop", previews=True)
    for name, port in (("ci", 80), ("oncall", 81)):
        person = team.person(name, "shop", "operator")
        person.call(OpenPreview(person.target, port))
    team.call(RevokeCredential(CredentialKind.TOKEN, "ci"))
    assert [preview.principal for preview in team.call(ListPreviews())] == ["oncall"]
