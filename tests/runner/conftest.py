import pytest

from runwatch.core.runner.protocol import Kind
from tests.runner import builds
from tests.runner.driver import Runner


@pytest.fixture(scope="session", params=["sanitized", *builds.EMULATORS])
def build(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    return (
        builds.sanitized(folder) if request.param == "sanitized" else builds.committed(request.param, folder)
    )


@pytest.fixture(scope="session")
def native_build(tmp_path_factory):
    return builds.committed(builds.NATIVE, tmp_path_factory.mktemp("build"))


@pytest.fixture
def start_runner(build, tmp_path, tmp_path_factory):
    """Start runners that have been greeted. A crash or a sanitizer's report fails the test."""
    started, reports = [], tmp_path_factory.mktemp("reports")

    def start(build=build, wrapper=()):
        started.append(Runner(build, tmp_path, reports, wrapper))
        return started[-1].greet()

    yield start
    codes = {runner.close() for runner in started}
    assert [report.read_text() for report in reports.iterdir()] == []
    assert codes <= {None, 0}


@pytest.fixture
def runner(start_runner):
    return start_runner()


@pytest.fixture
def reconnect(start_runner):
    """Return a further runner, which relays to the given one."""

    def reconnect(runner, **keywords):
        relay = start_runner(**keywords)
        relay.send(relay.order_about(Kind.CONNECT, runner))
        relay.expect(Kind.READY)
        return relay

    return reconnect
