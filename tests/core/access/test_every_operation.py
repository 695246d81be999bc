"""Every operation, as every role, on things inside the workspace and outside it."""

import copy
from contextlib import ExitStack, closing
from typing import NamedTuple

import pytest

from runwatch.core.access.policy import RULES
from runwatch.core.model import (
    access,
    approvals,
    audit,
    batches,
    files,
    hosts,
    logs,
    previews,
    runs,
    sandboxes,
    settings,
    supervisor,
)
from runwatch.core.model.access import Approval, CredentialKind, Role, Workspace
from runwatch.core.model.errors import NotAllowed
from runwatch.core.model.files import FileKind
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.sandboxes import SandboxSpec
from runwatch.core.supervisor.handlers import operations
from tests.core.access.team import Team, attempt
from tests.core.access.things import Things, nothing_like, unused_name
from tests.core.sharing import shared_home

ROLES = VIEWER, OPERATOR, ADMIN, OWNER = "viewer", "operator", "admin", "owner"
TRUE = RunSpec(target="", command=("true",))


class Row(NamedTuple):
    least: str  # the least role that may
    arguments: object = lambda it: ()  # from the things that it names
    own: bool = False  # an operator may only where the thing is their own
    gated: bool = False  # in a workspace that requires approval
    spends: str | None = None  # the thing that is no use to the next operation


def in_target(it):
    return RunSpec(target=it.target, command=("true",))


