import pytest

from tests.core.previews.helpers import serving


@pytest.fixture(scope="package")
def server(engine):
    with serving(engine) as name:
        yield name
