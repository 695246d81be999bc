from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import AddWorkspace, ListWorkspaces, RemoveWorkspace, WatchIdentity, Workspace
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.batches import MatchTargets
from runwatch.core.model.errors import (
    Conflict,
    HostUnreachable,
    InvalidInput,
    InvalidSettings,
    NotAllowed,
    NotAuthenticated,
    NotFound,
    StorageFailed,
    TooMany,
)
from runwatch.core.model.hosts import (
    AddHost,
    Endpoint,
    ListHosts,
    ListTargets,
    OpenShell,
    RemoveHost,
    WatchTargets,
)
from runwatch.core.model.previews import ListPreviews, OpenPreview
from runwatch.core.model.runs import GetRun, Launch, ListRuns, RunSpec, StartRun, WatchRuns, WriteInput
from runwatch.core.model.sandboxes import GetSandbox, RemoveSandbox, TakeSnapshot, Volume
from runwatch.core.model.supervisor import GetSettings
from tests.core.access.team import Team, attempt
from tests.core.sharing import shared_home
from tests.core.supervisor.feeds import Feed
from tests.lab import images
from tests.waiting import until


def targets_of(person):
    return [target.target for listing in person.client.stream(ListTargets()) for target in listing.targets]


def test_its_people_see_its_targets_and_runs_and_no_others(team):
    team.workspace("red"), team.workspace("blue")
    one, two, other = (
        team.person("one", "red", "operator"),
        team.person("two", "red", "admin"),
        team.person("other", "blue", "admin"),
    )
    team.owner.target = one.target
    with Feed(two.home, WatchRuns(), two.token) as feed:
        feed.until(lambda: feed.replies)
        foreign = [other.run("true").run, team.owner.run("true").run]
        own = one.run("true", key="same").run
        feed.until(lambda: feed.replies[-1] and feed.replies[-1][-1].status == "succeeded")
    assert {run.id for batch in feed.replies for run in batch} == {own.id}
    assert [run.workspace for run in (own, *foreign)] == ["red", "blue", None]
    assert two.call(ListRuns()) == [own] and len(team.call(ListRuns())) == 3
    assert targets_of(one) == [one.target] == [target.target for target in one.call(MatchTargets("*"))]
    assert {entry.workspace for entry in two.call(ListAudit())} == {"red"}
    assert two.call(ListAudit(workspace="blue")) == []
    foreign_id = team.lab.docker("inspect", "--format", "{{.Id}}", other.container)
    for one.target in (
        "local/scratch",
        "scratch",
        other.container,
        f"near/{foreign_id}",
        foreign_id[:12],
        other.container[:-1],
    ):
        with pytest.raises(NotFound) as refusal:
            one.start("true")
        assert other.container not in refusal.value.message.replace(one.target, "")
    assert len(team.trail(principal="one", outcome="refused")) == 6
    with pytest.raises(NotAllowed, match="two's to write"):
        one.call(WriteInput(two.start(["cat"], stdin=True).id, 0, b"x"))


def test_a_glob_takes_in_a_compose_project_but_never_a_sandbox(team, start_container):
    team.workspace("shop", targets=("near/shop-*",)), team.workspace("all", targets=("*",))
    labels = ("--label", "com.docker.compose.project=shop", "--label", "com.docker.compose.service=api")
    start_container(team.lab, images.BUSYBOX, *labels, name="shop-api-1")
    shop, everything = team.person("shop", "shop", "operator"), team.person("all", "all", "admin")
    for shop.target in ("shop", "near/shop"):
        assert shop.run("true", service="api").run.target == "near/shop-api-1"
    boxes = [team.factory.create("shop-lab").sandbox, shop.factory.create("lab").sandbox]
    assert "near/shop-api-1" in targets_of(everything)
    assert not {"local/scratch", *(box.target for box in boxes)} & set(targets_of(everything))
    for box in boxes:
        for everything.target in (box.id, box.target, box.target_name):
            with pytest.raises(NotFound, match="there is no target"):
                everything.start("true")


