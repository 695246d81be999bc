import os
import random
import signal
import time
from contextlib import suppress

import pytest

from runwatch.core import wire
from runwatch.core.client.connection import connect, send
from runwatch.core.model.errors import HostUnreachable, InvalidInput, NotFound
from runwatch.core.model.sandboxes import (
    ExtendSandbox,
    GetSandbox,
    ListSandboxes,
    RemoveSandbox,
    RemoveSnapshot,
    TakeSnapshot,
)
from tests.core.sandboxes.factory import on_each_provider
from tests.sites import in_background
from tests.waiting import until

pytestmark = pytest.mark.extended


def kill_during(factory, request, seconds):
    """The caller does not come back, so no retry can tidy up."""
    pid = factory.site.supervisor_pid()
    with connect(factory.site.client.paths, "python", start=True) as connection:
        send(connection, wire.encode(wire.Kind.REQUEST, request))
        time.sleep(seconds)
        os.kill(pid, signal.SIGKILL)


def agrees(factory):
    listed, present = factory.listed(), factory.present()
    if all(one.state == "running" for one in listed) and {one.id for one in listed} == present:
        return True
    print("listed:", [(one.id, one.state, one.reason) for one in listed], "present:", present)
    return False


@on_each_provider
@pytest.mark.slow
def test_a_kill_at_any_step_leaves_a_listed_sandbox_or_nothing(factory):
    began = time.monotonic()
    factory.create()
    whole = time.monotonic() - began
    for step in range(8):
        kill_during(factory, factory.request(), whole * (step / 8) ** 2)
        until(lambda: agrees(factory), "the list and the host to agree")
    sandboxes = factory.listed()
    assert len(sandboxes) > 2
    for step, sandbox in enumerate(sandboxes):
        assert factory.site_of(sandbox).run("echo fine").stdout == b"fine\n"
        kill_during(factory, RemoveSandbox(sandbox.id), step * 0.004)
        until(lambda: agrees(factory), "the list and the host to agree")


@on_each_provider
def test_a_caller_rides_through_a_kill_and_gets_one_sandbox(factory):
    pid = factory.site.supervisor_pid()
    with in_background(lambda: factory.create("survivor")) as made:
        until(lambda: made or factory.present())
        os.kill(pid, signal.SIGKILL)
    assert factory.present() == {made[0].sandbox.id}


@on_each_provider
def test_a_snapshot_that_a_kill_cut_short_is_listed_or_cleared(factory):
    box = factory.create()
    box.run("head -c 20000000 /dev/urandom >big")
    for seconds in (0.003, 0.02, 0.1):
        kill_during(factory, TakeSnapshot(box.sandbox.id), seconds)
        until(lambda: factory.status(box).health == "healthy")
    factory.await_no_stray_snapshot()


@on_each_provider
def test_runs_from_snapshots_lose_nothing_to_kills(factory):
    chance = random.Random(5)
    runs = [factory.carry(f"echo {number} >>steps; cat steps; exit {number}") for number in range(4)]
    longest_life = 0.6 if factory.lab else 0.08
    while not factory.site.show(runs[-1]).status.finished:
        time.sleep(chance.uniform(0.01, longest_life))
        factory.site.kill_supervisor()
        longest_life *= 1.2  # on a slow machine, one step may not fit between two kills
    for number, run in enumerate(runs):
        result = factory.site.result(run)
        assert (result.run.exit_code, result.run.reason) == (number, None)
        assert result.stdout.split() == [b"%d" % step for step in range(number + 1)]
    assert not factory.present()


def test_a_removal_during_an_outage_is_carried_out_afterwards(open_factory, remote):
    factory = open_factory(remote, over_ssh=True)
    box = factory.create()
    remote.stop_sshd()
    try:
        found = factory.call(ListSandboxes())
        assert ([one.state for one in found.sandboxes], list(found.unreached)) == (["unreachable"], ["far"])
        with pytest.raises(HostUnreachable):
            factory.create()
        with pytest.raises(HostUnreachable, match="will be removed"):
            factory.call(RemoveSandbox(box.sandbox.id))
        assert [one.state for one in factory.listed()] == ["removing"]
    finally:
        remote.start_sshd()
    until(lambda: not factory.present() and not factory.listed())


