import json
import socket
import subprocess

import pytest

from runwatch.core import wire
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.request import CallerEnvironment
from tests.cli.driver import only_line
from tests.lab.lab import free_port
from tests.waiting import until


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("touch {made}", 1, "`touch` is not one"),
        ("A=hunter2 exec {target} true", 1, "`A` is not one"),
        ("ps; touch {made}", 1, "no shell reads the command"),
        ("rsync --server . {made}", 1, "`rsync` is not one"),
        ("-- ssh-entry --as owner", 1, "`ssh-entry` is for the server's owner"),
        ("runwatch supervisor stop", 1, "`supervisor` is for the server's owner"),
        ("host add x ssh://lab --ssh-config {file}", 1, "`host` is for the server's owner"),
        ("exec --env-file={file} {target} env", 125, "--env-file would read a file"),
        ("exec -e A=hunter2 -ieHOME {target} env", 125, "--env with no value"),
        ("sandbox create -v ~root:/data", 1, "--volume would mount a path"),
        ("sandbox run -v data:/a --volume ../x:/b true", 125, "--volume would mount a path"),
        ("cp {file} {target}:/tmp/x", 1, "the source would be a path"),
        ("cp -- {target}:/bin/sh {made}", 1, "the destination would be a path"),
        ("expose --local-port 2222 {target} 80", 1, "--local-port"),
    ],
)
def test_what_would_reach_the_server_is_refused_and_audited(team, admin, tmp_path, command, status, cause):
    file, made = tmp_path / "server.env", tmp_path / "made"
    file.write_text("A=hunter2\n")
    done = admin(command.format(target=team.target, file=file, made=made), status=status)
    assert cause in only_line(done.stderr)
    assert done.stdout == b""
    assert not made.exists()
    [entry] = team.owner.call(ListAudit(principal=admin.name, limit=1))
    assert (entry.via, entry.outcome) == ("ssh", "refused")
    assert cause in entry.detail
    assert "hunter2" not in repr(entry)


def test_help_lists_only_what_is_offered(admin):
    commands = admin("help").stdout.decode()
    assert "\n  approve " in commands
    assert "\n  host " not in commands
    assert "\nRun commands:\n" in commands and "Setup and upkeep" not in commands
    of_audit = admin("help audit").stdout.decode()
    assert ("\n  export " in of_audit, "\n  verify " in of_audit) == (True, False)


def test_the_variables_that_a_client_sends_steer_nothing(team, admin, tmp_path):
    (tmp_path / "click.py").write_text("raise SystemExit(9)")
    sent = f"RUNWATCH_HOME={tmp_path}/home RUNWATCH_SSH_KEY=other PYTHONPATH={tmp_path} PYTHONINSPECT=1"
    sent += f" _RUNWATCH_COMPLETE=bash_source RUNWATCH_TOKEN={team.token()[1]['RUNWATCH_TOKEN']}"
    assert json.loads(admin("whoami --json", "-o", f"SetEnv={sent}").stdout)["principal"] == admin.name
    assert [path.name for path in tmp_path.iterdir()] == ["click.py"]


@pytest.mark.parametrize(("program", "asked"), [(["scp"], "internal-sftp"), (["scp", "-O"], "scp")])
def test_files_are_not_served_by_sftp_or_scp(team, admin, tmp_path, program, asked):
    (tmp_path / "file").write_text("the server's")
    argv = [*program, *admin.options, f"lab:{tmp_path}/file", tmp_path / "taken"]
    done = subprocess.run(argv, capture_output=True)
    assert done.returncode
    [entry] = team.owner.call(ListAudit(principal=admin.name, limit=1))
    assert (entry.command, entry.outcome) == ((asked,), "refused")
    assert not (tmp_path / "taken").exists()


def test_forwarding_to_the_supervisors_socket_fails_though_it_works_for_a_plain_key(remote, team, admin):
    link = remote.folder / "supervisor.sock"  # ssh can't spell the state folder's name
    link.symlink_to(team.owner.paths.socket)

    def answer(*options):
        port = free_port()
        argv = ["ssh", *options, "-N", "-L", f"127.0.0.1:{port}:{link}", "lab"]
        with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as tunnel, socket.socket() as connection:
            try:
                until(lambda: connection.connect_ex(("127.0.0.1", port)) == 0, "the tunnel")
                connection.sendall(wire.encode(wire.Kind.REQUEST, wire.Hello((), "cli", CallerEnvironment())))
                return connection.recv(100)
            except ConnectionError:
                return b""
            finally:
                tunnel.kill()

    assert answer("-F", remote.ssh_config)
    assert not answer(*admin.options)