UNREACHABLE = Endpoint(url="ssh://127.0.0.1:1", ssh_config="/dev/null")
TABLE = {
    access.GetIdentity: Row(VIEWER),
    access.WatchIdentity: Row(VIEWER),
    access.ReportRefusal: Row(VIEWER, lambda it: [("demo",), "it is not offered"]),
    supervisor.GetSettings: Row(VIEWER),
    hosts.ListHosts: Row(VIEWER),
    hosts.ListTargets: Row(VIEWER),
    hosts.WatchTargets: Row(VIEWER),
    hosts.WatchUsage: Row(VIEWER, lambda it: [(it.target,)]),
    batches.MatchTargets: Row(VIEWER, lambda it: [it.target + "*"]),
    hosts.TailTarget: Row(VIEWER, lambda it: [it.target]),
    hosts.SpoolTarget: Row(VIEWER, lambda it: [it.target]),
    runs.ListRuns: Row(VIEWER, lambda it: [(), None, None, 50, it.run]),
    runs.WatchRuns: Row(VIEWER),
    runs.GetRun: Row(VIEWER, lambda it: [it.running]),
    runs.WaitRun: Row(VIEWER, lambda it: [it.run]),
    runs.FollowRun: Row(VIEWER, lambda it: [it.run]),
    batches.FollowBatch: Row(VIEWER, lambda it: [it.run]),
    batches.SummarizeBatch: Row(VIEWER, lambda it: [it.run]),
    logs.ReadLines: Row(VIEWER, lambda it: [it.spool, 0, 1]),
    logs.SearchLog: Row(VIEWER, lambda it: [it.run, logs.Query("x")]),
    logs.ReadMatches: Row(VIEWER, lambda it: [it.search, 0, 1]),
    logs.FindMatch: Row(VIEWER, lambda it: [it.search, 0]),
    logs.MarkMatches: Row(VIEWER, lambda it: [it.search, ["x"]]),
    sandboxes.ListSandboxes: Row(VIEWER),
    sandboxes.WatchSandboxes: Row(VIEWER),
    sandboxes.GetSandbox: Row(VIEWER, lambda it: [it.sandbox]),
    sandboxes.ListSnapshots: Row(VIEWER),
    previews.ListPreviews: Row(VIEWER),
    previews.WatchPreviews: Row(VIEWER),
    runs.GetSpec: Row(OPERATOR, lambda it: [it.run]),
    runs.StartRun: Row(OPERATOR, lambda it: [in_target(it)]),
    batches.StartBatch: Row(OPERATOR, lambda it: [(it.target,), TRUE]),
    batches.RerunFailed: Row(OPERATOR, lambda it: [it.run]),
    runs.WriteInput: Row(OPERATOR, lambda it: [it.reading, 0, b"", True], spends="reading"),
    runs.CancelRun: Row(OPERATOR, lambda it: [it.running], own=True, spends="running"),
    batches.CancelBatch: Row(OPERATOR, lambda it: [it.running], own=True, spends="running"),
    sandboxes.CreateSandbox: Row(
        OPERATOR, lambda it: [SandboxSpec(snapshot=it.snapshot, network=False)], spends="snapshot"
    ),
    sandboxes.RunFromSnapshot: Row(
        OPERATOR, lambda it: [TRUE, SandboxSpec(snapshot=it.snapshot, network=False)], spends="snapshot"
    ),
    sandboxes.ExtendSandbox: Row(OPERATOR, lambda it: [it.sandbox], own=True),
    sandboxes.TakeSnapshot: Row(OPERATOR, lambda it: [it.sandbox]),
    sandboxes.RemoveSnapshot: Row(OPERATOR, lambda it: [it.snapshot], own=True, spends="snapshot"),
    sandboxes.RemoveSandbox: Row(OPERATOR, lambda it: [it.sandbox], own=True, spends="sandbox"),
    hosts.OpenShell: Row(OPERATOR, lambda it: [it.target, 24, 80]),
    hosts.WriteShell: Row(OPERATOR, lambda it: [it.shell, b"\n"]),
    files.ListFolder: Row(OPERATOR, lambda it: [files.Location(it.target, "/")]),
    files.Download: Row(OPERATOR, lambda it: [files.Location(it.target, "/etc/passwd")]),
    files.Upload: Row(OPERATOR, lambda it: [files.Location(it.target, "/new"), FileKind.FILE]),
    files.WriteUpload: Row(OPERATOR, lambda it: [it.upload, []]),
    previews.OpenPreview: Row(OPERATOR, lambda it: [it.target, 80]),
    previews.ClosePreview: Row(OPERATOR, lambda it: [it.preview], own=True, spends="preview"),
    approvals.ListPending: Row(ADMIN, gated=True),
    approvals.WatchPending: Row(ADMIN, gated=True),
    approvals.GetPending: Row(ADMIN, lambda it: [it.running], gated=True),
    approvals.ApproveRun: Row(ADMIN, lambda it: [it.running], gated=True, spends="running"),
    approvals.DenyRun: Row(ADMIN, lambda it: [it.running], gated=True, spends="running"),
    audit.ListAudit: Row(ADMIN),
    audit.ExportAudit: Row(ADMIN),
    audit.GetAuditHead: Row(OWNER),
    audit.VerifyAudit: Row(OWNER),
    hosts.CheckHosts: Row(OWNER),
    hosts.AddHost: Row(OWNER, lambda it: [unused_name(), it.endpoint]),
    hosts.EditHost: Row(OWNER, lambda it: [it.host, None, "red"]),
    hosts.BeginLogin: Row(OWNER, lambda it: [unused_name(), UNREACHABLE]),
    hosts.LogOut: Row(OWNER, lambda it: [it.host]),
    hosts.RemoveHost: Row(OWNER, lambda it: [it.host], spends="host"),
    access.ListWorkspaces: Row(OWNER),
    access.AddWorkspace: Row(OWNER, lambda it: [Workspace(name=unused_name())]),
    access.EditWorkspace: Row(OWNER, lambda it: [Workspace(name=it.workspace, previews=True)]),
    access.RemoveWorkspace: Row(OWNER, lambda it: [it.workspace], spends="workspace"),
    access.ListCredentials: Row(OWNER),
    access.CreateToken: Row(OWNER, lambda it: [unused_name(), it.workspace, Role.ADMIN]),
    access.AddSshKey: Row(OWNER, lambda it: [unused_name(), it.workspace, Role.ADMIN, unused_name()]),
    access.RevokeCredential: Row(OWNER, lambda it: [CredentialKind.TOKEN, it.token], spends="token"),
    settings.ListSaved: Row(OWNER),
    settings.SaveCommand: Row(OWNER, lambda it: [unused_name(), TRUE]),
    settings.RemoveSaved: Row(OWNER, lambda it: [it.saved], spends="saved"),
    logs.SaveLog: Row(OWNER, lambda it: [it.run, str(it.home / unused_name())]),
    runs.Prune: Row(OWNER, lambda it: [(it.run,)], spends="run"),
    runs.Forget: Row(OWNER, lambda it: [(it.run,)], spends="run"),
    runs.GetDiskUsage: Row(OWNER),
    supervisor.GetStatus: Row(OWNER),
    supervisor.StopSupervisor: Row(OWNER),
}

# The workspace in which not even an admin may, and the operations.
WITHHELD = {
    "gated": (
        *(hosts.OpenShell, hosts.WriteShell, previews.OpenPreview, previews.ClosePreview),
        *(files.ListFolder, files.Download, files.Upload, files.WriteUpload),
    ),
    "bare": (
        *(sandboxes.CreateSandbox, sandboxes.RunFromSnapshot, sandboxes.ExtendSandbox),
        *(sandboxes.RemoveSandbox, sandboxes.TakeSnapshot, sandboxes.RemoveSnapshot),
        *(previews.OpenPreview, previews.ClosePreview),
    ),
}


