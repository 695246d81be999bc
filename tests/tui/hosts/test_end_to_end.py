"""The Hosts and Audit tabs of the real dashboard, on the real supervisor."""

import subprocess

import pytest

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import NotAllowed
from runwatch.core.model.hosts import ListHosts
from runwatch.core.model.runs import RunSpec, StartRun, Status, WaitRun
from runwatch.tui.app import VIA, Dashboard
from tests.tui.driving import burst, drive, go_to, offered, screen_text, see, see_no, see_row


def test_an_ssh_host_is_trusted_added_coloured_and_removed(home, client, remote, start_container):
    name = start_container(remote)
    known_hosts, config = home / "ssh" / "known_hosts", home / "ssh_config"
    config.write_text(remote.ssh_config.read_text().replace(str(remote.known_hosts), str(known_hosts)))
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", f"{remote.host_key}.pub"], text=True).split()[
        1
    ]

    def saved():
        return {host.name: host.color for host in client.call(ListHosts()) if not host.builtin}

    async def flow(pilot):
        await pilot.press("5")
        await see(pilot, "Press a to add a host")
        burst(pilot, "a", list("prod"), "tab", list(remote.ssh_url), "tab", list(str(config)), "enter")
        await see(pilot, "Trust this host key?", fingerprint)
        assert not known_hosts.exists()
        await pilot.press("y")
        await see_row(pilot, "▌prod", "✓ up", " ms")
        await pilot.press("o", "down", "enter")
        await see_row(pilot, "▌prod", "red")
        assert saved() == {"prod": "red"}
        await pilot.press("2")
        await see_row(pilot, name, "running")
        await pilot.press("5", "d")
        await see(pilot, "Remove this host?")
        await pilot.press("y")
        await see_no(pilot, remote.ssh_url)
        assert saved() == {}

    drive(Dashboard(AsyncSupervisorClient(home, via=VIA)), flow)
    subprocess.run(["ssh", "-F", config, "-o", "BatchMode=yes", "lab", "true"], check=True)


def test_read_only_refuses_a_run_and_the_audit_trail_shows_it(home, client):
    def start(text):
        return client.call(StartRun(RunSpec(target="local/scratch", command=("sh", "-c", text))))

    async def flow(pilot):
        await pilot.press("5")
        await go_to(pilot, "local")
        await pilot.press("r", "y")
        await see_row(pilot, "▌local", "read-only")
        with pytest.raises(NotAllowed, match="read-only"):
            start("echo forbidden")
        await pilot.press("2")
        await see(pilot, "local is read-only")
        assert not offered(pilot) & {"targets.launch", "targets.shell"}
        await pilot.press("5", "r", "y")
        await see_no(pilot, "no commands and no shells")
        assert client.call(WaitRun(start("echo $((6*7))!").id)).status is Status.SUCCEEDED
        await pilot.press("4")
        await see(pilot, "host.edit", "run.end")
        burst(pilot, "slash", list("outcome:refused target:local since:1h forbidden"), "enter")
        await see(pilot, "1 matching", "echo forbidden")
        assert "host.edit" not in screen_text(pilot.app)
        burst(pilot, "escape", "slash", list("action:run.end"), "enter")
        await see_row(pilot, "▌", "succeeded")
        await see_no(pilot, "run.start")
        await pilot.press("enter")
        await see(pilot, "42!")

    drive(Dashboard(AsyncSupervisorClient(home, via=VIA)), flow)
