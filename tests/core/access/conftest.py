from contextlib import closing

import pytest

from tests.core.access.team import Team


@pytest.fixture
def team(home, engine):
    with closing(Team(home, engine)) as team:
        yield team
