"""A quiet command is a healthy one."""

from contextlib import ExitStack

import pytest

from runwatch.core.model.runs import WaitRun
from tests import sites
from tests.lab import images
from tests.lab.lab import Lab, LabUnavailable

pytestmark = pytest.mark.slow


@pytest.fixture(scope="session")
def quiet_runs(tmp_path_factory):
    """In a lab of their own, where no other test's faults reach them."""
    with ExitStack() as stack:
        try:
            lab = stack.enter_context(Lab())
        except LabUnavailable as reason:
            pytest.skip(str(reason))
        places = [
            stack.enter_context(sites.opened(tmp_path_factory.mktemp("home"), *where, over_ssh=over_ssh))
            for where, over_ssh in [((), False), ((lab, images.BUSYBOX), False), ((lab, images.GNU), True)]
        ]
        yield [(site, site.start("sleep 90; echo done")) for site in places]


@pytest.mark.first
def test_a_command_that_prints_nothing_shows_as_running(quiet_runs):
    assert {site.call(WaitRun(run.id, until_started=True)).status for site, run in quiet_runs} == {"running"}


@pytest.mark.last
def test_ninety_seconds_of_silence_end_in_success_on_one_link(quiet_runs):
    for site, run in quiet_runs:
        result = site.result(run)
        assert (result.stdout, result.ending) == (b"done\n", ("succeeded", 0))
        assert run.id not in site.client.paths.supervisor_log.read_text()