def test_a_refusal_contacts_no_host_and_a_failure_shows_no_path(home, remote):
    with closing(Team(home, remote, over_ssh=True)) as team:
        team.workspace("shop")
        ci, viewer = team.person("ci", "shop", "operator"), team.person("reader", "shop", "viewer")
        remote.stop_sshd()
        try:
            with pytest.raises(NotAllowed, match="takes an operator, and reader is a viewer"):
                viewer.start("true")
            with pytest.raises(HostUnreachable) as failure:
                ci.start("true")
            shown = [failure.value, list(ci.client.stream(ListTargets())), ci.call(ListHosts())]
            for ci.target in ("far/another", "another"):
                with pytest.raises(NotFound):
                    ci.start("true")
            with pytest.raises(NotAllowed):
                ci.factory.create(image="unlisted")
        finally:
            remote.start_sshd()
        team.owner.configure("[limits]\nlog_sise = 1")
        with pytest.raises(InvalidSettings) as broken:
            ci.call(ListRuns())
        assert "/tmp" not in repr([*shown, broken.value]) and "log_sise" not in broken.value.message


def test_a_workspace_stays_with_the_engine_that_it_was_given(team, remote, monkeypatch, start_container):
    name = start_container(team.lab)
    start_container(remote, name=name)
    team.lab.docker("exec", name, "touch", "/first")
    team.owner.client.close()
    monkeypatch.setenv("DOCKER_HOST", team.lab.docker_host)
    team.workspace("shop", targets=(f"docker/{name}", f"near/{name}"), sandbox_host=None)
    team.owner.client.close()
    monkeypatch.setenv("DOCKER_HOST", remote.docker_host)
    team.edit("shop", previews=True)
    ci = team.person("ci", "shop", "operator")
    ci.target = f"docker/{name}"
    assert ci.run(["ls", "/first"]).ending == ("succeeded", 0)
    team.call(RemoveHost("near"))
    team.call(AddHost("near", Endpoint(url=remote.docker_host)))
    assert targets_of(ci) == [f"docker/{name}"]


def test_narrowing_ends_what_is_open_and_widening_does_not(team):
    team.workspace("shop", previews=True)
    ci = team.person("ci", "shop", "operator")
    with pytest.raises(NotAllowed, match="port of the server"):
        ci.call(OpenPreview(ci.target, 80, local_port=8080))
    ci.call(OpenPreview(ci.target, 80))
    requests = OpenShell(ci.target, 24, 80), WatchTargets(), WatchIdentity()
    with (
        Feed(ci.home, requests[0], ci.token) as shell,
        Feed(ci.home, requests[1], ci.token) as watch,
        Feed(ci.home, requests[2], ci.token) as me,
    ):
        until(lambda: shell.replies and me.replies and watch.replies and watch.replies[-1].targets)
        team.edit("shop", max_sandboxes=99)
        me.until(lambda: me.replies[-1].workspace.max_sandboxes == 99)
        assert not shell.ended and team.call(ListPreviews())
        team.edit("shop", targets=("near/nothing",))
        watch.until(lambda: watch.replies[-1].host.state == "up" and not watch.replies[-1].targets)
        until(lambda: shell.ended)
    assert isinstance(shell.error, NotAllowed) and not team.call(ListPreviews())


def test_secrets_come_from_its_own_grants_and_no_setting_leaks(team, home):
    (home / "key").write_bytes(b"\xef\xbb\xbffrom-a-file\r\n")
    team.factory.configure(
        '[workspaces.red]\nsecrets = { ONE = "red-value" }\n'
        'secret_files = { TWO = "key", LOST = "nowhere" }\n'
        '[workspaces.blue]\nsecrets = { THREE = "blue-value" }\n[commands.private]\ncommand = "ls"'
    )
    team.workspace("red")
    ci = team.person("ci", "red", "operator")

    def run(*names, **values):
        spec = RunSpec(
            target=ci.target, command=("sh", "-c", 'echo "${#ONE} ${#TWO} $ONE"'), secret_names=names
        )
        return ci.result(ci.call(StartRun(spec, Launch(secrets=values)))).stdout

    assert run("ONE", "TWO").startswith(b"9 11 ") and b"red-value" not in run("ONE")
    assert run("ONE", ONE="mine").startswith(b"4 0 ")
    with pytest.raises(NotAllowed, match="THREE is not granted to 'red', which has LOST, ONE, TWO"):
        run("THREE")
    with pytest.raises(StorageFailed, match="file of the secret LOST can't be read"):
        run("LOST")
    assert not [word for word in ("-value", "blue", "private") if word in repr(ci.call(GetSettings()))]
    assert "-value" not in repr([team.call(GetSettings()), team.trail()])


