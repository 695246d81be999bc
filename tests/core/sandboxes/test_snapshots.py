import gzip
import shutil
import tarfile

import pytest

from runwatch.core.model.errors import Conflict, NotFound
from runwatch.core.model.sandboxes import RemoveSandbox, RemoveSnapshot, TakeSnapshot, Volume
from tests.core.sandboxes.factory import on_each_isolation, on_each_provider, on_every_host, on_one_host
from tests.core.sandboxes.test_creating import SECRET
from tests.lab import images
from tests.waiting import until

pytestmark = pytest.mark.extended


@on_every_host
def test_a_snapshot_is_taken_listed_used_and_removed(factory):
    box = factory.create("first", env={"OWN": "1"})
    box.run("mkdir deep; echo kept >deep/file; chmod 751 deep/file; ln -s /nowhere link; chmod 555 deep")
    snapshot = factory.call(TakeSnapshot("first"))
    box.run("echo later >after")
    factory.call(RemoveSandbox("first"))
    assert factory.snapshots() == [snapshot]
    assert (snapshot.sandbox, snapshot.image, snapshot.automatic) == ("first", factory.image, False)

    for name in (snapshot.id, snapshot.id[5:10], "latest"):
        child = factory.create(snapshot=name)
        assert (child.sandbox.snapshot, child.sandbox.image) == (snapshot.id, factory.image)
    seen = child.run('ls; cat deep/file; stat -c %a deep/file; readlink link; echo "${OWN-unset}"')
    assert seen.stdout.split() == b"deep link kept 751 /nowhere unset".split()
    with pytest.raises(Conflict, match="in use by"):
        factory.call(RemoveSnapshot(snapshot.id))
    factory.clear()
    assert not factory.snapshots() and not factory.stored_snapshots()
    for name in (snapshot.id, "latest", ""):
        with pytest.raises(NotFound, match="no snapshot"):
            factory.create(snapshot=name)


def saved(lab, image, path):
    """Return all that `docker save` gives, as text. The containerd store compresses its layers."""
    lab.docker("save", "--output", path, image)
    with tarfile.open(path) as archive:
        files = [archive.extractfile(entry).read() for entry in archive if entry.isfile()]
    plain = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data for data in files)
    return b"".join(plain).decode(errors="replace")


@on_each_isolation
def test_no_secret_run_or_volume_gets_into_a_snapshot(factory, tmp_path):
    volumes = (Volume("private", "/sandbox/volume"),) if factory.lab or factory.site.isolated else ()
    box = factory.create(secrets={"TOKEN": SECRET}, volumes=volumes)
    run = box.start_ready('echo "$TOKEN" >volume/file; echo "$TOKEN"; echo ready; sleep 100')
    snapshot = factory.call(TakeSnapshot(box.sandbox.id))
    if factory.lab:
        stored = saved(factory.lab, f"runwatch-snapshot:{snapshot.id}", tmp_path / "image.tar")
    else:
        files = factory.stored_snapshots()[0].rglob("*")
        stored = "".join(f"{path}{path.read_text() if path.is_file() else ''}" for path in files)
    assert "tmp" in stored
    assert SECRET not in stored and run.id not in stored


def test_run_by_hand_a_snapshot_is_an_ordinary_image(docker, start_container):
    snapshot = docker.call(TakeSnapshot(docker.create().sandbox.id))
    name = start_container(docker.lab, f"runwatch-snapshot:{snapshot.id}")
    assert len(docker.listed()) == 1
    docker.call(RemoveSandbox(snapshot.sandbox_id))
    with pytest.raises(Conflict, match="a container was made from"):
        docker.call(RemoveSnapshot(snapshot.id))
    assert docker.lab.docker("exec", name, "ps", "-o", "comm").split() == ["COMMAND", "sleep", "ps"]
    docker.lab.remove(name)


def test_an_image_that_lost_its_tag_is_not_removed_with_a_snapshot(docker, start_container):
    theirs = docker.lab.docker("commit", start_container(docker.lab), "theirs")
    docker.carried("touch file", image="theirs")
    docker.lab.docker("rmi", "theirs")
    docker.clear()
    assert not docker.stored_snapshots()
    assert theirs in docker.lab.docker("rmi", theirs)


