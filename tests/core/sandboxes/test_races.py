"""Two things that happen to one sandbox or snapshot at once."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from unittest.mock import AsyncMock, Mock

import pytest
from msgspec.structs import replace

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import Conflict, HostUnreachable, NotFound
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.runs import Launch, RunSpec
from runwatch.core.model.sandboxes import (
    RemoveSandbox,
    RemoveSnapshot,
    RunFromSnapshot,
    SandboxSpec,
    SandboxState,
    TakeSnapshot,
)
from runwatch.core.sandboxes.lifecycle import Lifecycle
from runwatch.core.sandboxes.live import LiveSandbox, RunIndex
from runwatch.core.sandboxes.snapshot_runs import SnapshotRuns
from runwatch.core.store.sandboxes import SandboxInternals
from tests.core.sandboxes.factory import on_each_provider, on_one_host
from tests.sites import in_background
from tests.waiting import until

pytestmark = pytest.mark.extended

FILES = 4000
FILL = f"seq {FILES} | xargs touch"


def apart(factory, request):
    """On a connection of its own."""
    with SupervisorClient(factory.site.home) as client:
        return client.call(request)


def test_snapshots_and_starting_execs_never_freeze_a_container(docker):
    """A pause that caught an exec as it started could be undone neither by unpausing nor by removing."""
    box, users = docker.create(), count(1000)
    other = docker.with_own_client(box)
    with in_background(lambda: [other.call(TakeSnapshot(box.sandbox.id)) for _ in range(8)]) as taken:
        while not taken:
            assert docker.status(box).health == "healthy"  # which takes an exec of its own
            assert box.run(["true"], user=str(next(users))).ending == ("succeeded", 0)  # as does a new user
    assert len(docker.snapshots()) == 8


@on_each_provider
def test_a_removal_waits_for_a_snapshot_that_is_being_taken(factory):
    run = factory.carry(FILL)
    until(lambda: "snapshot" in str((shown := factory.site.show(run)).reason) or shown.status.finished)
    with suppress(NotFound):
        factory.call(RemoveSandbox(run.sandbox))
    assert factory.site.result(run).ending == ("succeeded", 0)
    assert int(factory.carried("ls | wc -l").stdout) == FILES


@on_each_provider
def test_a_run_never_starts_from_a_snapshot_that_is_being_removed(factory):
    factory.carried("touch first")
    latest = factory.carried(FILL).run.snapshot

    def remove():
        with suppress(Conflict):
            return apart(factory, RemoveSnapshot(latest))

    with in_background(remove) as removed:
        result = factory.carried("ls | wc -l")
    assert result.ending == ("succeeded", 0), result.run.reason
    assert int(result.stdout) in ((1, FILES + 1) if removed[0] else (FILES + 1,))


def test_a_run_holds_its_snapshot_while_its_choice_is_still_being_saved(docker):
    """A removal is refused by what the sandbox shows. Only a made-up database stalls at that very write."""
    sandbox = replace(docker.create().sandbox, state=SandboxState.CREATING)
    latest, shown_at_the_write = docker.call(TakeSnapshot(sandbox.id)), []

    async def write(*_, **__):
        shown_at_the_write.append(live.sandbox.snapshot)
        raise ConnectionAbortedError

    live = LiveSandbox(
        sandbox, Mock(end_state=None, fresh=False), None, {}, Mock(write=write), None, lambda: None
    )
    manager = Mock(live={sandbox.id: live}, snapshots=Mock(latest=AsyncMock(return_value=latest)))
    run = Mock(sandbox=sandbox.id, target_id="", command_ended=False, endpoint=Endpoint(url="local"))
    with pytest.raises(ConnectionAbortedError):
        asyncio.run(SnapshotRuns(manager, lambda: 1).set_up(run))
    assert shown_at_the_write == [latest.id]


def test_a_removal_is_stored_before_the_host_is_asked_for_it(docker):
    """Otherwise a kill could leave it half removed, yet listed. The made-up disk is always that slow."""
    sandbox, steps, disk = docker.create().sandbox, [], asyncio.Lock()

    async def write(*_, **__):
        async with disk:
            for _ in range(100):
                await asyncio.sleep(0)
            steps.append("stored")

    host = Mock(sandboxes=Mock(remove=AsyncMock(side_effect=lambda *_, **__: steps.append("removed"))))
    internals = SandboxInternals(
        endpoint=Endpoint(url="local"), caller_env=CallerEnvironment(), target_id="abc"
    )
    live = LiveSandbox(sandbox, internals, host, {}, Mock(write=write), None, lambda: None)
    lifecycle = Lifecycle(live, RunIndex(None), AsyncMock(), None, None, None, creator_env={}, recovered=True)

    async def remove():
        await asyncio.gather(live.begin_removal(SandboxState.REMOVED, "it was removed"), lifecycle.run())

    asyncio.run(remove())
    assert steps.index("stored") < steps.index("removed")
    assert live.state is SandboxState.REMOVED


def test_a_run_whose_sandbox_vanished_is_lost_and_not_cancelled(docker):
    box = docker.create()
    run = box.start_ready("echo ready; sleep 100")
    docker.site.kill_supervisor()
    docker.lab.remove(box.container)
    ended = box.result(run).run
    assert (ended.status, docker.listed()) == ("lost", []), ended.reason


def test_a_removal_during_an_outage_still_fetches_the_output(open_factory, remote):
    factory = open_factory(remote, over_ssh=True)
    box = factory.create()
    run = box.start_ready(
        "echo ready; until [ -e go ]; do sleep 0.05; done; seq 200000; touch done; sleep 100"
    )
    remote.stop_sshd()
    try:
        until(lambda: not box.show(run).connected)
        box.look("touch go; until [ -e done ]; do sleep 0.05; done")
        with pytest.raises(HostUnreachable, match="will be removed"):
            factory.call(RemoveSandbox(box.sandbox.id))
    finally:
        remote.start_sshd()
    with suppress(NotFound):
        factory.call(RemoveSandbox(box.sandbox.id))
    result = box.result(run)
    assert (result.run.status, result.stdout[-7:]) == ("cancelled", b"200000\n")
    assert not factory.present()


@on_each_provider
def test_of_many_creations_of_one_name_one_succeeds(factory):
    def create(_):
        with SupervisorClient(factory.site.home) as client, suppress(Conflict):
            return list(client.stream(factory.request("wanted")))[-1].sandbox.id

    with ThreadPoolExecutor(6) as pool:
        [made] = filter(None, pool.map(create, range(6)))
    assert factory.present() == {made}


@on_one_host
def test_many_creations_with_one_key_and_name_all_get_the_one_sandbox(factory):
    key = secrets.token_hex()

    def create(_):
        with SupervisorClient(factory.site.home) as client:
            return list(client.stream(factory.request("wanted", key=key)))[-1].sandbox.id

    with ThreadPoolExecutor(6) as pool:
        [made] = set(pool.map(create, range(6)))
    assert factory.present() == {made}


@on_one_host
def test_many_runs_from_a_snapshot_with_one_key_and_name_all_get_the_one_run(factory):
    spec = RunSpec(target="", command=("true",))
    request = RunFromSnapshot(spec, SandboxSpec(name="wanted"), launch=Launch(key=secrets.token_hex()))
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: apart(factory, request).id, range(6)))) == 1
