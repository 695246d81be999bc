import pytest

from runwatch import Client
from runwatch.core.client import blocking
from runwatch.core.model.sandboxes import ListSnapshots, RemoveSnapshot
from tests.lab import images


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    yield folder
    blocking.SupervisorClient(folder).stop_supervisor()


@pytest.fixture
def client(shared_home, monkeypatch):
    monkeypatch.setenv("RUNWATCH_HOME", str(shared_home))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{shared_home}/no-engine.sock")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    with Client() as client:
        yield client


@pytest.fixture
def scratch(client):
    return client.target("local/scratch")


@pytest.fixture
def image():
    return images.BUSYBOX


@pytest.fixture
def with_engine(client, shared_home, engine, image, monkeypatch):
    """The host `docker` is the lab, and the default image one that it has."""
    engine.docker("image", "inspect", image)
    monkeypatch.setenv("DOCKER_HOST", engine.docker_host)
    (shared_home / "config.toml").write_text(f'[sandboxes]\nimage = "{image}"\n')
    yield
    with blocking.SupervisorClient(shared_home) as owner:  # other tests use this engine too
        for snapshot in owner.call(ListSnapshots()):
            owner.call(RemoveSnapshot(snapshot.id))
