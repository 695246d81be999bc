import pytest

from runwatch.core.client.blocking import SupervisorClient


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """One supervisor for a module whose tests each write the whole trail that they need."""
    with SupervisorClient(tmp_path_factory.mktemp("home")) as client:
        client.open()
        yield client
        client.stop_supervisor()
