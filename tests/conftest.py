import gc
import os
import signal
import sys
from contextlib import ExitStack

import pytest
from hypothesis import settings

from runwatch.core.client import connection
from runwatch.core.client.blocking import SupervisorClient
from tests import sites, subprocess_coverage
from tests.preloading import preloaded_supervisors, start_afresh

pytest_plugins = ["tests.deadlines", "tests.lab.fixtures", "tests.selection"]

# Under nohup or as a background job these are ignored, and the programs under test would inherit that.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

# Else each of the thousands of programs that the tests start would compile its source anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.pop("RUNWATCH_TOKEN", None)  # the tests act as the owner of their own state folders
os.environ["DOCKER_HOST"] = "unix:///nonexistent/no-engine.sock"  # nor do they reach the user's own engine
os.environ.pop("DOCKER_CONTEXT", None)
# A worker inherits these from readline, and programs would take them for the size of the tests' terminals.
os.environ.pop("COLUMNS", None)
os.environ.pop("LINES", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _supervisors(pytestconfig):
    if pytestconfig.getoption("cov_source", None):
        subprocess_coverage.turn_on(pytestconfig.rootpath)
    with preloaded_supervisors():
        yield


@pytest.fixture
def real_start(monkeypatch):
    """For a test of how the supervisor is started."""
    monkeypatch.setattr(connection, "_start", start_afresh)


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """A state folder of this test's own, in RUNWATCH_HOME, with no way to the user's own engine."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("RUNWATCH_HOME", str(folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/no-engine.sock")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    yield folder
    for name in ("RUNWATCH_TOKEN", "RUNWATCH_SSH_KEY"):
        monkeypatch.delenv(name, raising=False)
    SupervisorClient(folder).stop_supervisor()


@pytest.fixture
def client(home):
    with SupervisorClient(home) as client:
        yield client


@pytest.fixture(scope="module", params=sites.KINDS)
def site(request, tmp_path_factory):
    """A target of each kind, shared by a module's tests."""
    with sites.opened_kind(request.param, request, tmp_path_factory.mktemp("home")) as site:
        yield site


def pytest_collection_finish():
    gc.freeze()  # or every collection of garbage would go through all the modules and tests


@pytest.fixture
def open_site(home):
    """Takes the arguments of sites.opened, for a target of this test's own."""
    with ExitStack() as stack:
        yield lambda *options, **keywords: stack.enter_context(sites.opened(home, *options, **keywords))
