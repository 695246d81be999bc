"""A sandbox keeps its files through stops and restarts, and the work of a run that outlives it is saved."""

import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import runwatch
from runwatch.core.model.errors import NotFound
from runwatch.core.model.hosts import EditHost, TailTarget
from runwatch.core.model.runs import Status
from runwatch.core.model.sandboxes import ExtendSandbox, RemoveSandbox, TakeSnapshot
from tests.core.sandboxes.factory import on_each_provider, on_every_host
from tests.core.sharing import on
from tests.lab import images
from tests.waiting import until

pytestmark = pytest.mark.extended

HOUR = 3_600_000
AWAIT_GO = "echo ready; read -r _"


@pytest.fixture
def in_background():
    with ThreadPoolExecutor(4) as threads:
        yield threads.submit


def past(moment, seconds=0):
    until(lambda: datetime.now(UTC) > moment + timedelta(seconds=seconds))


def finish(box, run):
    box.client.write_input(run.id, [b"\n"])
    return box.result(run).run


@on_every_host
def test_a_stopped_sandbox_starts_again_at_its_next_use_with_its_files_and_its_deadline(factory):
    box = factory.create(ttl_ms=60_000, env={"STAGE": "test"})
    extended = factory.call(ExtendSandbox(box.sandbox.id, HOUR))
    box.run("echo kept >file")
    factory.stop(box)
    stopped = factory.status(box)
    assert (stopped.state, stopped.reason) == (
        "stopped",
        "it keeps its files, and starts again at its next use",
    )
    assert [one.state for one in factory.listed()] == ["stopped"]

    assert box.run("cat file; echo $STAGE").stdout == b"kept\ntest\n"
    status = factory.status(box)
    assert (status.state, status.health) == ("running", "healthy")
    assert abs(status.expires_at - extended.expires_at) < timedelta(seconds=2)
    assert abs(status.max_expires_at - extended.max_expires_at) < timedelta(seconds=2)
    assert factory.audited(box.sandbox.target).count(("sandbox.start", "done")) == 1


@on_each_provider
def test_many_uses_at_once_start_it_once(factory, in_background):
    box = factory.create()
    factory.stop(box)
    uses = [in_background(lambda: factory.with_own_client(box).run("echo hi").stdout) for _ in range(4)]
    assert [use.result() for use in uses] == [b"hi\n"] * 4
    assert factory.audited(box.sandbox.target).count(("sandbox.start", "done")) == 1


@on_each_provider
def test_a_stopped_sandbox_can_be_saved_and_extended(factory):
    box = factory.create(ttl_ms=60_000)
    box.run("echo kept >file")
    factory.stop(box)
    snapshot = factory.call(TakeSnapshot(box.sandbox.id))
    assert factory.status(box).state == "stopped"
    assert factory.create(snapshot=snapshot.id).run("cat file").stdout == b"kept\n"
    assert HOUR < factory.call(ExtendSandbox(box.sandbox.id, HOUR)).time_left_ms < HOUR + 60_000


def test_reading_its_output_or_a_read_only_host_starts_nothing(docker):
    box = docker.create()
    docker.stop(box)
    list(box.client.stream(TailTarget(box.target)))
    docker.call(EditHost(docker.host, read_only=True))
    try:
        with pytest.raises(Exception, match="read-only"):
            box.start("true")
        assert docker.inspect(box)["State"]["Status"] == "exited"
    finally:
        docker.call(EditHost(docker.host, read_only=False))


@on("docker-ash", "podman-ash", fixture="factory")
@pytest.mark.slow
def test_it_keeps_its_files_when_its_engine_and_its_supervisor_restart(factory):
    boxes = [factory.create(network=network) for network in ("open", "public")]
    for box in boxes:
        box.run("echo kept >/etc/file")
    factory.site.kill_supervisor()
    factory.lab.docker(
        "kill", *factory.lab.docker("ps", "--quiet", "--filter", "name=runwatch-firewall").split()
    )
    factory.lab.docker("kill", *(box.container for box in boxes))
    factory.lab.restart_engine()
    assert [box.run("cat /etc/file").stdout for box in boxes] == [b"kept\n"] * 2


@pytest.mark.slow
def test_it_is_listed_as_unreachable_while_this_machines_engine_is_stopped(home, engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.docker_host)
    engine.docker("image", "inspect", images.BUSYBOX)
    with runwatch.Client(home) as client, client.sandbox(image=images.BUSYBOX) as box:
        box.run("echo kept >file")
        engine.stop_engine()
        try:
            assert [one.state for one in client.sandboxes()] == ["unreachable"]
        finally:
            engine.start_engine()
        assert box.run("cat file").stdout == "kept\n"


@on_each_provider
@pytest.mark.slow
def test_a_stopped_sandbox_is_removed_at_its_deadline(factory):
    box = factory.create(ttl_ms=4000)
    factory.stop(box)
    until(lambda: not factory.present())
    assert datetime.now(UTC) >= box.sandbox.expires_at
    with pytest.raises(NotFound, match="has expired"):
        box.start("true")


