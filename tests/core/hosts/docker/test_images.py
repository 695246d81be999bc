"""Snapshots as images, on Docker."""

import json
import secrets

from runwatch.core.hosts.docker import images
from runwatch.core.model.hosts import Endpoint
from tests.core.hosts.helpers import shell


def test_a_snapshot_with_too_many_layers_is_flattened_and_keeps_its_files(
    run, registry, engine, start_container, monkeypatch
):
    monkeypatch.setattr(images, "MAX_LAYERS", 1)
    host = registry.at("box", Endpoint(url=engine.docker_host))
    container, snapshot = start_container(engine), f"snap-{secrets.token_hex(6)}"
    run(shell(host, container, "echo kept >/file"))
    run(host.sandboxes.take_snapshot(container, snapshot))
    tag = images.snapshot_tag(snapshot)
    [image] = json.loads(engine.docker("inspect", tag))
    assert len(image["RootFS"]["Layers"]) <= 2  # the files, and the commit that puts the settings back
    assert engine.docker("run", "--rm", "--entrypoint", "cat", tag, "/file") == "kept"
    assert run(host.sandboxes.remove_snapshot(snapshot))
    assert snapshot not in engine.docker("images", "--all") + engine.docker("ps", "--all")
