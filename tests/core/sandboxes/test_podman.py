"""Sandboxes where Podman answers otherwise than Docker."""

import asyncio
import json
import os
import secrets

import pytest

from runwatch.core.hosts.docker.host import DockerHost
from runwatch.core.hosts.docker.images import snapshot_tag
from runwatch.core.model.errors import Conflict, InvalidInput, Unsupported
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.sandboxes import RemoveSnapshot, TakeSnapshot, Volume
from tests.lab import images

pytestmark = [pytest.mark.extended, pytest.mark.one_of("fixture")]


def on_host(lab, action):
    async def scenario():
        host = DockerHost("box", Endpoint(url=lab.docker_host))
        try:
            return await action(host.sandboxes)
        finally:
            await host.close()

    return asyncio.run(scenario())


@pytest.mark.parametrize("fixture", ["podman", "rootless_podman"])
def test_state_carries_through_a_snapshot_that_is_an_ordinary_image(
    request, open_factory, start_container, fixture
):
    lab = request.getfixturevalue(fixture)
    factory = open_factory(lab, over_ssh=fixture != "podman")
    box = factory.create("first")
    assert box.run("echo kept >file").ending == ("succeeded", 0)
    snapshot = factory.call(TakeSnapshot(box.sandbox.id))
    assert factory.create(snapshot=snapshot.id).run("cat file").stdout == b"kept\n"
    by_hand = start_container(lab, f"runwatch-snapshot:{snapshot.id}")
    assert lab.docker("exec", by_hand, "cat", "/proc/1/comm") == "sleep" and len(factory.listed()) == 2
    with pytest.raises(Conflict):
        factory.call(RemoveSnapshot(snapshot.id))
    lab.remove(by_hand)
    factory.clear()
    assert not factory.present() and not factory.stored_snapshots()


def test_creating_twice_finds_the_first_and_a_deep_snapshot_is_flattened(open_factory, podman, monkeypatch):
    box = open_factory(podman).create()
    box.run("echo kept >file")
    container = on_host(podman, lambda provider: provider.create(box.sandbox))
    assert container == podman.docker("inspect", "--format", "{{.Id}}", box.container)
    monkeypatch.setattr("runwatch.core.hosts.docker.images.MAX_LAYERS", 1)
    name = secrets.token_hex(4)
    on_host(podman, lambda provider: provider.take_snapshot(container, name))
    [image] = json.loads(podman.docker("inspect", snapshot_tag(name)))
    assert len(image["RootFS"]["Layers"]) == 1
    assert on_host(podman, lambda provider: provider.remove_snapshot(name))


@pytest.mark.parametrize("path", ["/data,ro=false", '/da"ta'])
def test_a_path_that_podman_would_read_as_options_is_refused(open_factory, podman, path):
    with pytest.raises(InvalidInput, match="a comma, a double quote"):
        open_factory(podman).create(volumes=(Volume("data", path, read_only=True),))


def test_a_sandbox_that_fails_takes_along_the_volume_that_it_made(open_factory, podman):
    podman.docker("image", "inspect", images.NOSHELL)
    podman.docker("volume", "create", "theirs")
    with pytest.raises(InvalidInput, match="must have /bin/sh"):
        open_factory(podman).create(
            image=images.NOSHELL, volumes=(Volume("made", "/a"), Volume("theirs", "/b"))
        )
    assert podman.docker("volume", "ls", "--quiet").split() == ["theirs"]


def test_a_limit_holds_or_is_refused(open_factory, rootless_podman):
    factory = open_factory(rootless_podman)
    if os.access("/sys/fs/cgroup/cgroup.controllers", os.F_OK):
        assert factory.create(memory_bytes=64 << 20).look("cat /sys/fs/cgroup/memory.max") == str(64 << 20)
    else:
        with pytest.raises(Unsupported, match="can't limit memory"):
            factory.create("limited", memory_bytes=64 << 20)


def test_a_run_from_a_snapshot_can_be_the_first_contact(open_factory, rootless_podman):
    factory = open_factory(rootless_podman)
    factory.site.client.stop_supervisor()
    result = factory.carried("echo first")
    assert (result.ending, result.stdout) == (("succeeded", 0), b"first\n")
