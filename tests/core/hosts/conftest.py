import os

import pytest

from runwatch.core.hosts.environment import Environment
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.paths import Paths
from tests import sites
from tests.core.hosts.helpers import one_loop


@pytest.fixture
def run():
    with one_loop() as run:
        yield run


@pytest.fixture
def paths(tmp_path):
    return Paths(tmp_path / "config", tmp_path / "state")


@pytest.fixture
def caller_env(tmp_path):
    """A caller with no engine of their own."""
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    return CallerEnvironment(env=env, cwd=str(tmp_path))


@pytest.fixture
def registry(run, paths, caller_env):
    registry = HostRegistry(paths)
    registry.use_environment(caller_env)
    registry.environments.add(Environment(caller_env.env, caller_env.cwd))
    yield registry
    run(registry.close())


@pytest.fixture
def broken_bubblewrap(tmp_path, monkeypatch):
    """As on a machine that allows no user namespaces."""
    monkeypatch.setenv("PATH", f"{sites.broken_bubblewrap(tmp_path)}:{os.environ['PATH']}")
