"""The unit in docs/shared-server.md, as systemd would run it."""

import re
from pathlib import Path

from runwatch.core.model.supervisor import GetStatus
from tests.cli.driver import SCRATCH
from tests.waiting import until

PAGE = (Path(__file__).parents[2] / "docs/shared-server.md").read_text()


def test_a_restart_takes_over_from_a_clients_own_supervisor_and_local_runs_go_on(cli, client):
    assert "\nKillMode=process\n" in PAGE  # so a stop is TERM to the one process
    arguments = re.search(r"^ExecStart=\S+ (.*)$", PAGE, re.MULTILINE)[1].split()
    run = cli.detach("echo up; until [ -e go ]; do sleep 0.1; done; echo on")
    follower = cli.start("logs", "-f", run)  # starts a supervisor whenever there is none
    assert follower.stdout.readline() == b"up\n"
    for _ in range(2):
        unit = cli.start(*arguments)
        until(lambda unit=unit: client.call(GetStatus()).pid == unit.pid, "the unit's supervisor")
        unit.terminate()
        assert unit.wait() == 0
    cli("exec", SCRATCH, "touch", "go")
    assert follower.communicate()[0] == b"on\n"