@pytest.mark.parametrize(
    ("saved", "value"), [(b"a\rb\r\nc\n", b"a\rb\r\nc"), (b"a\r", b"a\r"), (b"a\r\nb\r\n", b"a\r\nb")]
)
def test_a_granted_file_is_exact_but_for_its_last_line_ending(team, saved, value):
    (team.owner.home / "exact").write_bytes(saved)
    name = f"exact-{saved.hex()}"
    team.factory.configure(f'[workspaces.{name}]\nsecret_files = {{ KEY = "exact" }}')
    team.workspace(name)
    ci = team.person(name, name, "operator")
    spec = RunSpec(
        target=ci.target, command=("sh", "-c", 'printf %s "$KEY" | od -An -tx1'), secret_names=("KEY",)
    )
    assert bytes.fromhex(ci.result(ci.call(StartRun(spec))).stdout.decode()) == value


def test_sandbox_names_volumes_snapshots_and_networks_are_its_own(team):
    team.workspace("red"), team.workspace("blue")
    people = [team.person("one", "red", "operator"), team.person("two", "blue", "operator"), team.owner]
    team.owner.factory = team.factory
    boxes = [person.factory.create("lab", volumes=(Volume("data", "/data"),)) for person in people]
    assert [box.sandbox.target for box in boxes] == ["near/lab.red", "near/lab.blue", "near/lab"]
    for number, box in enumerate(boxes):
        box.target = "lab"
        assert box.run(f"echo {number} | tee -a /data/file >own; cat /data/file").stdout == b"%d\n" % number
        box.call(TakeSnapshot("lab"))
    for number, person in enumerate(people):
        assert person.factory.carried("cat own").stdout == b"%d\n" % number
    inspected = team.lab.docker(
        "inspect", "--format", "{{.HostConfig.NetworkMode}}", "lab.red", "lab.blue", "lab"
    )
    assert len(set(inspected.split())) == 3
    neighbour = people[0].factory.create("next")
    gateways = [box.run("ip route | head -1").stdout for box in (neighbour, *boxes)]
    assert gateways[0] == gateways[1] and len(set(gateways)) == 3
    assert (len(people[0].factory.snapshots()), len(team.factory.snapshots())) == (2, 6)
    people[1].call(RemoveSandbox("lab"))
    with pytest.raises(NotFound, match="is gone"):
        people[1].call(GetSandbox("lab"))
    with pytest.raises(NotFound, match="there is no sandbox"):
        people[0].call(GetSandbox(boxes[1].sandbox.id))
    networks = team.lab.docker("network", "ls")
    assert ("runwatch-red-" in networks, "runwatch-blue-" in networks) == (True, False)


def test_a_name_is_taken_by_its_own_sandboxes_and_not_by_the_owners(team):
    team.workspace("red", approval="always")
    one = team.person("one", "red", "operator")
    team.factory.create("lab")
    assert one.factory.create("lab").sandbox.target == "near/lab.red"
    one.factory.carry("true", name="unmade")
    with pytest.raises(Conflict, match="exists already"):
        one.factory.create("unmade")


def test_snapshots_that_are_taken_at_once_keep_to_its_limit(team):
    team.workspace("red", max_snapshots=2)
    one = team.person("one", "red", "operator")
    request = TakeSnapshot(one.factory.create().sandbox.id)
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: attempt(one, request), range(6)))
    assert (len(one.factory.snapshots()), sum(isinstance(answer, TooMany) for answer in answers)) == (2, 4)


