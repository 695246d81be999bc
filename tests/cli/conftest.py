import pytest

from runwatch.core.client.blocking import SupervisorClient
from tests.cli.driver import CommandLine, Terminal
from tests.cli.team import opened_team


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    yield folder
    SupervisorClient(folder).stop_supervisor()


@pytest.fixture
def reused_home(shared_home, monkeypatch):
    """Stands in for `home` where tests need no empty history, so that a module starts one supervisor."""
    monkeypatch.setenv("RUNWATCH_HOME", str(shared_home))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{shared_home}/no-engine.sock")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    yield shared_home
    (shared_home / "config.toml").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def team(engine, tmp_path_factory):
    with opened_team(tmp_path_factory.mktemp("home"), engine) as team:
        yield team


@pytest.fixture
def cli(home):
    command_line = CommandLine()
    yield command_line
    command_line.close()


@pytest.fixture
def terminal(cli):
    """Starts a program on a terminal of its own."""
    opened = []

    def open_terminal(*argv, **options):
        opened.append(Terminal(argv, **options))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.close()
