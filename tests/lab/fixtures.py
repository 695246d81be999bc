"""Fixtures for real engines."""

import os
from contextlib import ExitStack

import pytest

from tests.lab import images
from tests.lab.cluster import Cluster
from tests.lab.engine import Engine
from tests.lab.lab import Lab, LabUnavailable
from tests.lab.podman import PodmanLab


def _lab(lab):
    with ExitStack() as stack:
        try:
            lab = stack.enter_context(lab)
        except LabUnavailable as reason:
            pytest.skip(str(reason))
        yield lab


@pytest.fixture(scope="session")
def engine():
    """The engine to reach by its socket: a lab, or the one that RUNWATCH_TEST_DOCKER_HOST names."""
    if url := os.environ.get("RUNWATCH_TEST_DOCKER_HOST"):
        with OwnEngine(url) as own:
            yield own
    else:
        yield from _lab(Lab())


@pytest.fixture(scope="session")
def remote():
    """A second lab, to reach over SSH."""
    yield from _lab(Lab())


@pytest.fixture(scope="session")
def podman():
    """Rootful, to reach by its socket or over SSH."""
    yield from _lab(PodmanLab())


@pytest.fixture(scope="session")
def rootless_podman():
    yield from _lab(PodmanLab(rootless=True))


@pytest.fixture(scope="session")
def cluster():
    yield from _lab(Cluster())


@pytest.fixture
def start_container():
    """start_container(lab, image, *options) is lab.container(...), removed when the test ends."""
    started = {}

    def start(lab, image=images.BUSYBOX, *options, **keywords):
        name = lab.container(image, *options, **keywords)
        started.setdefault(lab, []).append(name)
        return name

    yield start
    for lab, names in started.items():
        lab.remove(*names)


class OwnEngine(Engine):
    """A user's engine, which no test may restart or cut off."""

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        pytest.skip(f"{name} takes a private lab, not the engine of RUNWATCH_TEST_DOCKER_HOST")