def test_its_id_works_from_another_machine(open_factory, remote, tmp_path):
    here = open_factory(remote, over_ssh=True)
    there = open_factory(remote, folder=tmp_path)
    box = here.create("x", ttl_ms=600_000, memory_bytes=64 << 20)
    here.call(ExtendSandbox(box.sandbox.id, 600_000))
    [seen] = there.listed()
    assert (seen.id, seen.target, seen.memory_bytes) == (box.sandbox.id, "near/x", 64 << 20)
    assert seen.time_left_ms > 1_100_000
    assert there.site_of(seen).run("pwd").stdout == b"/sandbox\n"
    there.call(ExtendSandbox(seen.id, 600_000))
    assert here.status(box).time_left_ms > 1_700_000
    assert there.call(TakeSnapshot(seen.id)).sandbox_id == seen.id
    there.call(RemoveSandbox(seen.id))
    assert not here.listed() and not here.present()


@pytest.mark.slow
def test_another_machines_run_keeps_it_past_its_deadline(open_factory, engine, tmp_path):
    here, there = open_factory(engine), open_factory(engine, folder=tmp_path)
    box = there.site_of(here.create(ttl_ms=5000).sandbox)
    assert box.run("sleep 8; echo whole").stdout == b"whole\n"
    until(lambda: not here.present())


def test_what_runwatch_did_not_create_is_never_removed(docker, start_container):
    lab, box = docker.lab, docker.create("original")
    lab.docker("commit", "--pause=false", "original", "by-hand")
    lab.docker("rename", "original", "renamed")
    # With every label inherited, and even the name.
    start_container(lab, "by-hand", "--entrypoint", "sleep", name="original", command=["1000"])
    plain = start_container(lab)
    assert [one.id for one in docker.listed()] == [box.sandbox.id]
    docker.call(RemoveSandbox(box.sandbox.id))
    for name in ("original", plain):
        for request in (RemoveSandbox, GetSandbox, TakeSnapshot):
            with pytest.raises(InvalidInput, match="is not a sandbox"):
                docker.call(request(f"near/{name}"))
    with pytest.raises(NotFound):
        docker.call(RemoveSandbox(box.sandbox.id))
    assert {"original", plain} == {"original", plain, "renamed"} & set(
        lab.docker("ps", "--format", "{{.Names}}").split()
    )
    lab.remove("original")
    lab.docker("rmi", "by-hand")


def test_a_snapshot_whose_removal_a_kill_cut_short_is_whole_or_cleared(open_factory):
    factory = open_factory()
    snapshot = factory.carried("seq 10000 | xargs touch").run.snapshot
    work, pid = factory.stored_snapshots()[0] / "work", factory.site.supervisor_pid()
    untouched = work.stat().st_mtime_ns
    with connect(factory.site.client.paths, "python", start=True) as connection:
        send(connection, wire.encode(wire.Kind.REQUEST, RemoveSnapshot(snapshot)))
        with suppress(FileNotFoundError):
            while work.stat().st_mtime_ns == untouched:
                pass
        os.kill(pid, signal.SIGKILL)
    assert factory.snapshots() == []
    factory.await_no_stray_snapshot()


@pytest.mark.parametrize("factory", ["local-not-isolated"], indirect=True)
def test_a_file_that_was_linked_into_a_sandbox_keeps_its_mode(factory, tmp_path):
    (own := tmp_path / "own").touch(0o400)
    box = factory.create()
    assert box.run(f"mkdir -p shut/in && ln {own} shut/in && chmod 0 shut/in shut").ending == ("succeeded", 0)
    factory.call(RemoveSandbox(box.sandbox.id))
    assert (own.stat().st_mode & 0o777, own.stat().st_nlink) == (0o400, 1)
