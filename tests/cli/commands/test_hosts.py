import json
import signal
import subprocess

import pytest

from tests.cli.driver import only_line
from tests.lab import images
from tests.waiting import until


@pytest.fixture
def home(reused_home):
    yield reused_home
    (reused_home / "hosts.toml").unlink(missing_ok=True)


@pytest.fixture
def stranger(remote, tmp_path):
    """An SSH config for the lab, and its own known_hosts, which lacks the lab and a final newline."""
    known_hosts, config = tmp_path / "known_hosts", tmp_path / "ssh_config"
    known_hosts.write_text("# mine")
    config.write_text(f"UserKnownHostsFile {known_hosts}\n{remote.ssh_config.read_text()}")
    return config, known_hosts


def add(cli, remote):
    cli("host", "add", "prod", remote.ssh_url, "--ssh-config", remote.ssh_config)


def test_a_host_added_by_a_relative_path_is_listed_used_and_removed(cli, remote, start_container, terminal):
    name = start_container(remote)
    config = ("--ssh-config", remote.ssh_config.name)
    assert cli.json("host add", "prod", remote.ssh_url, *config, cwd=remote.folder)["state"] == "up"
    assert [host["name"] for host in cli.json("host ls")] == ["local", "prod"]
    assert f"prod/{name}" in [target["target"] for target in cli.json("ps", "prod")]
    assert cli("exec", "-u", "nobody", name, "id", "-un").stdout == b"nobody\n"
    screen = terminal("runwatch", "host", "rm", "prod")
    screen.expect("remove the host prod (ssh://lab)? [y/N]")
    screen.type("yes\n")
    assert screen.finish() == 0
    assert [host["name"] for host in cli.json("host ls")] == ["local"]


def test_a_host_is_added_over_tls(cli, remote):
    assert (
        b"host build: up" in cli("host", "add", "build", remote.tls_url, "--tls-dir", remote.tls_dir).stdout
    )


def test_an_unknown_host_key_is_refused_where_nobody_can_be_asked(cli, remote, stranger):
    config, known_hosts = stranger
    args = ("host", "add", "prod", remote.ssh_url, "--ssh-config", config)
    line = only_line(cli(*args, status=1, input=b"y\n").stderr)
    assert known_hosts.read_text() == "# mine"
    known_hosts.write_text(line.partition(f"add this line to {known_hosts}: ")[2])
    cli(*args)


def test_an_unknown_host_key_is_shown_and_trusted_only_on_a_yes(cli, remote, stranger, terminal):
    config, known_hosts = stranger
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", remote.host_key], text=True).split()[1]
    for answer, status, lines in (("n\n", 1, 1), ("y\n", 0, 2)):
        screen = terminal("runwatch", "host", "add", "prod", remote.ssh_url, "--ssh-config", str(config))
        screen.expect("[y/N]")
        assert fingerprint in screen.text
        screen.type(answer)
        assert (screen.finish(), len(known_hosts.read_text().splitlines())) == (status, lines)
    subprocess.run(["ssh", "-F", config, "-o", "BatchMode yes", "lab", "true"], check=True)


def test_a_jump_host_and_the_host_behind_it_are_asked_about_in_turn(cli, remote, stranger, terminal):
    config, _ = stranger
    behind = "Host behind\n ProxyJump lab\n HostKeyAlias behind\n"
    config.write_text(behind + "Host *\n" + config.read_text().replace("Host lab", "Host lab behind"))
    screen = terminal("runwatch", "host", "add", "prod", "ssh://behind", "--ssh-config", str(config))
    for count in (1, 2):
        until(lambda: screen.text.count("Are you sure") == count, "a question of `ssh`")  # noqa: B023
        screen.type("yes\n")
    assert screen.finish() == 0, screen.text


@pytest.mark.parametrize("command", [("host", "check"), ("doctor",)])
def test_a_check_can_ask_about_a_host_key_too(cli, remote, stranger, terminal, command):
    config, known_hosts = stranger
    known_hosts.write_text(remote.known_hosts.read_text())
    cli("host", "add", "prod", remote.ssh_url, "--ssh-config", config)
    cli("supervisor", "stop")
    known_hosts.unlink()
    screen = terminal("runwatch", *command)
    screen.type("y\n")
    assert screen.finish() == 0, screen.text
    assert "host prod: up" in screen.text


def test_a_host_that_is_down_says_why_beside_the_others(cli, engine, tmp_path):
    link = tmp_path / "engine.sock"
    link.symlink_to(engine.docker_host.removeprefix("unix://"))
    cli("host", "add", "gone", "unix://engine.sock", cwd=tmp_path)
    cli("supervisor", "stop")
    link.unlink()
    done = cli("ps", "--json", status=1)
    assert [target["target"] for target in json.loads(done.stdout)] == ["local/scratch"]
    assert "can't list gone: " in only_line(done.stderr)
    assert cli.json("host check", "gone", status=1)["state"] == "down"
    assert [each["name"] for each in cli.json("doctor", status=1) if each["problem"]] == ["host gone"]
    assert b"local/scratch" in cli().stdout


def test_having_no_docker_is_not_a_problem(cli):
    assert b"host docker: absent" in cli("doctor").stdout
    cli("host", "check")
    cli("host", "check", "docker", status=1)


def test_doctor_names_a_state_folder_that_cannot_be_used(cli, tmp_path):
    (tmp_path / "file").touch()
    assert b"not a folder" in cli("doctor", env={"RUNWATCH_HOME": str(tmp_path / "file")}, status=1).stdout


def test_a_stopped_container_exits_126(cli, engine, start_container):
    name = start_container(engine)
    engine.docker("stop", name)
    done = cli("exec", name, "true", env={"DOCKER_HOST": engine.docker_host}, status=126)
    assert done.stdout == b""
    assert "stopped" in only_line(done.stderr)


def test_missing_guarantees_are_named_once(cli, engine, start_container):
    name = start_container(engine, images.NOSHELL, "--read-only")
    done = cli("exec", name, "echo", "ran", env={"DOCKER_HOST": engine.docker_host})
    assert done.stdout == b"ran\n"
    assert "recovery" in only_line(done.stderr)


def test_an_outage_is_announced_and_a_cancel_during_it_is_kept(cli, remote, start_container):
    add(cli, remote)
    process = cli.start("exec", f"prod/{start_container(remote)}", "-c", "echo ready; sleep 600")
    assert process.stdout.readline() == b"ready\n"
    remote.stop_sshd()
    try:
        assert process.stderr.readline() == b"runwatch: the link to prod is lost; reconnecting\n"
        assert "the cancel is kept" in only_line(cli("cancel", "last").stderr)
    finally:
        remote.start_sshd()
    assert process.wait() == 130


def test_a_run_that_cannot_be_stopped_is_left_by_ctrl_c_and_can_be_abandoned(cli, engine, start_container):
    name = start_container(engine, images.NOSHELL, "--read-only")
    process = cli.start("exec", name, "sleep", "600", env={"DOCKER_HOST": engine.docker_host})
    assert b"stop" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert "--abandon" in only_line(process.communicate()[1])
    assert process.returncode == 125
    assert cli.json("cancel", "--abandon", "last")["status"] == "lost"
