import pytest

from runwatch.core.access.policy import needs_approval
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import Approval, CredentialKind, RevokeCredential, Workspace
from runwatch.core.model.approvals import (
    ApproveRun,
    DenyRun,
    GetPending,
    ListPending,
    WatchPending,
    pending_fields,
)
from runwatch.core.model.batches import StartBatch
from runwatch.core.model.errors import Conflict, NotAllowed, TooLarge
from runwatch.core.model.files import Download, FileKind, ListFolder, Location, Upload
from runwatch.core.model.hosts import OpenShell
from runwatch.core.model.previews import OpenPreview
from runwatch.core.model.runs import RunSpec, StartRun, WriteInput
from runwatch.core.model.sandboxes import TakeSnapshot, Volume
from tests.core.access.team import attempt
from tests.core.supervisor.feeds import Feed
from tests.waiting import until

ALLOW = (("git", "status"), ("ls", "..."), ("sh", "-c", "df | sort"), ("bash",), ("env", "sh", "-c"))


@pytest.fixture
def people(team):
    team.workspace("prod", approval=Approval.ALWAYS, allow=ALLOW, previews=True)
    team.factory.configure('[workspaces.prod]\nsecrets = { KEY = "granted-value" }')
    return team.person("oncall", "prod", "operator"), team.person("lead", "prod", "admin")


@pytest.mark.parametrize(
    ("command", "options", "waits"),
    [
        (("git", "status"), {}, False),
        (("git", "status"), {"timeout_ms": 5, "tty": True}, False),
        (("git", "status", "--output=/app/x"), {}, True),
        (("ls",), {}, False),
        (("ls", "-l", "/app"), {}, False),
        (("sh", "-c", "df | sort"), {}, False),
        (("git",), {}, True),
        (("git", "statusx"), {}, True),
        (("git status",), {}, True),
        (("git", "-c", "x", "status"), {}, True),
        (("./ls",), {}, True),
        (("sh", "-c", "ls"), {}, True),
        (("sh", "-c", "df | sort; reboot"), {}, True),
        (("sh", "-c", "df | sort", "more"), {}, True),
        (("bash", "-c", "reboot"), {}, True),
        (("env", "sh", "-c", "reboot"), {}, True),
        *(
            (("ls",), option, True)
            for option in (
                {"user": "0"},
                {"workdir": "/"},
                {"env": {"A": ""}},
                {"stdin": True},
                {"secret_names": ("K",)},
                {"no_log": True},
                {"bridge": True},
            )
        ),
    ],
)
def test_the_allow_list_matches_whole_arguments_of_a_plain_command(command, options, waits):
    workspace = Workspace(name="prod", approval=Approval.ALWAYS, allow=ALLOW)
    assert needs_approval(workspace, RunSpec(target="web", command=command, **options)) == waits


def test_exactly_what_was_shown_runs_after_approval_and_a_restart(team, people):
    oncall, lead = people
    assert oncall.run(["ls", "/etc/passwd"]).ending == ("succeeded", 0)
    script, stdin = 'touch /tmp/ran; echo "$(id -un) $PWD $MODE ${#KEY}"; cat', b"line\xe2\x80\xae\n" * 50_000
    with Feed(lead.home, WatchPending(), lead.token) as inbox:
        inbox.until(lambda: inbox.replies == [[]])
        options = {"user": "nobody", "workdir": "/etc", "env": {"MODE": "safe"}, "stdin": True}
        run = oncall.start(script, secrets={"KEY": "a value of my own"}, **options)
        assert run.status == "waiting"
        with pytest.raises(Conflict, match="still being sent"):
            lead.call(ApproveRun(run.id))
        oncall.client.write_input(run.id, [stdin[:1000], stdin[1000:]])
        inbox.until(lambda: [one.run.id for one in inbox.replies[-1]] == [run.id])
        team.owner.kill_supervisor()
        assert oncall.call(WriteInput(run.id, len(stdin), b"smuggled", end=True)) is False
        shown = lead.call(GetPending(run.id))
        assert (shown.env, shown.secret_names, shown.stdin) == ({"MODE": "safe"}, ("KEY",), stdin)
        assert shown.target_id == team.lab.docker("inspect", "--format", "{{.Id}}", oncall.container)
        assert oncall.look("ls /tmp/ran") == ""
        lead.call(ApproveRun(run.id, "looks right"))
        team.owner.kill_supervisor()
        inbox.until(lambda: inbox.replies[-1] == [])
    result = oncall.result(run)
    assert (result.stdout, result.run.approved_by) == (b"nobody /etc safe 13\n" + stdin, "lead")
    assert result.run.approval_reason == "looks right"
    assert [(one.principal, one.action, one.outcome) for one in team.trail(run=run.id, workspace="prod")] == [
        ("oncall", "run.start", "waiting"),
        ("lead", "run.approve", "refused"),
        ("lead", "run.approve", "done"),
        ("oncall", "run.end", "succeeded"),
    ]
    until(lambda: not list(team.owner.home.glob("approvals/*")))