@pytest.fixture(scope="module")
def server(engine, tmp_path_factory):
    """People of `red` try things on `red` and on `blue`, where one of everything exists throughout."""
    with shared_home(tmp_path_factory) as home, closing(Team(home, engine)) as team, ExitStack() as stack:
        team.factory.configure('[workspaces.blue]\nsecrets = { BLUE_KEY = "blue-value" }')
        team.people, team.blue = {}, {}
        for gated, suffix in enumerate(("", "-gated")):
            options = {"approval": Approval.ALWAYS} if gated else {"previews": True}
            for name in ("red", "blue"):
                team.workspace(name + suffix, max_sandboxes=99, max_snapshots=99, **options)
            people = {role: team.person(role + suffix, "red" + suffix, role) for role in ROLES[:3]}
            people["colleague"] = team.person("colleague" + suffix, "red" + suffix, OPERATOR)
            people[OWNER] = owner = copy.copy(team.owner)
            owner.target, owner.factory = people[VIEWER].target, team.factory
            for person in people.values():
                person.things = stack.enter_context(Things(team, person))
            team.people[gated] = people
            team.blue[gated] = Things(team, team.person("blue-lead" + suffix, "blue" + suffix, ADMIN))
        team.workspace("bare", sandbox_host=None)
        team.admins = {"gated": team.people[True][ADMIN], "bare": team.person("bare-lead", "bare", ADMIN)}
        assert team.blue[True].running and team.blue[False].snapshot and team.blue[False].preview
        stack.enter_context(team.blue[False])
        yield team


def test_every_operation_has_a_row_and_a_rule():
    assert set(TABLE) == set(operations()) == set(RULES)


@pytest.mark.parametrize("kind", TABLE, ids=lambda kind: kind.__name__)
def test_an_operation_as_every_role(server, kind):
    row = TABLE[kind]
    people, blue = server.people[row.gated], server.blue[row.gated]
    colleagues = people["colleague"].things
    for role in ROLES:
        person = people[role]
        if ROLES.index(role) < ROLES.index(row.least):
            for things in (colleagues, blue):
                assert_refused(server, person, kind(*row.arguments(things)))
            continue
        if role != OWNER:
            assert_blind(person, kind, row, blue)
        if row.own and role == OPERATOR:
            assert_refused(server, person, kind(*row.arguments(colleagues)))
        is_anothers = role == VIEWER or row.gated or (row.own and role != OPERATOR)
        maker = people["colleague"] if is_anothers and (role != OWNER or row.least != VIEWER) else person
        answer = attempt(person, kind(*row.arguments(maker.things)))
        maker.things.forget(row.spends)
        assert not isinstance(answer, Exception), (role, answer)
        if role != OWNER:
            assert_nothing_of(blue, answer)


@pytest.mark.parametrize(
    ("workspace", "kind"),
    [(workspace, kind) for workspace, kinds in WITHHELD.items() for kind in kinds],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_an_operation_that_the_workspace_withholds(server, workspace, kind):
    request = kind(*TABLE[kind].arguments(server.blue[False]))
    assert_refused(server, server.admins[workspace], request)
    assert attempt(server.admins[workspace], request).message.startswith("the workspace ")


def test_none_of_that_changed_the_other_workspace(server):
    plain, gated = server.blue[False], server.blue[True]
    assert server.call(runs.GetRun(gated.running)).status == "waiting"
    assert server.call(runs.WaitRun(plain.running, until_started=True)).status == "running"
    sandbox = server.call(sandboxes.GetSandbox(plain.sandbox))
    assert sandbox.time_left_ms < 3_600_000
    assert plain.snapshot in [snapshot.id for snapshot in server.call(sandboxes.ListSnapshots())]
    assert plain.preview in [preview.id for preview in server.call(previews.ListPreviews())]


def assert_refused(server, person, request):
    before = server.call(audit.ListAudit(limit=1))[0].seq
    assert type(attempt(person, request)) is NotAllowed, person.name
    [entry] = [
        one
        for one in server.call(audit.ListAudit(principal=person.name, outcome="refused"))
        if one.seq > before
    ]
    assert (entry.action, entry.via) == (RULES[type(request)].action, "python")


def assert_nothing_of(blue, answer):
    if isinstance(answer, list) and all(hasattr(record, "workspace") for record in answer):
        # Red's own runs and entries may repeat the names that its people tried.
        assert {record.workspace for record in answer} <= {"red", "red-gated"}
    else:
        assert not [name for name in ("blue", *blue.names().values()) if name in repr(answer)]


def assert_blind(person, kind, row, blue):
    """What is blue's is answered for exactly as what does not exist."""
    real = kind(*row.arguments(blue))
    ghosts = nothing_like(blue)
    if (unreal := kind(*row.arguments(ghosts))) == real:
        assert_nothing_of(blue, attempt(person, real))
        return

    def gist(request, things):
        answer = attempt(person, request)
        if isinstance(answer, list):  # runs, each with an id and times of its own
            answer = [(run.status, run.reason) for run in answer]
        text = repr(answer)
        for what in blue.names():
            text = text.replace(getattr(things, what), what)
        return text

    assert gist(real, blue) == gist(unreal, ghosts), person.name
