import os
import signal

import pytest

from runwatch.core.model.supervisor import GetStatus
from tests.cli.driver import SCRATCH
from tests.programs import require

pytestmark = pytest.mark.extended

SHELLS = {
    "bash": (["bash", "--norc"], 'eval "$(runwatch completion bash)"'),
    "zsh": (["zsh", "-f"], 'autoload compinit; compinit -u -D; eval "$(runwatch completion zsh)"'),
    "fish": (["fish", "--no-config"], "runwatch completion fish | source"),
}


@pytest.fixture
def home(reused_home):
    return reused_home


def suggestions(cli, line):
    words = line.split(" ")
    env = {"_RUNWATCH_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1)}
    done = cli(env=env)
    assert done.stderr == b""
    return [item.removeprefix("plain,") for item in done.stdout.decode().split()]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_targets_and_runs_in_a_real_shell(cli, terminal, tmp_path, shell):
    require(shell)
    run = cli.json("exec", SCRATCH, "true")["id"]
    argv, setup = SHELLS[shell]
    screen = terminal(*argv, columns=200, env={"HOME": str(tmp_path)})
    screen.type(f"{setup}; expr 6000 + 1\n")
    screen.expect("6001")
    screen.type(f"runwatch rer\t--js\t{run[:-1]}\t\n")
    screen.expect('"status": "succeeded"')
    screen.type("runwatch exec local/s\texpr 7000 + 1\n")
    screen.expect("7001")


def test_hosts_and_bare_names_are_completed(cli):
    assert suggestions(cli, "runwatch host check lo") == ["local"]
    assert suggestions(cli, "runwatch exec --timeout 5 scr") == ["scratch"]
    assert suggestions(cli, "runwatch exec nowhere/") == []


def test_completion_gives_up_on_a_supervisor_that_does_not_answer(cli, client):
    supervisor = client.call(GetStatus()).pid
    os.kill(supervisor, signal.SIGSTOP)
    try:
        assert suggestions(cli, "runwatch show ") == ["last"]
    finally:
        os.kill(supervisor, signal.SIGCONT)


def test_an_env_file_is_completed_as_a_file(cli):
    env = {
        "_RUNWATCH_COMPLETE": "bash_complete",
        "COMP_WORDS": "runwatch exec --env-file pr",
        "COMP_CWORD": "3",
    }
    assert cli(env=env).stdout == b"file,pr\n"
