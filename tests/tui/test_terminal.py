"""The `runwatch` command itself, in a real terminal."""

import signal
from contextlib import ExitStack, closing

import pytest

from runwatch.core.model.runs import CancelRun, GetRun, RunSpec, StartRun, Status, WaitRun
from tests.cli.driver import RUNWATCH, Terminal

LEAVES_THE_ALTERNATE_SCREEN = b"\x1b[?1049l"


@pytest.fixture
def terminal(home):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Terminal([RUNWATCH], columns=100, **options)))


@pytest.fixture
def printing(client):
    text = r"while :; do printf '\033]0;title\007\033[6n%s-%s\n' tick $((n+=1)); sleep 0.02; done"
    run = client.call(
        StartRun(RunSpec(target="local/scratch", command=("sh", "-c", text), timeout_ms=60_000))
    )
    yield run.id
    client.call(WaitRun(client.call(CancelRun(run.id)).id))


@pytest.mark.parametrize("controlling", [True, False], ids=["with a signal", "with none"])
def test_a_hang_up_ends_the_dashboard_and_not_the_run(terminal, client, printing, controlling):
    opened = terminal(controlling=controlling)
    opened.expect("tick-")
    opened.hang_up()
    assert opened.process.wait(30) == 0
    assert client.call(GetRun(printing)).status is Status.RUNNING


@pytest.mark.parametrize("ending", ["q", "\x03", signal.SIGTERM])
def test_quitting_restores_the_terminal_which_output_never_acted_on(terminal, client, printing, ending):
    opened = terminal()
    opened.expect("tick-")
    (opened.type if isinstance(ending, str) else opened.process.send_signal)(ending)
    assert opened.finish() == 0
    assert LEAVES_THE_ALTERNATE_SCREEN in opened.read()
    assert b"\x1b]0;title" not in opened.read()
    assert b"\x1b[6n" not in opened.read()
    assert client.call(GetRun(printing)).status is Status.RUNNING


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("[dashboard\n", "line 1"),
        ('[dashboard]\ntheme = "ligth"\n', "did you mean 'light'?"),
        ('[dashboard.keys]\n"run.lanch" = "a"\n', "did you mean 'run.launch'?"),
    ],
)
def test_broken_settings_get_one_line(terminal, home, settings, named):
    (home / "config.toml").write_text(settings)
    opened = terminal()
    assert opened.finish() == 1
    [line] = opened.read().decode().splitlines()
    assert "config.toml" in line
    assert named in line