@on_each_provider
def test_state_carries_from_run_to_run_and_the_last_few_snapshots_stay(factory):
    factory.configure("keep_snapshots = 2")
    first = factory.carry("echo one >file", key="first")
    assert (first.status, first.snapshot) == ("queued", None)
    assert first.sandbox.startswith("sb-")
    assert factory.carry("echo one >file", key="first").id == first.id
    results = [
        factory.site.result(first),
        factory.carried("echo two >>file; exit 3"),
        factory.carried("echo three >>file; sleep 100", timeout_ms=1000),
        factory.carried('cat file; echo "$TOKEN" >&2', secrets={"TOKEN": SECRET}),
    ]
    assert [result.run.status for result in results] == ["succeeded", "failed", "timed_out", "succeeded"]
    assert results[-1].stdout == b"one\ntwo\nthree\n"
    assert results[-1].stderr.strip() and SECRET.encode() not in results[-1].stderr
    assert not factory.present() and not factory.listed()
    assert [(one.id, one.run_id) for one in factory.snapshots()] == [
        (result.run.snapshot, result.run.id) for result in (results[3], results[2])
    ]
    assert factory.carried("ls", fresh=True).stdout == b""


@on_one_host
def test_runs_that_overlap_take_turns_and_a_cancelled_one_leaves_no_trace(factory):
    first = factory.carry("echo first >>file; echo ready; sleep 100")
    second, dropped, third = (
        factory.carry(f"echo {word} >>file; cat file") for word in ("b", "dropped", "c")
    )
    factory.site.await_output(first)
    waiting = factory.site.show(second)
    assert (waiting.status, waiting.reason) == ("queued", f"it waits for the snapshot of run {first.id}")
    for run in (dropped, first):
        factory.site.cancel(run)
        ended = factory.site.result(run).run
        assert (ended.status, ended.snapshot) == ("cancelled", None)
    assert factory.site.result(third).stdout == b"b\nc\n"
    assert not factory.present()


def test_each_image_has_its_own_line(docker):
    docker.configure("keep_snapshots = 1")
    docker.lab.docker("image", "inspect", images.GNU)
    docker.carried("echo ash >file")
    assert docker.carried("ls; echo dash >file", image=images.GNU).stdout == b""
    assert docker.carried("cat file").stdout == b"dash\n"
    assert docker.carried("cat file", image=images.BUSYBOX).stdout == b"ash\n"


@on_each_provider
def test_a_sandbox_that_can_not_be_made_shows_in_the_run(factory):
    snapshot = factory.carried("touch file").run.snapshot
    if factory.lab:
        factory.lab.docker("rmi", f"runwatch-snapshot:{snapshot}")
    else:
        shutil.rmtree(factory.stored_snapshots()[0])
    run = factory.carried("true").run
    assert run.status == "not_started"
    assert "sandbox could not be created" in run.reason and f"snapshots rm {snapshot}" in run.reason
    factory.call(RemoveSnapshot(snapshot))
    assert factory.carried("true").ending == ("succeeded", 0)


def test_a_snapshot_that_fails_shows_in_the_run_beside_the_true_exit_code(open_factory):
    factory = open_factory()
    (factory.site.home / "local").mkdir(exist_ok=True)
    (factory.site.home / "local/snapshots").touch()
    result = factory.carried("echo done | tee file")
    assert (result.ending, result.stdout, result.run.snapshot) == (("failed", 0), b"done\n", None)
    assert "its snapshot failed" in result.run.reason
    assert ("snapshot.take", "refused") in factory.audited(result.run.target)
    assert f"its changes are only in {result.run.target}" in result.run.reason
    [sandbox] = factory.listed()
    assert factory.site_of(sandbox).run("cat file").stdout == b"done\n"


@pytest.mark.slow
def test_a_snapshot_waits_out_a_break_of_the_link(open_factory, remote):
    factory = open_factory(remote, over_ssh=True)
    run = factory.carry("head -c 50000000 /dev/urandom >big")
    until(lambda: "snapshot" in str(factory.site.show(run).reason))
    remote.cut()
    assert factory.site.result(run).ending == ("succeeded", 0)
    assert factory.carried("wc -c <big").stdout.strip() == b"50000000"
    factory.await_no_stray_snapshot()


@on_each_provider
def test_only_the_last_snapshot_stays_if_one_is_to_be_kept(factory):
    factory.configure("keep_snapshots = 1")
    taken = [factory.carried("touch file").run.snapshot for _ in range(2)]
    assert [one.id for one in factory.snapshots()] == taken[1:]


@on_one_host
def test_an_automatic_snapshot_stays_while_a_sandbox_uses_it(factory):
    factory.configure("keep_snapshots = 1")
    used = factory.carried("touch file").run.snapshot
    factory.create(snapshot=used)
    newest = factory.carried("true").run.snapshot
    assert [one.id for one in factory.snapshots()] == [newest, used]


def test_a_snapshot_that_can_not_start_is_blamed_and_not_its_image(docker):
    docker.lab.docker("image", "inspect", images.GNU)
    broken = docker.carried("rm /bin/sleep", image=images.GNU).run.snapshot
    run = docker.carried("true").run
    assert run.status == "not_started" and f"snapshots rm {broken}" in run.reason
