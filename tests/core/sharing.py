"""Ways to spare a test the hosts that can't change its result, and a supervisor of its own."""

import os
from contextlib import contextmanager

import pytest

from runwatch.core.client.blocking import SupervisorClient
from tests import sites


def on(*kinds, fixture="site"):
    """Runs a test on these kinds of site, or on those that RUNWATCH_TEST_SITES names."""
    chosen = sites.KINDS if os.environ.get("RUNWATCH_TEST_SITES") else kinds
    return pytest.mark.parametrize(fixture, chosen, indirect=True)


# pytest groups tests by their kind's place in the list. As these agree on that, each site is opened once.
_IN_ORDER = ("docker-ash", "local", "docker-bash", "ssh-dash", "local-not-isolated")
on_one_kind = on(*_IN_ORDER[:1])
on_each_shell = on(*_IN_ORDER[:3])
on_every_kind = on(*_IN_ORDER)


@contextmanager
def shared_home(tmp_path_factory):
    """As the fixture `home`, for a fixture of a wider scope."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNWATCH_HOME", str(folder))
        patch.setenv("DOCKER_HOST", f"unix://{folder}/no-engine.sock")
        patch.delenv("DOCKER_CONTEXT", raising=False)
        try:
            yield folder
        finally:
            SupervisorClient(folder).stop_supervisor()