@pytest.mark.slow
def test_a_restarted_sandbox_keeps_its_deadline_with_no_supervisor(docker):
    box = docker.create(ttl_ms=18_000)
    docker.stop(box)
    past(box.sandbox.created_at, 8)
    box.run("true")
    docker.site.kill_supervisor()
    until(lambda: not docker.running())
    ended = datetime.fromisoformat(docker.inspect(box)["State"]["FinishedAt"])
    assert box.sandbox.expires_at < ended < box.sandbox.expires_at + timedelta(seconds=6)


def test_a_restart_by_hand_neither_renews_nor_shortens_its_life(docker):
    box = docker.create(ttl_ms=600_000)
    extended = docker.call(ExtendSandbox(box.sandbox.id, HOUR))
    docker.site.kill_supervisor()
    docker.lab.docker("restart", box.container)
    assert abs(docker.status(box).expires_at - extended.expires_at) < timedelta(seconds=2)


def test_another_machine_starts_it_and_its_extension_outlasts_a_stop(docker, open_factory):
    elsewhere, box = open_factory(docker.lab), docker.create(ttl_ms=60_000)
    box.run("echo kept >file")
    docker.stop(box)
    assert elsewhere.site_of(box.sandbox).run("cat file").stdout == b"kept\n"
    extended = elsewhere.call(ExtendSandbox(box.sandbox.id, HOUR))
    docker.stop(box)
    assert abs(docker.status(box).expires_at - extended.expires_at) < timedelta(seconds=2)
    docker.call(RemoveSandbox(box.sandbox.id))
    assert docker.lab.docker("volume", "ls", "--quiet", "--filter", f"name={box.sandbox.id}") == ""


def test_any_machine_removes_one_that_its_own_has_left_stopped_for_a_day_past_its_maximum(docker):
    box = docker.create()
    labels, image = docker.inspect(box)["Config"]["Labels"], docker.image
    docker.call(RemoveSandbox(box.sandbox.id))
    this_year = str(box.sandbox.max_expires_at.year)
    for name, year in (("abandoned", "2001"), ("waiting", this_year)):
        own = {key: value.replace(f'_at":"{this_year}', f'_at":"{year}') for key, value in labels.items()}
        id = f"sb-{year * 3}"
        options = [f"--label={key}={value.replace(box.sandbox.id, id)}" for key, value in own.items()]
        docker.lab.docker("create", "--name", name, *options, image, "true")
    assert [one.id for one in docker.listed()] == [f"sb-{this_year * 3}"]
    assert docker.present() == {f"sb-{this_year * 3}"}


@on_each_provider
@pytest.mark.slow
def test_the_work_of_runs_that_outlive_it_is_kept_for_a_day_as_a_snapshot_that_is_never_latest(factory):
    earlier = factory.call(TakeSnapshot(factory.create().sandbox.id))
    box = factory.create(ttl_ms=3000)
    first, last = (box.start_ready(f"{AWAIT_GO}; echo {word} >>result", stdin=True) for word in ("a", "b"))
    past(box.sandbox.expires_at)
    assert finish(box, first).status is Status.SUCCEEDED
    run = finish(box, last)
    saved = factory.snapshots()[0]
    assert (run.status, run.snapshot, box.show(first).snapshot) == (Status.SUCCEEDED, saved.id, saved.id)
    assert f"`runwatch sandbox create --from {saved.id}`" in run.reason
    assert abs(saved.expires_at - saved.created_at - timedelta(days=1)) < timedelta(seconds=1)
    assert box.sandbox.id not in factory.present()
    with pytest.raises(NotFound, match=f"has expired .*--from {saved.id}"):
        box.start("true")
    assert factory.create(snapshot="latest").sandbox.snapshot == earlier.id
    revived = factory.create(snapshot=saved.id)
    assert revived.run("cat result").stdout == b"a\nb\n"

    factory.call(RemoveSandbox(revived.sandbox.id))
    factory.site.client.stop_supervisor()
    with closing(sqlite3.connect(factory.site.home / "runwatch.db")) as database, database:
        a_day_on = "json_set(record, '$.expires_at', json_extract(record, '$.created_at'))"
        database.execute(f"UPDATE snapshots SET record = {a_day_on} WHERE id = ?", (saved.id,))
    until(lambda: [one.id for one in factory.snapshots()] == [earlier.id])
    until(lambda: len(factory.stored_snapshots()) == 1)


