"""In a file of its own, as it takes as long as any other whole file."""

import json

import pytest


@pytest.mark.first
@pytest.mark.timeout(600)
@pytest.mark.slow
def test_state_carries_through_150_calls_though_an_engine_stops_at_125_layers(docker, start_container):
    lab, before = docker.lab, set(docker.lab.docker("images", "--all", "--quiet").split())
    changes = ("USER nobody", 'ENV ODD="two \\"words\\" \\$HOME"', "VOLUME /cache")
    lab.docker("commit", *(f"--change={change}" for change in changes), start_container(lab), "origin")
    for number in range(149):
        last = docker.carry(f"echo {number} >>steps", image="origin", network=False)
    result = docker.carried('cat steps; id -un; stat -c %U steps; echo "$ODD"; touch steps', image="origin")
    expected = [*map(str, range(149)), "nobody", "nobody", 'two "words" $HOME']
    assert (result.stdout.decode().splitlines(), docker.site.show(last).status) == (expected, "succeeded")
    assert len(docker.snapshots()) == 3
    [image] = json.loads(lab.docker("inspect", f"runwatch-snapshot:{result.run.snapshot}"))
    assert len(image["RootFS"]["Layers"]) < 60
    docker.clear()
    lab.docker("rmi", "origin")
    assert set(lab.docker("images", "--all", "--quiet").split()) == before
    assert "flatten" not in lab.docker("ps", "--all")
