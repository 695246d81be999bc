import pytest

from tests.core.previews.helpers import serving


@pytest.fixture(scope="package")
def server(engine):
    with serving(engine) as name:
        yield name


@pytest.fixture(scope="package")
def remote_server(remote):
    with serving(remote) as name:
        yield name
