import pytest

from runwatch.core.client.blocking import Client


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """One supervisor for a module whose tests each write the whole trail that they need."""
    with Client(tmp_path_factory.mktemp("home")) as client:
        client.open()
        yield client
        client.stop_supervisor()
