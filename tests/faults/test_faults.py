import pytest

from tests import sites
from tests.faults.trial import faults_of, trial
from tests.waiting import until

pytestmark = pytest.mark.one_of("seed")


@pytest.fixture(scope="module", params=sites.KINDS | sites.FURTHER_KINDS)
def site(request, tmp_path_factory):
    with sites.opened_kind(request.param, request, tmp_path_factory.mktemp("home")) as site:
        yield site


@pytest.mark.parametrize("seed", ["quick-1", "quick-2"])
def test_runs_are_exact_through_every_fault(site, seed):
    faults = faults_of(site)
    assert trial(site, seed, faults if seed.endswith("1") else faults[::-1]) > 0


def test_the_faults_left_nothing_behind(site):
    site.run(["true"])
    if site.lab:
        site.client.stop_supervisor()
        site.await_no_leftovers()
    else:
        until(lambda: not list(site.home.glob("local/scratch/*/.runwatch-*")), "no journal to be left")