def test_it_runs_in_that_very_container_or_not_at_all(team, people):
    oncall, lead = people
    run = oncall.start("touch /ran")
    team.lab.remove(oncall.container)
    team.lab.container(name=oncall.container)
    lead.call(ApproveRun(run.id))
    assert (oncall.result(run).run.status, oncall.look("ls /ran")) == ("not_started", "")


def test_nobody_approves_their_own_and_the_owner_needs_no_approval(team, people):
    _, lead = people
    run = lead.start("echo mine")
    with pytest.raises(NotAllowed, match="your own"):
        lead.call(ApproveRun(run.id))
    team.call(ApproveRun(run.id))
    assert lead.result(run).run.approved_by == "owner"
    with pytest.raises(Conflict, match="does not wait"):
        team.call(DenyRun(run.id))
    team.owner.target = lead.target
    assert team.owner.run("echo free").run.workspace is None


def test_a_request_that_is_not_approved_never_runs(team, people):
    oncall, lead = people
    denied, cancelled = oncall.start("touch /ran"), oncall.start("touch /ran")
    assert lead.call(DenyRun(denied.id, "not today")).reason == "it was denied by lead (not today)"
    oncall.cancel(cancelled)
    cut_off, too_long = (oncall.start("touch /ran", stdin=True) for _ in range(2))
    with SupervisorClient(token=oncall.token) as writer:
        writer.call(WriteInput(cut_off.id, 0, b"half"))
    with pytest.raises(TooLarge, match="1 MiB"):
        oncall.client.write_input(too_long.id, [bytes(1 << 20), b"x"])
    narrowed = oncall.start("touch /ran")
    team.edit("prod", sandbox_host=None, images=())
    revoked = oncall.start("touch /ran")
    team.call(RevokeCredential(CredentialKind.TOKEN, "oncall"))
    team.factory.configure('[approvals]\nexpiry = "1s"')
    expired = lead.start("touch /ran")
    team.owner.kill_supervisor()
    reasons = {
        denied: "not today",
        cut_off: "cut off",
        too_long: "1 MiB",
        narrowed: "narrowed",
        revoked: "revoked",
        expired: "in time",
    }
    for run, words in reasons.items():
        ended = lead.result(run).run
        assert (ended.status, ended.started_at, words in ended.reason) == ("denied", None, True)
        with pytest.raises(Conflict):
            team.call(ApproveRun(run.id))
    assert lead.result(cancelled).run.status == "cancelled"
    assert (lead.call(ListPending()), lead.look("ls /ran")) == ([], "")


def test_shells_copies_previews_batches_and_sandboxes_are_no_way_around_it(people):
    oncall, lead = people
    place = Location(lead.target, "/etc")
    for request in (
        OpenShell(lead.target, 24, 80),
        ListFolder(place),
        Download(place),
        Upload(place, FileKind.FILE),
        OpenPreview(lead.target, 80),
    ):
        assert "requires approval" in attempt(lead, request).message
    with pytest.raises(NotAllowed, match="LD_PRELOAD is not granted"):
        oncall.start(["ls"], secrets={"LD_PRELOAD": "/unseen.so"})
    [in_batch] = oncall.call(StartBatch((oncall.target,), RunSpec(target="", command=("id",))))
    in_sandbox = oncall.factory.create(env={"PATH": "/elsewhere:/bin"}).start(["ls"])
    carried = oncall.factory.carry("echo carried")
    pending = {one.run.id: one for one in lead.call(ListPending())}
    assert list(pending) == [in_batch.id, in_sandbox.id, carried.id]
    assert pending[in_sandbox.id].env == {"PATH": "/elsewhere:/bin"}
    dropped = oncall.factory.carry("echo dropped")
    lead.call(DenyRun(dropped.id))
    lead.call(ApproveRun(carried.id))
    assert oncall.result(carried).stdout == b"carried\n"
    assert [one.id for one in oncall.factory.listed()] == [in_sandbox.sandbox]


def test_what_a_sandbox_is_made_from_and_mounts_is_shown(people):
    oncall, lead = people
    box = oncall.factory.create(volumes=(Volume("data", "/data"),))
    snapshot = oncall.call(TakeSnapshot(box.sandbox.id)).id

    def shown(run):
        fields = pending_fields(lead.call(GetPending(run.id)))
        return {
            label: lines[0][0].text for label, lines in fields if label in ("image", "snapshot", "volume")
        }

    image = {"image": oncall.factory.image}
    assert shown(box.start("rm -r /data/*")) == image | {"volume": f"{box.sandbox.volumes[0].source}:/data"}
    assert shown(oncall.factory.carry("true")) == {"snapshot": "latest"}
    assert shown(oncall.factory.carry("true", fresh=True)) == image
    assert shown(oncall.factory.carry("true", snapshot=snapshot)) == image | {"snapshot": snapshot}


def test_a_sandboxes_values_are_shown_to_an_approver_but_not_to_another_who_asks(team, people):
    oncall, lead = people
    box = oncall.factory.create(env={"PW": "hunter2"}).sandbox
    run = lead.call(StartRun(RunSpec(target=box.id, command=("true",), env={"MINE": "1"})))
    assert lead.call(GetPending(run.id)).env == {"PW": "***", "MINE": "1"}
    assert team.call(GetPending(run.id)).env == {"PW": "hunter2", "MINE": "1"}
