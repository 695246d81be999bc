import pytest

from tests.cli.driver import CommandLine, Terminal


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
