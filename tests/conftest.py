import pytest

from runwatch.core.client.blocking import Client

pytest_plugins = ["tests.lab.fixtures"]


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """A state folder of this test's own, in RUNWATCH_HOME, with no way to the user's own engine."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("RUNWATCH_HOME", str(folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/no-engine.sock")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    yield folder
    Client(folder).stop_supervisor()


@pytest.fixture
def client(home):
    with Client(home) as client:
        yield client
