"""The Targets tab of the real dashboard, on the real supervisor and a real engine."""

from contextlib import closing

import pytest

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.audit import ListAudit
from runwatch.tui.app import VIA, Dashboard
from tests.cli.driver import RUNWATCH, Terminal
from tests.lab import images
from tests.tui.driving import burst, drive, see, see_no, see_row
from tests.waiting import until

ENTERS_THE_ALTERNATE_SCREEN = "\x1b[?1049h"


@pytest.fixture
def docker(home, engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.docker_host)
    return engine


class Dialogue(Terminal):
    _seen = 0

    def answers(self, keys, *texts):
        """Types the keys, and waits for the texts in their order."""
        self.type(keys)
        for text in map(str.encode, texts):
            try:
                until(lambda: text in self.read()[self._seen :], repr(text))  # noqa: B023
            except AssertionError as error:
                raise AssertionError(f"{error} in:\n{self.text[-6000:]}") from None
            self._seen = self.raw.index(text, self._seen) + len(text)


@pytest.fixture
def terminal(docker):
    with closing(Dialogue([RUNWATCH], columns=100)) as terminal:
        yield terminal


def test_containers_come_and_go_live_through_a_restart_of_the_supervisor(
    home, client, docker, start_container
):
    labels = ("--label", "com.docker.compose.project=live", "--label", "com.docker.compose.service=web")

    async def flow(pilot):
        await see(pilot, "scratch")
        burst(pilot, "2", "slash", list("live"), "enter")
        await see(pilot, "No target matches")
        first = start_container(
            docker, images.BUSYBOX, *labels, command=("sh", "-c", "seq 771 773; sleep 999")
        )
        await see_row(pilot, first, "running", "%", "iB", images.BUSYBOX)
        await pilot.press("end", "l")
        await see(pilot, f"docker/{first}", "│  771 ", "│  773 ")
        await pilot.press("escape")
        client.stop_supervisor()
        second = start_container(docker, images.BUSYBOX, *labels)
        await see_row(pilot, second, "running", "iB")
        docker.docker("stop", second)
        await see_row(pilot, second, "stopped")
        docker.remove(first)
        await see_no(pilot, first)

    drive(Dashboard(AsyncSupervisorClient(home, via=VIA)), flow)


def test_a_shell_borrows_the_terminal_and_gives_it_back(client, docker, start_container, terminal):
    name, bare = start_container(docker), start_container(docker, images.NOSHELL)
    terminal.answers("", name)
    terminal.answers(f"2/{name}\r", f"docker/{name}")
    terminal.answers("s", f"a shell in docker/{name}", "# ")
    terminal.answers("echo $((6*7)) $(stty size)\r", "42 30 100")
    terminal.resize(35, 110)
    terminal.answers('until [ "$(stty size)" = "35 110" ]; do sleep 0.05; done; echo $((7*7))!\r', "49!")
    terminal.answers("exit\r", ENTERS_THE_ALTERNATE_SCREEN, "MEMORY", f"docker/{name}")
    terminal.answers(f"/{bare}\r", f"docker/{bare}")
    terminal.answers("s", ENTERS_THE_ALTERNATE_SCREEN, f"No shell in docker/{bare}")
    terminal.answers("q", "\x1b[?1049l")
    assert terminal.process.wait(30) == 0
    entries = client.call(ListAudit(action="shell", target=name))
    assert [(entry.action, entry.via) for entry in entries] == [("shell.close", VIA), ("shell.open", VIA)]
