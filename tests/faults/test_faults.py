import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests import sites
from tests.faults.trial import faults_of, trial
from tests.waiting import until

# A supervisor restarts here as it does for users.
pytestmark = [pytest.mark.extended, pytest.mark.one_of("seed"), pytest.mark.usefixtures("real_start")]


@pytest.fixture(scope="module", params=sites.KINDS | sites.FURTHER_KINDS)
def site(request, tmp_path_factory):
    with sites.opened_kind(request.param, request, tmp_path_factory.mktemp("home")) as site:
        yield site


@pytest.mark.parametrize("seed", ["quick-1", "quick-2"])
def test_runs_are_exact_through_every_fault(site, seed):
    faults = faults_of(site)
    assert trial(site, seed, faults if seed.endswith("1") else faults[::-1]) > 0


def test_the_faults_left_nothing_behind(site):
    site.client.stop_supervisor()
    site.run(":")  # a new runner clears away any that a break left idle
    site.client.stop_supervisor()
    if site.lab:
        site.await_no_leftovers()
    else:
        until(lambda: not runners_of(site.home), "no runner to be left")
        assert not list(site.home.glob("local/scratch/*/.runwatch-*"))


@pytest.mark.parametrize("kind", sites.DIRECT_KINDS | sites.SHELL_LESS_DIRECT_KINDS)
@pytest.mark.one_of("kind")
def test_a_run_with_no_runner_is_exact_or_says_that_it_is_not(kind, request, home):
    with sites.opened_kind(kind, request, home) as site:
        assert trial(site, "direct", faults_of(site), direct=True) > 0


def runners_of(home):
    """Returns the addresses at which this state folder's runners on `local` listen."""
    with closing(sqlite3.connect(home / "runwatch.db")) as database:
        [address] = database.execute("SELECT max(json_extract(placement, '$.runner')) FROM runs").fetchone()
    return re.findall(rf"@{re.escape(address.rpartition('-')[0])}\S*", Path("/proc/net/unix").read_text())