@on_each_provider
@pytest.mark.slow
@pytest.mark.parametrize("supervisor", ["up", "killed"])
def test_the_work_of_a_run_that_meets_the_maximum_age_is_saved_too(factory, supervisor):
    factory.configure('max_ttl = "4s"')
    box = factory.create()
    run = box.start_ready("echo half >result; echo ready; sleep 100")
    if supervisor == "killed":
        factory.site.kill_supervisor()
        until(lambda: not factory.running())
    snapshot = until(lambda: box.show(run).snapshot)
    assert box.result(run).run.status == ("lost" if supervisor == "killed" else "cancelled")
    factory.configure()
    assert factory.create(snapshot=snapshot).run("cat result").stdout == b"half\n"


@on_each_provider
@pytest.mark.slow
def test_a_run_that_ends_while_no_supervisor_is_there_has_its_work_saved(factory):
    box = factory.create(ttl_ms=3000)
    run = box.start_ready("echo ready; sleep 4; echo done >result")
    factory.site.kill_supervisor()
    past(box.sandbox.expires_at, 3)
    run = box.result(run).run
    assert run.status is Status.SUCCEEDED
    assert factory.create(snapshot=run.snapshot).run("cat result").stdout == b"done\n"


@on("local", "kubernetes-ash", fixture="factory")
@pytest.mark.slow
def test_where_no_snapshot_can_be_had_it_stays_to_its_maximum_age(factory):
    box = factory.create(ttl_ms=5000)
    unreadable = "" if factory.lab else "; echo >secret; chmod 0 secret"
    run = box.start_ready(f"{AWAIT_GO}; echo done >result{unreadable}", stdin=True)
    past(box.sandbox.expires_at)
    run = finish(box, run)
    assert (run.status, run.snapshot) == (Status.SUCCEEDED, None)
    assert "it is kept to its maximum age, as it can't be saved" in run.reason
    status = factory.status(box)
    assert abs(status.expires_at - status.max_expires_at) < timedelta(seconds=2)
    assert box.run("cat result").stdout == b"done\n"


@on_each_provider
@pytest.mark.slow
def test_one_whose_runs_ended_in_time_leaves_no_snapshot(factory):
    box = factory.create(ttl_ms=4000)
    assert box.run("true").run.reason is None
    until(lambda: not factory.present())
    assert factory.snapshots() == []


@on("kubernetes-ash", fixture="factory")
def test_a_pod_whose_container_is_killed_comes_back_with_its_folder_and_its_deadline(factory):
    box = factory.create(ttl_ms=600_000)
    box.run("echo kept >file")
    for process in Path("/proc").glob("[0-9]*"):
        if factory.is_first_process(process, box):
            os.kill(int(process.name), signal.SIGKILL)
    until(
        lambda: factory.lab.kubectl("get", "pod", box.sandbox.name, "-o", "jsonpath={..restartCount}") == "1"
    )
    assert box.run("cat file").stdout == b"kept\n"
    assert abs(factory.status(box).expires_at - box.sandbox.expires_at) < timedelta(seconds=3)


GROWING = "while :; do n=$((n + 1)); echo $n >>a.log; echo $n >>z.log; done"
FILLER = "head -c 20000000 /dev/urandom >middle"


@on("local", "docker-ash", "podman-ash", fixture="factory")
def test_a_snapshot_is_of_one_moment_and_disturbs_no_run(factory, in_background):
    box = factory.create()
    box.run(FILLER)
    writer = box.start_ready(f"echo ready; {GROWING}")
    taking = in_background(lambda: factory.with_own_client(box).call(TakeSnapshot(box.sandbox.id)))
    while not taking.done():
        assert box.run("echo hi").stdout == b"hi\n"
    assert box.show(writer).status is Status.RUNNING
    lines = box.run("wc -l <a.log").stdout
    until(lambda: box.run("wc -l <a.log").stdout != lines)
    box.cancel(writer)
    first, last = map(
        int, factory.create(snapshot=taking.result().id).run("tail -qn1 a.log z.log").stdout.split()
    )
    assert first - last in (0, 1)


@on_each_provider
def test_a_supervisor_that_is_killed_during_a_snapshot_leaves_nothing_paused(factory, in_background):
    box = factory.create()
    box.run("head -c 300000000 /dev/zero >large")
    run = box.start_ready(f"{AWAIT_GO}; echo on", stdin=True)
    client = factory.with_own_client(box)
    in_background(lambda: client.call(TakeSnapshot(box.sandbox.id)))
    supervisor = factory.site.supervisor_pid()
    until(lambda: factory.paused(box))
    os.kill(supervisor, signal.SIGKILL)
    until(lambda: not factory.paused(box), seconds=120)
    assert finish(box, run).status is Status.SUCCEEDED
    factory.await_no_stray_snapshot()


def test_a_pause_does_not_count_as_a_command_being_idle(docker):
    box = docker.create()
    run = box.start_ready("echo ready; until [ -e go ]; do sleep 0.1; echo; done", idle_timeout_ms=1500)
    docker.lab.docker("pause", box.container)
    past(datetime.now(UTC), 3)
    docker.lab.docker("unpause", box.container)
    box.run("touch go")
    assert box.result(run).run.status is Status.SUCCEEDED
