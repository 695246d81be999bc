import pytest


@pytest.fixture
def home(reused_home):
    """Each test writes the whole trail that it needs."""
    return reused_home