def test_its_sandboxes_keep_to_its_images_and_limits(team):
    limits = {
        "cpus": 0.5,
        "memory_bytes": 64 << 20,
        "max_ttl_ms": 600_000,
        "max_sandboxes": 1,
        "max_snapshots": 1,
    }
    assert team.workspace("shop", network=False, **limits).images == (images.BUSYBOX,)
    ci = team.person("ci", "shop", "operator")
    for options, error, words in (
        ({"image": images.GNU}, NotAllowed, "is not listed"),
        ({"host": "local"}, NotAllowed, "are on 'near'"),
        ({"volumes": (Volume("/", "/server"),)}, NotAllowed, "owner's alone"),
        ({"cpus": 1}, NotAllowed, "at most 0.5"),
        ({"memory_bytes": 1 << 30}, NotAllowed, "at most 64 MiB"),
        ({"ttl_ms": 600_001}, InvalidInput, "at most 10m"),
    ):
        for create in (ci.factory.create, lambda **options: ci.factory.carry("true", **options)):
            with pytest.raises(error, match=words):
                create(**options)
    sandbox = ci.factory.create().sandbox
    assert (sandbox.cpus, sandbox.memory_bytes, sandbox.network) == (0.5, 64 << 20, False)
    assert (sandbox.max_expires_at - sandbox.created_at).total_seconds() == 600
    snapshot = ci.call(TakeSnapshot(sandbox.id))
    for more in (
        ci.factory.create,
        lambda: ci.factory.carry("true"),
        lambda: ci.call(TakeSnapshot(sandbox.id)),
    ):
        with pytest.raises(TooMany, match="its limit of 1"):
            more()
    team.edit("shop", images=(images.GNU,), max_sandboxes=5)
    with pytest.raises(NotAllowed, match="is not listed"):
        ci.factory.create(snapshot=snapshot.id)


def test_a_workspace_that_takes_an_old_ones_name_inherits_nothing(team):
    first = team.workspace("shop")
    old = team.person("lead", "shop", "admin")
    box = old.factory.create("lab", volumes=(Volume("data", "/data"),))
    run = box.start_ready("touch /data/file; echo ready; sleep 100", key="once")
    old.call(TakeSnapshot("lab"))
    team.call(RemoveWorkspace("shop"))
    assert team.owner.result(run).run.status == "cancelled"
    until(lambda: not team.factory.listed())
    team.call(AddWorkspace(first))
    new = team.person("lead", "shop", "admin")
    with pytest.raises(NotAuthenticated):
        old.call(ListRuns())
    assert (new.call(ListRuns()), new.call(ListAudit()), new.factory.snapshots()) == ([], [], [])
    for request in (GetRun(run.id), GetRun("last"), GetSandbox(box.sandbox.id)):
        with pytest.raises(NotFound, match=r"there is no|no runs yet"):
            new.call(request)
    assert (
        new.factory.create("lab", volumes=(Volume("data", "/data"),)).run("ls /data", key="once").stdout
        == b""
    )
    assert team.call(GetRun(run.id)).workspace == "shop"


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    """One supervisor for the requests that it refuses."""
    with shared_home(tmp_path_factory) as home, SupervisorClient(home) as client:
        client.call(AddWorkspace(Workspace(name="taken")))
        yield client


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"name": "a.b"}, InvalidInput, "workspace's name"),
        ({"name": "taken"}, Conflict, "exists"),
        ({"targets": ("local/scratch",)}, InvalidInput, "owner's alone"),
        ({"sandbox_host": "local"}, InvalidInput, "owner's alone"),
        ({"targets": ("l*/*",)}, NotFound, "no host matches"),
        ({"targets": ("docker/web",)}, NotFound, "no host matches"),
        ({"targets": ("a,b",)}, InvalidInput, "one glob"),
        ({"images": ("x",)}, InvalidInput, "give it a host"),
        ({"allow": ((),)}, InvalidInput, "empty"),
        ({"allow": (("...",),)}, InvalidInput, "every command"),
        ({"allow": (("env", "/bin/sh", "-c", "..."),)}, InvalidInput, "a shell in it"),
        ({"max_sandboxes": -1}, InvalidInput, "give more"),
        ({"cpus": 0}, InvalidInput, "CPUs"),
    ],
)
def test_a_bad_workspace_is_refused_by_name(owner, fields, error, words):
    with pytest.raises(error, match=words) as refusal:
        owner.call(AddWorkspace(Workspace(**{"name": "shop"} | fields)))
    assert [refusal.value.details["field"]] == list(fields)
    assert len(owner.call(ListWorkspaces())) == 1
